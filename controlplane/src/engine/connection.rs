//! Connections to an engine.

use std::io::{self, ErrorKind};

use otela_common::{Accounts, Endpoint};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub(crate) trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

/// Tries the addresses in turn, and moves the one that accepts to the front. It fails with
/// [`ErrorKind::PermissionDenied`] if the best on offer is held by none of `accounts`.
pub(crate) async fn connect(
    addrs: &mut [Endpoint],
    accounts: Accounts,
) -> io::Result<Box<dyn Connection>> {
    let mut failure = io::Error::from(ErrorKind::ConnectionRefused);
    for at in 0..addrs.len() {
        match open(&addrs[at], accounts).await {
            Ok(connection) => {
                addrs[..=at].rotate_right(1);
                return Ok(connection);
            }
            Err(cause) if at == 0 || cause.kind() == ErrorKind::PermissionDenied => failure = cause,
            Err(_) => {}
        }
    }
    Err(failure)
}

async fn open(addr: &Endpoint, accounts: Accounts) -> io::Result<Box<dyn Connection>> {
    match addr {
        Endpoint::Tcp(addr) => {
            let socket = TcpStream::connect(addr).await?;
            accounts.check(&socket)?;
            Ok(Box::new(socket))
        }
        Endpoint::Unix(path) => {
            let socket = UnixStream::connect(path).await?;
            accounts.check(&socket)?;
            Ok(Box::new(socket))
        }
    }
}
