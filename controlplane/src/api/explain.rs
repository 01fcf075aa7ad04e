//! `POST /v1/admin/explain`: send it a request instead of sending that to a model.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::Value;

use super::authority::Admin;
use super::operation::Operation;
use super::refusal::Refusal;
use super::schema::*;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    let dropped = object([("id", text()), ("reason", text())]);
    let step = object([
        ("step", text()),
        ("candidates", list(text())),
        ("dropped", list(dropped)),
    ]);
    let candidate = object([
        ("id", text()),
        ("group", text()),
        ("tier", words(["exact", "wildcard", "catch_all"])),
        ("trust", count()),
        ("weight", count()),
        ("running", count()),
        ("slots", nullable(count())),
        ("backlog_ms", count()),
    ]);
    let refusal = object([
        ("status", count()),
        ("code", text()),
        ("error", text()),
        ("hint", text()),
    ]);
    let explanation = object([
        ("service", text()),
        ("policy", text()),
        ("steps", list(step)),
        ("candidates", list(candidate)),
        ("shed_probability", number()),
        ("outcome", words(["sent", "queued", "waiting", "refused"])),
        ("refusal?", refusal),
    ]);
    vec![
        Operation::post("/v1/admin/explain", explain)
            .summary("Show how a request with this body and these X-Otela headers would be routed")
            .admin()
            .query("service?", text())
            .body(map(any()))
            .reply(200, "The candidates that each step leaves", explanation),
    ]
}

async fn explain(
    State(node): State<Node>,
    _: Admin,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Value>, Refusal> {
    let query = query.unwrap_or_default();
    let service = query
        .rsplit('&')
        .find_map(|pair| pair.strip_prefix("service="));
    let mut head = b"POST / HTTP/1.1\r\n".to_vec();
    for (name, value) in &headers {
        if name.as_str().starts_with("x-otela-") || name == header::CONTENT_TYPE {
            head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
    }
    head.extend(b"\r\n");
    let hint = "send the request as its client would, with at most 1 MiB of its body";
    let body = body.map_err(|cause| Refusal::new(cause.status(), cause.body_text(), hint))?;
    let explained = (node.config.explain)(
        &node.side.snapshot(),
        service.unwrap_or("llm"),
        &head,
        &body,
    );
    explained
        .map(Json)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error, hint))
}
