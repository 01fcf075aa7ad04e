//! `GET /v1/ready`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::operation::Operation;
use super::schema::*;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    let is_ready = object([("status", words(["ready"])), ("id", text())]);
    let is_not = object([
        ("status", words(["joining", "draining"])),
        ("id", text()),
        ("error", text()),
        ("hint", text()),
    ]);
    vec![
        Operation::get("/v1/ready", ready)
            .summary("Whether a load balancer should send requests here")
            .open()
            .reply(200, "It has caught up with the mesh", is_ready)
            .reply(503, "It has not yet, or it has left", is_not),
    ]
}

async fn ready(State(node): State<Node>) -> (StatusCode, Json<Value>) {
    let (status, id) = (node.status(), node.id.to_base58());
    let state = status.phase();
    if status.ready {
        return (StatusCode::OK, Json(json!({"status": state, "id": id})));
    }
    let hint = match status.own.left {
        true => "it has left the mesh; use another node",
        false => "it has not caught up with the mesh yet",
    };
    let body = json!({"status": state, "id": id, "error": "node not ready", "hint": hint});
    (StatusCode::SERVICE_UNAVAILABLE, Json(body))
}
