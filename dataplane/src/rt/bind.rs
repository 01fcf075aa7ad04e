//! Binds the HTTP port once for each thread.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// A killed io_uring process keeps its port for a moment, which a restart must outwait.
const TAKEN_PORT_PATIENCE: Duration = Duration::from_millis(500);

/// Returns the bound address and `count` listeners on it.
pub(crate) fn bind(addr: SocketAddr, count: usize) -> io::Result<(SocketAddr, Vec<TcpListener>)> {
    // The first listener asks for the port alone, so a port in use is refused even if its holder
    // would share it. Only then is it opened to our other threads.
    let give_up = Instant::now() + TAKEN_PORT_PATIENCE;
    let first = loop {
        match listener(addr, false) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < give_up => {
                thread::sleep(TAKEN_PORT_PATIENCE / 20);
            }
            result => break result?,
        }
    };
    first.set_reuse_port(count > 1)?;
    let first = TcpListener::from(first);
    let addr = first.local_addr()?;
    let mut listeners = vec![first];
    for _ in 1..count {
        listeners.push(listener(addr, true)?.into());
    }
    Ok((addr, listeners))
}

fn listener(addr: SocketAddr, share: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(share)?;
    // Accepted sockets inherit this, which saves a system call for each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn threads_share_a_port_that_a_second_node_cannot_take() {
        let (addr, listeners) = bind(([127, 0, 0, 1], 0).into(), 2).unwrap();
        let refusal = bind(addr, 2).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::AddrInUse);

        let _clients: Vec<_> = (0..64).map(|_| TcpStream::connect(addr).unwrap()).collect();
        for listener in listeners {
            let (accepted, _) = listener.accept().expect("each thread gets a share");
            assert!(accepted.nodelay().unwrap());
        }
    }
}
