//! The server under load: its URL, TLS settings and pool of connections.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use otela_controlplane::fetch;
use reqwest::Url;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::api::Api;
use super::args::RunArgs;
use super::body::Prepared;
use super::connection::Connection;
use super::outcome::{Cause, Failure};
use crate::error::{Context, Error, Result};

const CONNECT_TIME: Duration = Duration::from_secs(15);
const HTTP2: &[u8] = b"h2";

pub(super) struct Endpoint {
    url: Url,
    addrs: Vec<SocketAddr>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    headers: HeaderMap,
    session_header: HeaderName,
    /// What the requests of each API name: the route, or in HTTP/2 the whole URL.
    targets: Vec<Uri>,
    is_http2: bool,
    /// Held while an HTTP/2 connection opens, so that requests that come meanwhile share it.
    opening: tokio::sync::Mutex<()>,
    /// Never more than the requests that were open at once, and one connection's further shares.
    idle: Mutex<Vec<Connection>>,
}

impl Endpoint {
    /// Connects once, so that a wrong address or certificate is reported before any load.
    pub(super) async fn open(args: &RunArgs, address: &Address) -> Result<Self> {
        let url = address.url(address.api);
        let mut headers = headers(args, url.authority())?;
        let host = args.http2.then(|| headers.remove(header::HOST)).flatten();
        let target = |api| {
            let url = address.url(api);
            let query = url.query().map(|query| format!("?{query}"));
            let mut target =
                Uri::builder().path_and_query(url.path().to_owned() + &query.unwrap_or_default());
            if let Some(host) = &host {
                target = target.scheme(url.scheme()).authority(host.as_bytes());
            }
            target.build().context("bad --url, or bad Host in --header")
        };
        let targets = Api::all().map(target).collect::<Result<_>>()?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let mut tls = None;
        if url.scheme() == "https" {
            let name = ServerName::try_from(host.to_owned()).context("bad host in --url")?;
            let mut config = tls_config(args.ca_file.as_deref())?;
            config
                .alpn_protocols
                .extend(args.http2.then(|| HTTP2.to_vec()));
            tls = Some((Arc::new(config).into(), name));
        }
        let addrs = url
            .socket_addrs(|| None)
            .context(format_args!("cannot resolve {host}"))?;
        let endpoint = Self {
            url,
            addrs,
            tls,
            headers,
            session_header: args.session_header.clone(),
            targets,
            is_http2: args.http2,
            opening: tokio::sync::Mutex::default(),
            idle: Mutex::default(),
        };
        match endpoint.connect().await {
            Ok(connection) => endpoint.keep(connection),
            Err(Failure { cause, detail }) => {
                let hint = if detail.contains("UnknownIssuer") {
                    "; name its authority with --ca-file"
                } else {
                    ""
                };
                return Err(Error::new(format!(
                    "{}: {cause}: {detail}{hint}",
                    endpoint.url()
                )));
            }
        }
        Ok(endpoint)
    }

    /// Without the query, which may hold a key.
    pub(super) fn url(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }

    /// Returns with the reply's head. `resent` is set if a pooled connection turned out to be closed:
    /// llama.cpp closes after every stream, although it announces keep-alive.
    pub(super) async fn post(
        &self,
        request: &Prepared,
        resent: &mut bool,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        if let Some(mut connection) = self.take_idle().await {
            match connection.send(self.request(request)).await {
                Ok(response) => return Ok((response, connection)),
                Err(error) => *resent = error.message().is_none(),
            }
        }
        let mut connection = self.take_new().await?;
        let response = connection.send(self.request(request)).await;
        Ok((
            response.map_err(|error| Failure::caused_by(Cause::NoReply, error.error()))?,
            connection,
        ))
    }

    /// Takes back a connection whose reply was read to its end.
    pub(super) fn keep(&self, connection: Connection) {
        self.pool().push(connection);
    }

    async fn take_idle(&self) -> Option<Connection> {
        loop {
            let mut connection = self.pool().pop()?;
            if connection.is_ready().await {
                return Some(connection);
            }
        }
    }

    async fn take_new(&self) -> Result<Connection, Failure> {
        if !self.is_http2 {
            return self.connect().await;
        }
        let _opening = self.opening.lock().await;
        match self.take_idle().await {
            Some(connection) => Ok(connection),
            None => self.connect().await,
        }
    }

    fn pool(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn request(&self, prepared: &Prepared) -> Request<String> {
        let (api, mut headers) = (prepared.asked.api, self.headers.clone());
        if let Some(Ok(session)) = prepared.session.as_deref().map(HeaderValue::from_str) {
            headers.insert(&self.session_header, session);
        }
        if api == Api::Messages {
            let version = HeaderValue::from_static("2023-06-01");
            headers.entry("anthropic-version").or_insert(version);
        }
        let mut request = Request::new(prepared.body.clone());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.targets[api as usize].clone();
        *request.headers_mut() = headers;
        request
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let attempt = async {
            let socket = TcpStream::connect(&*self.addrs).await?;
            socket.set_nodelay(true)?;
            let Some((connector, name)) = &self.tls else {
                return Connection::over(socket, self.is_http2).await;
            };
            let socket = connector.connect(name.clone(), socket).await?;
            if self.is_http2 && socket.get_ref().1.alpn_protocol() != Some(HTTP2) {
                return Err(io::Error::other("the server does not offer HTTP/2"));
            }
            Connection::over(socket, self.is_http2).await
        };
        let connected = tokio::time::timeout(CONNECT_TIME, attempt).await;
        connected
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .inspect(|connection| self.pool().extend(connection.siblings()))
            .map_err(|error| {
                let exhausted = [
                    nix::libc::EMFILE,
                    nix::libc::ENFILE,
                    nix::libc::EADDRNOTAVAIL,
                ];
                let ours = error
                    .raw_os_error()
                    .is_some_and(|code| exhausted.contains(&code));
                Failure::caused_by(
                    if ours {
                        Cause::OutOfSockets
                    } else {
                        Cause::Connect
                    },
                    &error,
                )
            })
    }
}

fn headers(args: &RunArgs, authority: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(
        header::HOST,
        authority.parse().context("bad host in --url")?,
    );
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    headers.insert(
        header::USER_AGENT,
        HeaderValue::from_static(concat!("otela-bench/", env!("CARGO_PKG_VERSION"))),
    );
    if let Some(key) = args
        .api_key
        .as_deref()
        .map(str::trim)
        .filter(|key| !key.is_empty())
    {
        headers.insert(
            header::AUTHORIZATION,
            format!("Bearer {key}").parse().context("bad --api-key")?,
        );
    }
    headers.extend(args.headers.iter().cloned().collect::<HeaderMap>());
    Ok(headers)
}

pub(super) fn tls_config(ca_file: Option<&Path>) -> Result<rustls::ClientConfig> {
    let certificates = match ca_file {
        None => fetch::SYSTEM_ROOTS.clone(),
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .context(format_args!("cannot read {}", path.display()))?,
    };
    if certificates.is_empty() {
        return Err(Error::new(
            "found no certificate to trust; give a PEM file of them as --ca-file",
        ));
    }
    Ok(fetch::tls(&certificates, false))
}
