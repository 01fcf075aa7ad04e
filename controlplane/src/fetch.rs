//! One HTTP request, on a connection of its own.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use axum::body::Bytes;
use axum::http::{HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use libp2p::futures::{FutureExt, future};
use otela_common::Accounts;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::net::Host;

pub(crate) const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;

/// The machine's trusted certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::from_iter(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    roots.add_parsable_certificates(SYSTEM_ROOTS.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config).into()
});

pub(crate) fn is_https(url: &Uri) -> bool {
    let scheme = url.scheme_str();
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"))
}

/// A GET, or with `json` a POST. Also says which address answered. The caller sets the deadline.
///
/// `bearer` is left out where it would cross a network in clear.
pub(crate) async fn from_url(
    url: &Uri,
    bearer: Option<&str>,
    json: Option<String>,
) -> io::Result<(Response<Bytes>, IpAddr)> {
    let host = Host::parse(url.host().unwrap_or_default());
    let port = url
        .port_u16()
        .unwrap_or(if is_https(url) { 443 } else { 80 });
    let connect = |ip| TcpStream::connect(SocketAddr::new(ip, port)).boxed();
    let connects: Vec<_> = host.lookup().await?.into_iter().map(connect).collect();
    if connects.is_empty() {
        return Err(io::Error::other("its host has no address"));
    }
    let (socket, _) = future::select_ok(connects).await?;
    let from = socket.peer_addr()?.ip();
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let reply = if is_https(url) {
        let name = match host {
            Host::Ip(ip) => ServerName::from(ip),
            Host::Name(name) => ServerName::try_from(name).map_err(io::Error::other)?,
        };
        send(
            TLS.connect(name, socket).await?,
            authority,
            path,
            bearer,
            json,
        )
        .await
    } else {
        let bearer = bearer.filter(|_| from.to_canonical().is_loopback());
        if bearer.is_some() {
            Accounts::Usual.check(&socket)?;
        }
        send(socket, authority, path, bearer, json).await
    };
    Ok((reply?, from))
}

/// Stops reading once the body has `limit` bytes. The caller sets the deadline.
pub(crate) async fn get_start(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    path: &str,
    bearer: Option<&str>,
    limit: usize,
) -> io::Result<Response<Bytes>> {
    exchange(connection, authority, path, bearer, None, limit).await
}

/// The caller sets the deadline.
pub(crate) async fn get(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    path: &str,
    bearer: Option<&str>,
) -> io::Result<Response<Bytes>> {
    send(connection, authority, path, bearer, None).await
}

async fn send(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    path: &str,
    bearer: Option<&str>,
    json: Option<String>,
) -> io::Result<Response<Bytes>> {
    let limit = MAX_REPLY_BYTES + 1;
    let reply = exchange(connection, authority, path, bearer, json, limit).await?;
    match reply.body().len() < limit {
        true => Ok(reply),
        false => Err(io::Error::other("length limit exceeded")),
    }
}

async fn exchange(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    authority: &str,
    path: &str,
    bearer: Option<&str>,
    json: Option<String>,
    limit: usize,
) -> io::Result<Response<Bytes>> {
    let mut request = Request::get(path)
        .header(header::HOST, authority)
        .header(header::USER_AGENT, HeaderValue::from_static("otela"))
        .header(header::CONNECTION, HeaderValue::from_static("close"));
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    if json.is_some() {
        request = (request.method(Method::POST)).header(header::CONTENT_TYPE, "application/json");
    }
    let request = request
        .body(Full::<Bytes>::from(json.unwrap_or_default()))
        .map_err(io::Error::other)?;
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
