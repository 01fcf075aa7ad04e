//! HTTP requests off the request path, each on a connection of its own.
//!
//! No client here follows a redirect unless its caller allows it, and only [`for_operator`] reads
//! the proxy variables. The caller sets the deadline.

use std::error::Error;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::Extensions;
use hyper_util::client::legacy::connect::{Connection, HttpInfo};
use otela_common::Accounts;
use reqwest::header::AUTHORIZATION;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, redirect};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tower::BoxError;
use tower::util::MapResultLayer;

pub(crate) const MAX_REPLY_BYTES: usize = 4 * 1024 * 1024;
/// A name's addresses share it, so that a dead one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// The machine's trusted certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// For plain HTTP. It writes nothing to a port of this machine that none of `accounts` holds.
pub fn plain(accounts: Accounts) -> ClientBuilder {
    // reqwest needs a configuration even here. This one trusts nobody.
    static TLS: LazyLock<ClientConfig> = LazyLock::new(|| tls(&[], false));
    let check = MapResultLayer::new(move |connected| checked(connected, accounts));
    builder(TLS.clone()).no_proxy().connector_layer(check)
}

/// For a URL in a node's settings. It trusts the system's authorities and the public ones.
pub(crate) fn with_https() -> ClientBuilder {
    static TLS: LazyLock<ClientConfig> = LazyLock::new(|| tls(&SYSTEM_ROOTS, true));
    builder(TLS.clone())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
}

/// For a person's call to another machine, through the proxy that their variables name. It trusts
/// the system's authorities, which include a site's own, or the public ones where it has none.
pub fn for_operator() -> ClientBuilder {
    static TLS: LazyLock<ClientConfig> =
        LazyLock::new(|| tls(&SYSTEM_ROOTS, SYSTEM_ROOTS.is_empty()));
    builder(TLS.clone())
}

/// The authorities that a person has named, in place of the system's.
pub struct Authorities(Vec<CertificateDer<'static>>);

impl Authorities {
    /// `None` if the text holds no certificate, or a broken one.
    pub fn from_pem(text: &str) -> Option<Self> {
        let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
        all.ok().filter(|all| !all.is_empty()).map(Self)
    }

    /// As [`for_operator`], and it trusts only these.
    pub fn client(&self) -> ClientBuilder {
        builder(tls(&self.0, false))
    }
}

/// Returns once the reply's header has come. An error gives its first cause, and not the URL.
pub async fn send(
    client: ClientBuilder,
    bearer: Option<&str>,
    request: impl FnOnce(&Client) -> RequestBuilder,
) -> io::Result<Response> {
    let client = client.build().map_err(cause)?;
    let mut request = request(&client).build().map_err(cause)?;
    // reqwest would send a password that stands in the URL.
    request.headers_mut().remove(AUTHORIZATION);
    let request = RequestBuilder::from_parts(client, request);
    let request = bearer
        .into_iter()
        .fold(request, RequestBuilder::bearer_auth);
    request.send().await.map_err(cause)
}

/// The body, unless it has more than `limit` bytes.
pub async fn read(reply: &mut Response, limit: usize) -> io::Result<Bytes> {
    let mut body = Vec::new();
    while let Some(piece) = reply.chunk().await.map_err(cause)? {
        if body.len() + piece.len() > limit {
            return Err(io::Error::other("length limit exceeded"));
        }
        body.extend_from_slice(&piece);
    }
    Ok(body.into())
}

/// The kernel sends from the very address that is asked for only when that is its own. Connecting
/// a UDP socket sends nothing.
pub fn is_this_machine(ip: IpAddr) -> bool {
    let any: IpAddr = match ip {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = UdpSocket::bind((any, 0)).and_then(|it| it.connect((ip, 1)).and(it.local_addr()));
    ip.is_loopback() || source.is_ok_and(|source| source.ip() == ip)
}

fn builder(tls: ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirect::Policy::none())
        .referer(false)
        .pool_max_idle_per_host(0)
        .user_agent("otela")
}

/// It trusts these authorities, and the public ones too if it `trusts_public`.
pub fn tls(system: &[CertificateDer<'static>], trusts_public: bool) -> ClientConfig {
    let public = webpki_roots::TLS_SERVER_ROOTS.iter();
    let mut roots = RootCertStore::from_iter(public.filter(|_| trusts_public).cloned());
    roots.add_parsable_certificates(system.iter().cloned());
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// It runs after connecting and before the first write.
fn checked<C: Connection>(
    connected: Result<C, BoxError>,
    accounts: Accounts,
) -> Result<C, BoxError> {
    let (connection, mut facts) = (connected?, Extensions::new());
    connection.connected().get_extras(&mut facts);
    let ends: &HttpInfo = facts.get().ok_or("it closed the connection")?;
    accounts.check_between(ends.local_addr(), ends.remote_addr())?;
    Ok(connection)
}

fn cause(error: reqwest::Error) -> io::Error {
    if error.is_timeout() {
        return io::Error::new(io::ErrorKind::TimedOut, "no answer in time");
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
    io::Error::other(causes.last().unwrap_or(&error).to_string())
}

#[cfg(test)]
mod tests {
    use axum::response::Redirect;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn no_client_follows_a_redirect_and_a_reply_is_bounded_in_size_and_time() {
        let server = axum::Router::new()
            .route("/moved", get(async || Redirect::temporary("/long")))
            .route("/long", get(async || "x".repeat(1000)))
            .route("/silent", get(std::future::pending::<()>));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, server).into_future());
        let ask = async |client: ClientBuilder, path: &str| {
            send(client.no_proxy(), Some("token"), |it| {
                it.get(base.clone() + path)
            })
            .await
        };

        for client in [plain(Accounts::Own), with_https(), for_operator()] {
            assert_eq!(ask(client, "/moved").await.unwrap().status(), 307);
        }
        for (limit, fits) in [(1000, true), (999, false)] {
            let mut reply = ask(plain(Accounts::Own), "/long").await.unwrap();
            assert_eq!(read(&mut reply, limit).await.is_ok(), fits);
        }
        let hasty = plain(Accounts::Own).timeout(Duration::from_millis(50));
        let error = ask(hasty, "/silent").await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
