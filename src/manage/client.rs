//! Calls the store's routes: on a head that the flags name, or else on this machine's store itself,
//! which needs no running head.

use anyhow::{Context, Result, bail, ensure};
use otela_common::api::Problem;
use otela_controlplane::api::{ACTOR_HEADER, call_store};
use otela_controlplane::fetch;
use otela_controlplane::store::Store;
use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::print;
use crate::home::Home;
use crate::http::path;
use crate::target::{Api, Target, actor};
use crate::{runtime, store};

const MAX_REPLY_BYTES: usize = 256 << 20;
const PAGE: &str = "1000";

pub(super) enum Client {
    Head(Api),
    Store(Store),
}

/// Whether a command may make a store where there is none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    Make,
    Refuse,
}

/// Runs a command with its client.
pub(super) fn run(
    home: &Home,
    target: &Target,
    missing: Missing,
    command: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    runtime::block_on(async {
        let client = Client::open(home, target, missing).await?;
        let outcome = command(&client).await;
        client.close().await;
        outcome
    })
}

impl Client {
    pub(super) async fn open(home: &Home, target: &Target, missing: Missing) -> Result<Self> {
        if target.is_given() {
            return Ok(Self::Head(
                target
                    .api(home)?
                    .waiting_longer(std::time::Duration::from_secs(50)),
            ));
        }
        let location = store::location(&home.load(Vec::new())?.settings, home);
        ensure!(
            location.exists() || missing == Missing::Make,
            "there is no store here; give the head's --config and --config-dir, or call it with --url or --port"
        );
        if location.url.is_none() {
            store::make_folder(&location)?;
        }
        Ok(Self::Store(Store::for_command(&location).await?))
    }

    pub(super) async fn close(self) {
        if let Self::Store(store) = self {
            store.close().await;
        }
    }

    /// The reply, whatever its status. `path` is below `/v1/`.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response> {
        match self {
            Self::Head(api) => api.send(method, path, body).await,
            Self::Store(store) => {
                let request = http::Request::builder()
                    .method(method)
                    .uri(format!("/v1/{path}"));
                let body = body.map(|it| it.to_string()).unwrap_or_default();
                Ok(call_store(store, request.header(ACTOR_HEADER, actor()).body(body)?).await?)
            }
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        json(self.send(method, path, body).await?).await
    }

    /// Prints the reply as it came, with the fields of a later release.
    pub(super) async fn show(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        print::json(&self.call(method, path, body).await?)
    }

    /// Up to `most` entries of the list `field`, from as many pages as it takes.
    pub(super) async fn list(
        &self,
        what: &str,
        field: &str,
        filter: &[(&str, Option<&str>)],
        most: usize,
    ) -> Result<Vec<Value>> {
        let (mut all, mut after) = (Vec::new(), None::<String>);
        loop {
            let paging = [("limit", Some(PAGE)), ("after", after.as_deref())];
            let path = path(&["admin", what], &[filter, &paging].concat());
            let mut page: Value = self.call(Method::GET, &path, None).await?;
            all.append(
                page[field]
                    .as_array_mut()
                    .context("the answer has no list")?,
            );
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() || all.len() >= most {
                all.truncate(most);
                return Ok(all);
            }
        }
    }
}

/// The body of a reply that is a success.
pub(super) async fn bytes(mut reply: Response) -> Result<Vec<u8>> {
    let (status, body) = (
        reply.status(),
        fetch::read(&mut reply, MAX_REPLY_BYTES).await?,
    );
    match serde_json::from_slice(&body) {
        _ if status.is_success() => Ok(body.into()),
        Ok(Problem { error, hint }) => bail!("{error}; {hint}"),
        Err(_) => bail!(
            "the head answered {status}: {:.500}",
            String::from_utf8_lossy(&body).trim()
        ),
    }
}

pub(super) async fn json<T: DeserializeOwned>(reply: Response) -> Result<T> {
    serde_json::from_slice(&bytes(reply).await?).context("the answer is not the JSON of a head")
}
