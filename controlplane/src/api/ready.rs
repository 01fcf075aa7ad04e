//! `GET /v1/ready`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use otela_common::api::Access;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use super::words;
use crate::node::Node;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Readiness {
    #[serde(default)]
    #[schema(required, schema_with = words::phase)]
    status: String,
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/ready", ready)
            .summary("Whether a load balancer should send requests here")
            .access(Access::Health)
            .reply::<Readiness>(200, "It has caught up with the mesh")
            .reply::<Readiness>(503, "It has not yet, or it has left"),
    ]
}

async fn ready(State(node): State<Node>) -> (StatusCode, Json<Readiness>) {
    let status = node.status();
    let lacks_keys = node.lacks_keys();
    let hint = match (status.ready, status.own.left) {
        (true, _) if lacks_keys => Some("it has not reached its store yet, and has no copy"),
        (true, _) => None,
        (_, true) => Some("it has left the mesh; use another node"),
        (_, false) => Some("it has not caught up with the mesh yet"),
    };
    let readiness = Readiness {
        status: match status.phase() {
            "ready" if lacks_keys => "joining".to_owned(),
            phase => phase.to_owned(),
        },
        id: node.id.to_base58(),
        error: hint.map(|_| "node not ready".to_owned()),
        hint: hint.map(str::to_owned),
    };
    let code = hint.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE);
    (code, Json(readiness))
}
