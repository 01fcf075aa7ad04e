//! Tells a link from an HTTPS client by its TLS hello.

use std::io;

use rustls::Connection;
use rustls::server::{Accepted, AcceptedAlert, Acceptor};

use super::Https;
use crate::rt::{self, Buf, Socket};
use crate::transport::link::Tls;

const HANDSHAKE_RECORD: u8 = 22;
/// Any version is a link's, so that an unknown one is refused as such.
const LINK_PROTOCOLS: &[u8] = b"otela-link/";
/// The fatal alert `handshake_failure`, which needs no keys.
pub(crate) const NO_HANDSHAKE: &[u8] = &[21, 3, 3, 0, 2, 2, 40];

/// Whether a connection that starts with this byte speaks TLS. No HTTP request does.
pub(crate) fn is_hello(first_byte: u8) -> bool {
    first_byte == HANDSHAKE_RECORD
}

pub(crate) enum Greeted {
    /// The handshake is done, and the socket encrypts from now on.
    Client,
    /// The hello has been read, and the rest is the link's business.
    Link(Box<Connection>),
}

/// After an error the other end has been sent the alert that explains it.
pub(crate) async fn greet(
    https: Option<&Https>,
    link_tls: &Tls,
    socket: &mut Socket,
) -> io::Result<Greeted> {
    let hello = read_hello(socket).await?;
    let is_link = (hello.client_hello().alpn())
        .is_some_and(|mut names| names.any(|name| name.starts_with(LINK_PROTOCOLS)));
    let config = match https {
        _ if is_link => link_tls.server_config(),
        Some(https) => https.config.load_full(),
        None => {
            socket.write_all(Buf::copy_of(NO_HANDSHAKE)).await?;
            return Err(io::Error::other("tls.cert is not set"));
        }
    };
    let mut tls = match hello.into_connection(config) {
        Ok(tls) => Connection::from(tls),
        Err(refusal) => return Err(refuse(socket, refusal).await),
    };
    if is_link {
        return Ok(Greeted::Link(Box::new(tls)));
    }
    rt::shake_hands(socket, &mut tls).await?;
    socket.encrypt_with(tls)?;
    Ok(Greeted::Client)
}

async fn read_hello(socket: &mut Socket) -> io::Result<Accepted> {
    let mut acceptor = Acceptor::default();
    loop {
        if socket.input.is_empty() {
            socket.fill().await?;
        }
        match acceptor.read_tls(&mut &socket.input[..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            used => socket.input.consume(used),
        }
        let refusal = match acceptor.accept() {
            Ok(Some(hello)) => return Ok(hello),
            Ok(None) => continue,
            Err(refusal) => refusal,
        };
        return Err(refuse(socket, refusal).await);
    }
}

async fn refuse(
    socket: &mut Socket,
    (error, mut alert): (rustls::Error, AcceptedAlert),
) -> io::Error {
    let mut records = Buf::default();
    let _ = alert.write_all(&mut records);
    let _ = socket.write_all(records).await;
    io::Error::other(error)
}
