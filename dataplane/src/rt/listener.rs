//! Accepts connections.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

/// Waits through the runtime and accepts through the standard library: monoio's own accept leaves
/// sockets open across `exec`, and leaks one when it is cancelled.
pub(crate) struct Listener {
    socket: TcpListener,
    readiness: monoio::net::TcpListener,
}

impl Listener {
    /// `socket` must be non-blocking.
    pub(crate) fn new(socket: TcpListener) -> io::Result<Self> {
        let readiness = monoio::net::TcpListener::from_std(socket.try_clone()?)?;
        Ok(Self { socket, readiness })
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
