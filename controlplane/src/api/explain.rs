//! `POST /v1/admin/explain`: send it a request instead of sending that to a model.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use otela_common::Tier;
use serde_json::{Value, json};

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
        ("tier", words(Tier::ALL.map(Tier::name))),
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
    let service = service.unwrap_or("llm");
    let explained = (node.config.explain)(&node.side.snapshot(), service, &head, &body);
    let mut explained =
        explained.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error, hint))?;
    explained["steps"][0]["dropped"] = withheld(&node, service).await.into();
    Ok(Json(explained))
}

/// The service's workers that the data plane is not even told of.
async fn withheld(node: &Node, service: &str) -> Vec<Value> {
    let status = node.table().await;
    let drained = &node.local.borrow().drained;
    let others = status.rows.iter().map(|row| (&row.node, row.alive));
    let workers = others.chain([(&status.own, true)]);
    let workers =
        workers.filter(|(known, _)| known.record.services.iter().any(|it| it.name == service));
    let reasons = workers.filter_map(|(known, is_alive)| {
        let reason = match (known.left, drained.contains(&known.id), is_alive) {
            (true, ..) => "it has left the mesh",
            (_, true, _) => "it is drained",
            (.., false) => "it does not answer",
            _ => return None,
        };
        Some(json!({"id": known.id.to_base58(), "reason": reason}))
    });
    reasons.collect()
}
