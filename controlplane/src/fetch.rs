//! One HTTP GET on a connection that the caller has made.

use std::io;
use std::sync::LazyLock;

use axum::body::Bytes;
use axum::http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;

/// The machine's trusted certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// The caller sets the deadline.
pub(crate) async fn get(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    path: &str,
    bearer: Option<&str>,
) -> io::Result<Response<Bytes>> {
    let mut request = Request::get(path)
        .header(header::HOST, authority)
        .header(header::USER_AGENT, HeaderValue::from_static("otela"))
        .header(header::CONNECTION, HeaderValue::from_static("close"));
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let request = request
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connection));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = async move {
        let reply = sender.send_request(request).await;
        let (head, body) = reply.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(io::Error::other)?.to_bytes();
        Ok(Response::from_parts(head, body))
    };
    // The connection's errors reach the exchange, and it ends when the exchange is dropped.
    tokio::join!(exchange, connection).0
}
