//! Accepts connections.

use std::fs::File;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

/// Waits through the runtime and accepts through the standard library: monoio's own accept leaves
/// sockets open across `exec`, and leaks one when it is cancelled.
pub(crate) struct Listener {
    socket: TcpListener,
    readiness: monoio::net::TcpListener,
    /// A descriptor that is held back for when there is no other.
    spare: Option<File>,
}

impl Listener {
    /// `socket` must be non-blocking.
    pub(crate) fn new(socket: TcpListener) -> io::Result<Self> {
        let readiness = monoio::net::TcpListener::from_std(socket.try_clone()?)?;
        Ok(Self {
            socket,
            readiness,
            spare: spare(),
        })
    }

    /// If descriptors have run out, hands up to `most` waiting connections to `refuse`.
    pub(crate) fn refuse_waiting(&mut self, most: usize, refuse: impl FnMut(TcpStream)) {
        if let Some(free) = spare() {
            self.spare.get_or_insert(free);
            return;
        }
        self.spare = None;
        let waiting = self.socket.incoming().map_while(Result::ok);
        waiting.take(most).for_each(refuse);
        self.spare = spare();
    }

    /// Refuses connections from now on. Returns those that were waiting, which a close would reset.
    pub(crate) fn close(self) -> Vec<(TcpStream, SocketAddr)> {
        let waiting = std::iter::from_fn(|| self.socket.accept().ok()).collect();
        let _ = socket2::SockRef::from(&self.socket).shutdown(Shutdown::Both);
        waiting
    }

    pub(crate) async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            match self.socket.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.readiness.readable(false).await?;
                }
                accepted => return accepted,
            }
        }
    }
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}
