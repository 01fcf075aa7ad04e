//! `POST /v1/admin/explain`: send it a request instead of sending that to a model.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, StatusCode, header};
use otela_common::api::{Dropped, Explanation};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::operation::Operation;
use super::refusal::Refusal;
use super::request::Parameters;
use crate::node::Node;

#[derive(Deserialize, IntoParams)]
struct Explained {
    /// `llm` unless it is given.
    service: Option<String>,
}

/// As its client would send it.
#[derive(ToSchema)]
#[schema(value_type = HashMap<String, Value>)]
struct AnyRequest(());

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::post("/v1/admin/explain", explain)
            .summary("Show how a request with this body and these X-Otela headers would be routed")
            .admin()
            .parameters::<Explained>()
            .body::<AnyRequest>()
            .reply::<Explanation>(200, "The candidates that each step leaves"),
    ]
}

async fn explain(
    State(node): State<Node>,
    Parameters(Explained { service }): Parameters<Explained>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Explanation>, Refusal> {
    let mut head = b"POST / HTTP/1.1\r\n".to_vec();
    for (name, value) in &headers {
        if name.as_str().starts_with("x-") || name == header::CONTENT_TYPE {
            head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
    }
    head.extend(b"\r\n");
    let hint = "send the request as its client would, with at most 1 MiB of its body";
    let body = body.map_err(|cause| Refusal::new(cause.status(), cause.body_text(), hint))?;
    let service = service.as_deref().unwrap_or("llm");
    let models = node.store_head().map(|head| head.tenants.models());
    let (snapshot, models) = (node.side.snapshot(), models.unwrap_or_default());
    let explained = (node.config.explain)((&snapshot, &models), service, &head, &body);
    let mut explained =
        explained.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error, hint))?;
    if let Some(first) = explained.steps.first_mut() {
        first.dropped = withheld(&node, service).await;
    }
    Ok(Json(explained))
}

/// The service's workers that the data plane is not even told of.
async fn withheld(node: &Node, service: &str) -> Vec<Dropped> {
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
        let (id, reason) = (known.id.to_base58(), reason.to_owned());
        Some(Dropped { id, reason })
    });
    reasons.collect()
}
