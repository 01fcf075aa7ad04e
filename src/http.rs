//! A small HTTP client, for the commands that call a node or an engine.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, header};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::time::timeout;

const MAX_REPLY_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

type Reply = Response<Limited<Incoming>>;

/// Any status but 2xx is an error, which quotes the reply.
pub(crate) async fn send(request: Request<String>) -> Result<Reply> {
    let client = Client::builder(TokioExecutor::new()).build_http();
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
) -> Result<Value> {
    let mut request = Request::builder().method(method).uri(url);
    if let Some(token) = bearer {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let exchange = async { text_of(send(request.body(body)?).await?).await };
    let text = timeout(PATIENCE, exchange).await.context("no answer")??;
    match text.as_str() {
        "" => Ok(Value::Null),
        text => serde_json::from_str(text).context("the answer is not JSON"),
    }
}

pub(crate) async fn get_json(url: &str, bearer: Option<&str>) -> Result<Value> {
    json(Method::GET, url, bearer, String::new()).await
}
