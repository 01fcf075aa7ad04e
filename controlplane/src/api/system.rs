//! `GET /v1/system/stats`: the load of this machine, or what the server at `ingest.url` says.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use otela_common::Accounts;
use reqwest::Url;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::time::timeout;
use utoipa::ToSchema;

use super::operation::Operation;
use crate::fetch::{self, MAX_REPLY_BYTES};
use crate::machine::{Meter, Reading};
use crate::net::Host;
use crate::node::Node;

const PATIENCE: Duration = Duration::from_secs(2);
const HINT: &str = "check ingest.url, whose server needs this node's admin token and is sent it only \
    over HTTPS or loopback; without it, this node measures its own machine";

#[derive(Serialize, ToSchema)]
struct IngestFailure {
    error: &'static str,
    hint: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/system/stats", stats)
            .summary("The load of this machine's processors, memory and GPUs")
            .reply::<Reading>(200, "A GPU's memory is in MiB")
            .reply::<IngestFailure>(500, "The server at ingest.url sent no JSON")
            .reply::<IngestFailure>(502, "The server at ingest.url failed"),
    ]
}

async fn stats(State(node): State<Node>, Extension(meter): Extension<Meter>) -> Response {
    let Some(base) = &node.config.ingest_url else {
        return Json(meter.read().await).into_response();
    };
    let asked = timeout(PATIENCE, ask(base, node.config.admin_token.as_deref())).await;
    let (mut code, mut details, mut status) = (StatusCode::BAD_GATEWAY, None, None);
    let error = match asked.unwrap_or_else(|late| Err(late.into())) {
        Ok((StatusCode::OK, body)) => match serde_json::from_slice::<Map<String, Value>>(&body) {
            Ok(figures) => return Json(figures).into_response(),
            Err(cause) => {
                (code, details) = (StatusCode::INTERNAL_SERVER_ERROR, Some(cause.to_string()));
                "failed to decode ingest response"
            }
        },
        Ok((other, _)) => {
            status = Some(other.as_u16());
            "ingest service returned non-200 status"
        }
        Err(cause) => {
            details = Some(cause.to_string());
            "failed to contact ingest service"
        }
    };
    let failure = IngestFailure {
        error,
        hint: HINT,
        details,
        status,
    };
    (code, Json(failure)).into_response()
}

/// The token is left out where it would cross a network in clear.
async fn ask(base: &str, mut token: Option<&str>) -> io::Result<(StatusCode, Bytes)> {
    let url = Url::parse(&format!("{}/status", base.trim_end_matches('/')));
    let (url, mut client) = (url.map_err(io::Error::other)?, fetch::with_https());
    if url.scheme() != "https" && token.is_some() {
        let host = url.host_str().unwrap_or_default();
        let ips = Host::parse(host).lookup().await?.into_iter();
        let ips = ips.filter(|ip| ip.to_canonical().is_loopback());
        match &Vec::from_iter(ips.map(|ip| SocketAddr::new(ip, 0)))[..] {
            [] => token = None,
            loopback => client = fetch::plain(Accounts::Usual).resolve_to_addrs(host, loopback),
        }
    }
    let mut reply = fetch::send(client, token, |it| it.get(url)).await?;
    Ok((
        reply.status(),
        fetch::read(&mut reply, MAX_REPLY_BYTES).await?,
    ))
}
