//! Asks a process over HTTP, on a new connection each time, and waits for what it says.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use otela_common::Accounts;
use otela_controlplane::fetch;
use reqwest::{Method, header};

use super::START_TIME;
use super::secrets::ADMIN_TOKEN;
use crate::error::{Context, Error, Result};
use crate::net::Namespace;

/// Far beyond every target, so that a miss is still measured.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_REPLY_BYTES: usize = 256 << 20;

/// It shows the admin token of this run's nodes. Any status but 2xx is an error.
#[derive(Clone, Copy)]
pub(crate) struct Client(pub(crate) SocketAddr);

impl Client {
    pub(crate) async fn get(self, path: &str) -> Result<Bytes> {
        self.call(Method::GET, path, String::new()).await
    }

    /// The same from another host. The socket is made while the request is polled, so it is polled there.
    pub(crate) async fn get_on(self, host: &Namespace, path: &str) -> Result<Bytes> {
        let mut request = pin!(self.get(path));
        poll_fn(|context| {
            let polled = host.run(|| Ok(request.as_mut().poll(context)));
            polled.unwrap_or_else(|error| Poll::Ready(Err(error)))
        })
        .await
    }

    pub(crate) async fn post(self, path: &str, body: String) -> Result<Bytes> {
        self.call(Method::POST, path, body).await
    }

    async fn call(self, method: Method, path: &str, body: String) -> Result<Bytes> {
        let (url, doing) = (
            format!("http://{}{path}", self.0),
            format!("{path} on {}", self.0),
        );
        let client = fetch::plain(Accounts::Any).timeout(PATIENCE);
        let sent = fetch::send(client, Some(&ADMIN_TOKEN), |it| {
            let request = it.request(method, url).body(body);
            request.header(header::CONTENT_TYPE, "application/json")
        });
        let mut reply = sent.await.context(&doing)?;
        if !reply.status().is_success() {
            return Err(reply.status()).context(&doing);
        }
        fetch::read(&mut reply, MAX_REPLY_BYTES)
            .await
            .context(&doing)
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

/// Repeats `attempt` until it succeeds, unless `check_alive` fails. If it never does, its last error is reported.
pub(crate) async fn retry(
    what: &str,
    mut check_alive: impl FnMut() -> Result<()>,
    attempt: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    while let Err(cause) = attempt().await {
        check_alive()?;
        if start.elapsed() > START_TIME {
            return Err(cause).context(format_args!("waited {START_TIME:?} in vain until {what}"));
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Ok(())
}
