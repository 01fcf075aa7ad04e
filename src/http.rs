//! A small HTTP client, for the commands that call a node or an engine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use otela_common::Accounts;
use serde_json::Value;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

const MAX_REPLY_BYTES: usize = 16 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

type Reply = Response<Limited<Incoming>>;

/// Any status but 2xx is an error, which quotes the reply. Nothing is sent to a local port that none
/// of `accounts` holds.
pub(crate) async fn send(mut request: Request<String>, accounts: Accounts) -> Result<Reply> {
    let url = std::mem::take(request.uri_mut());
    let socket = connect(&url).await?;
    accounts.check(&socket)?;
    let host = url.authority().context("the URL names no host")?;
    request
        .headers_mut()
        .insert(header::HOST, host.as_str().parse()?);
    *request.uri_mut() = url
        .path_and_query()
        .cloned()
        .map(Uri::from)
        .unwrap_or_default();
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let reply = sender.send_request(request).await;
    let reply = reply.map_err(|error| anyhow!("{}", Error::new(error).root_cause()))?;
    let reply = reply.map(|body| Limited::new(body, MAX_REPLY_BYTES));
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let text = text_of(reply).await?;
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    match (body["error"].as_str(), body["hint"].as_str()) {
        (Some(error), Some(hint)) => bail!("it answered {status}: {error}; {hint}"),
        _ => bail!("it answered {status}: {:.500}", text.trim()),
    }
}

async fn connect(url: &Uri) -> io::Result<TcpStream> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for addr in lookup_host((host, url.port_u16().unwrap_or(80))).await? {
        outcome = connect_to(addr).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn connect_to(addr: SocketAddr) -> io::Result<TcpStream> {
    let socket = match addr {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if let Some(loopback) = loopback_if_own(addr.ip()) {
        socket.bind((loopback, 0).into())?;
    }
    socket.connect(addr).await
}

/// A node with HTTPS takes plain HTTP only from loopback, whichever of its addresses is called.
fn loopback_if_own(ip: IpAddr) -> Option<IpAddr> {
    let (any, loopback): (IpAddr, IpAddr) = match ip {
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
    };
    // This only asks the kernel for a route: no packet is sent.
    let probe = UdpSocket::bind((any, 0)).ok()?;
    probe.connect((ip, 1)).ok()?;
    (probe.local_addr().ok()?.ip() == ip).then_some(loopback)
}

async fn text_of(reply: Reply) -> Result<String> {
    let body = reply.collect().await.map_err(Error::from_boxed)?;
    Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
}

/// An empty reply gives null.
pub(crate) async fn json(
    method: Method,
    url: &str,
    (bearer, accounts): (Option<&str>, Accounts),
    body: String,
    patience: Duration,
) -> Result<Value> {
    let mut request = Request::builder().method(method).uri(url);
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let exchange = async { text_of(send(request.body(body)?, accounts).await?).await };
    let text = timeout(patience, exchange).await.context("no answer")??;
    match text.as_str() {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text).context("the answer is not JSON"),
    }
}

pub(crate) async fn get_json(url: &str, bearer: Option<&str>) -> Result<Value> {
    json(
        Method::GET,
        url,
        (bearer, Accounts::Usual),
        String::new(),
        PATIENCE,
    )
    .await
}
