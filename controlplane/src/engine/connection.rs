//! Connections to an engine, and the requests that check it. Its Unix socket must be asked who holds
//! it, which no HTTP client lets us do.

use std::io::{self, ErrorKind};

use axum::body::Bytes;
use axum::http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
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

/// Gets `path`, or posts `json` to it. Stops reading once the body has `limit` bytes. The caller
/// sets the deadline.
pub(crate) async fn ask(
    connection: Box<dyn Connection>,
    authority: &str,
    (path, json): (&str, Option<Vec<u8>>),
    bearer: Option<&str>,
    limit: usize,
) -> io::Result<Response<Bytes>> {
    let mut request = Request::get(path)
        .header(header::HOST, authority)
        .header(header::USER_AGENT, "otela")
        .header(header::CONNECTION, "close");
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    if json.is_some() {
        request = (request.method("POST")).header(header::CONTENT_TYPE, "application/json");
    }
    let body = Full::<Bytes>::from(json.unwrap_or_default());
    let request = request.body(body).map_err(io::Error::other)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connection));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = async move {
        let reply = sender.send_request(request).await;
        let (head, mut body) = reply.map_err(io::Error::other)?.into_parts();
        let mut bytes = Vec::new();
        while bytes.len() < limit
            && let Some(frame) = body.frame().await
        {
            let data = frame.map_err(io::Error::other)?.into_data();
            bytes.extend_from_slice(&data.unwrap_or_default());
        }
        Ok(Response::from_parts(head, bytes.into()))
    };
    // The connection's errors reach the exchange, and it ends when the exchange is dropped.
    tokio::join!(exchange, connection).0
}
