//! A small HTTP client, for the commands that call a node or an engine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::time::timeout;

const MAX_REPLY_BYTES: usize = 16 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

type Reply = Response<Limited<Incoming>>;

/// Any status but 2xx is an error, which quotes the reply.
pub(crate) async fn send(request: Request<String>) -> Result<Reply> {
    let mut connector = HttpConnector::new();
    connector.set_local_address(loopback_if_own(request.uri()));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let reply = client.request(request).await;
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

/// A node with HTTPS takes plain HTTP only from loopback, whichever of its addresses is called.
fn loopback_if_own(url: &Uri) -> Option<IpAddr> {
    let ip: IpAddr = url.host()?.trim_matches(['[', ']']).parse().ok()?;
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
    bearer: Option<&str>,
    body: String,
    patience: Duration,
) -> Result<Value> {
    let mut request = Request::builder().method(method).uri(url);
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let exchange = async { text_of(send(request.body(body)?).await?).await };
    let text = timeout(patience, exchange).await.context("no answer")??;
    match text.as_str() {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text).context("the answer is not JSON"),
    }
}

pub(crate) async fn get_json(url: &str, bearer: Option<&str>) -> Result<Value> {
    json(Method::GET, url, bearer, String::new(), PATIENCE).await
}
