//! What a trial asks a head, as any client would.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpStream;

use crate::error::{Context, Error, Result};

/// Far beyond every target, so that a miss is still measured.
const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(5);
/// A large table costs its head some milliseconds each time.
pub(super) const TABLE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct Client(pub(crate) SocketAddr);

#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) id: String,
    pub(super) service: Option<Vec<serde::de::IgnoredAny>>,
    pub(super) relay_peer: Option<String>,
}

impl Row {
    pub(super) fn is_serving(&self) -> bool {
        self.service.as_ref().is_some_and(|it| !it.is_empty())
    }
}

impl Client {
    /// Whether a request for `model` is answered with success.
    pub(super) async fn complete(self, model: &str) -> bool {
        let body = json!({"model": model, "prompt": ""}).to_string();
        self.post("/v1/completions", body).await.is_ok()
    }

    /// Whether the head's data plane has a worker for `model`.
    pub(super) async fn routes(self, model: &str) -> Result<bool> {
        let list = self.get("/v1/models").await?;
        Ok(String::from_utf8_lossy(&list).contains(&json!(model).to_string()))
    }

    pub(super) async fn table(self) -> Result<Vec<Row>> {
        let table = self.get("/v1/dnt/table").await?;
        let rows: std::collections::HashMap<String, Row> =
            serde_json::from_slice(&table).context("cannot read a head's table")?;
        Ok(rows.into_values().collect())
    }

    pub(super) async fn lists(self, id: &str) -> Result<bool> {
        Ok(self.table().await?.iter().any(|row| row.id == id))
    }

    pub(crate) async fn get(self, path: &str) -> Result<Bytes> {
        self.call(Method::GET, path, String::new()).await
    }

    pub(crate) async fn post(self, path: &str, body: String) -> Result<Bytes> {
        self.call(Method::POST, path, body).await
    }

    async fn call(self, method: Method, path: &str, body: String) -> Result<Bytes> {
        let exchange = async {
            let socket = TcpStream::connect(self.0).await?;
            socket.set_nodelay(true)?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            let request = Request::builder()
                .method(method)
                .uri(path)
                .header(header::HOST, self.0.to_string())
                .header(header::CONTENT_TYPE, "application/json");
            let reply = sender.send_request(request.body(body)?).await?;
            if !reply.status().is_success() {
                return Err(reply.status().to_string().into());
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(reply.collect().await?.to_bytes())
        };
        let outcome = tokio::time::timeout(PATIENCE, exchange).await;
        let doing = format!("{path} on {}", self.0);
        outcome.context(&doing)?.context(&doing)
    }
}

/// Repeats `test` until it holds.
pub(crate) async fn until(
    what: &str,
    pause: Duration,
    mut test: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while !test().await? {
        if start.elapsed() > PATIENCE {
            return Err(Error::new(format!(
                "waited {PATIENCE:?} in vain until {what}"
            )));
        }
        tokio::time::sleep(pause).await;
    }
    Ok(())
}
