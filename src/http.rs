//! The paths and replies of a node or an engine, for the commands that call one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use otela_common::Accounts;
use otela_common::api::Problem;
use otela_controlplane::fetch;
use reqwest::{Response, Url};
use serde::de::DeserializeOwned;

pub(crate) const MAX_REPLY_BYTES: usize = 16 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// Joins the segments and the parameters that have a value, each encoded.
pub(crate) fn path(segments: &[&str], query: &[(&str, Option<&str>)]) -> String {
    let mut url = Url::parse("http://head").expect("that is a URL");
    url.path_segments_mut()
        .expect("it has a host")
        .extend(segments);
    for (name, value) in query
        .iter()
        .filter_map(|(name, value)| Some((name, (*value)?)))
    {
        url.query_pairs_mut().append_pair(name, value);
    }
    url.as_str().trim_start_matches("http://head/").to_owned()
}

/// Any status but 2xx is an error, which quotes the reply.
pub(crate) async fn success(mut reply: Response) -> Result<Response> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let body = fetch::read(&mut reply, MAX_REPLY_BYTES).await?;
    match serde_json::from_slice(&body) {
        Ok(Problem { error, hint }) => bail!("it answered {status}: {error}; {hint}"),
        Err(_) => bail!(
            "it answered {status}: {:.500}",
            String::from_utf8_lossy(&body).trim()
        ),
    }
}

/// An empty reply reads as null.
pub(crate) async fn json<T: DeserializeOwned>(reply: Response) -> Result<T> {
    let body = fetch::read(&mut success(reply).await?, MAX_REPLY_BYTES).await?;
    let body = if body.is_empty() { b"null" } else { &body[..] };
    serde_json::from_slice(body).context("the answer is not JSON")
}

pub(crate) async fn get_json<T: DeserializeOwned>(url: &str, bearer: Option<&str>) -> Result<T> {
    let client = fetch::plain(Accounts::Usual).timeout(PATIENCE);
    json(fetch::send(client, bearer, |it| it.get(url)).await?).await
}
