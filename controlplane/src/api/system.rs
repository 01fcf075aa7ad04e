//! `GET /v1/system/stats`: the load of this machine, or what the server at `ingest.url` says.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::operation::Operation;
use super::schema::*;
use crate::fetch;
use crate::machine::Meter;
use crate::node::Node;

const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn operations() -> Vec<Operation> {
    let cpu = object([
        ("num_cpu", count()),
        ("num_goroutine", count()),
        ("usage_percent?", number()),
        ("load_average?", list(number())),
    ]);
    let memory = [
        "alloc_bytes",
        "total_alloc_bytes",
        "sys_bytes",
        "num_gc",
        "host_total_bytes?",
        "host_used_bytes?",
    ];
    let gpu = object([
        ("index", count()),
        ("name", text()),
        ("temperature", nullable(count())),
        ("utilization_percent?", nullable(count())),
        ("memory_usage", nullable(count())),
        ("memory_total?", nullable(count())),
    ]);
    let reading = object([
        ("cpu", cpu),
        ("memory", object(memory.map(|name| (name, count())))),
        ("gpu", list(gpu)),
        ("gpu_age_seconds?", nullable(count())),
    ]);
    let failure = object([
        ("error", text()),
        ("hint", text()),
        ("details?", text()),
        ("status?", count()),
    ]);
    vec![
        Operation::get("/v1/system/stats", stats)
            .summary("The load of this machine's processors, memory and GPUs")
            .reply(
                200,
                "A GPU's memory is in MiB",
                named("SystemStats", reading),
            )
            .reply(
                500,
                "The server at ingest.url sent no JSON",
                failure.clone(),
            )
            .reply(502, "The server at ingest.url failed", failure),
    ]
}

async fn stats(State(node): State<Node>, Extension(meter): Extension<Meter>) -> Response {
    match &node.config.ingest_url {
        None => Json(meter.read().await).into_response(),
        Some(url) => ask(url, node.config.admin_token.as_deref())
            .await
            .into_response(),
    }
}

async fn ask(
    base: &str,
    admin_token: Option<&str>,
) -> Result<Json<Map<String, Value>>, (StatusCode, Json<Value>)> {
    let failed = |status, error: &str, more: &str, detail: Value| {
        let hint = "check ingest.url, whose server needs this node's admin token and is sent it only \
                    over HTTPS or loopback; without it, this node measures its own machine";
        (
            status,
            Json(json!({"error": error, "hint": hint, more: detail})),
        )
    };
    let exchange = async {
        let url = Uri::try_from(format!("{}/status", base.trim_end_matches('/')));
        timeout(
            PATIENCE,
            fetch::from_url(&url.map_err(std::io::Error::other)?, admin_token, None),
        )
        .await?
    };
    let (reply, _) = exchange.await.map_err(|cause| {
        let error = "failed to contact ingest service";
        failed(
            StatusCode::BAD_GATEWAY,
            error,
            "details",
            json!(cause.to_string()),
        )
    })?;
    if reply.status() != StatusCode::OK {
        let error = "ingest service returned non-200 status";
        return Err(failed(
            StatusCode::BAD_GATEWAY,
            error,
            "status",
            json!(reply.status().as_u16()),
        ));
    }
    serde_json::from_slice(reply.body())
        .map(Json)
        .map_err(|cause| {
            let error = "failed to decode ingest response";
            failed(
                StatusCode::INTERNAL_SERVER_ERROR,
                error,
                "details",
                json!(cause.to_string()),
            )
        })
}
