//! `POST /v1/admin/peers/{id}/drain` and `undrain`.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use libp2p::PeerId;
use serde_json::{Value, json};

use super::authority::Admin;
use super::operation::Operation;
use super::refusal::{self, Refusal};
use super::routing::MAX_ENTRIES;
use super::schema::*;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    let report = object([("id", text()), ("drained", flag()), ("in_flight?", count())]);
    let report = named("Drained", report);
    vec![
        Operation::post("/v1/admin/peers/{id}/drain", drain)
            .summary("Give a worker no new requests")
            .parameter("path", "id", peer_id())
            .admin()
            .reply(200, "With the requests still open there", report.clone())
            .refusal(404, "No such peer"),
        Operation::post("/v1/admin/peers/{id}/undrain", undrain)
            .summary("Give it requests again")
            .parameter("path", "id", peer_id())
            .admin()
            .reply(200, "Done", report),
    ]
}

async fn drain(
    State(node): State<Node>,
    _: Admin,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Refusal> {
    let id = refusal::peer_id(&id?)?;
    let status = node.table().await;
    let is_known = |id: &PeerId| *id == node.id || status.row(*id).is_some();
    let edited = node.edit(|local| {
        // Repeating the call is how a script waits for `in_flight`, even past the peer's exit.
        if !is_known(&id) && !local.drained.contains(&id) {
            let (error, hint) = (format!("unknown peer {id}"), "see /v1/dnt/table");
            return Err(Refusal::new(StatusCode::NOT_FOUND, error, hint));
        }
        if local.drained.len() >= MAX_ENTRIES {
            local.drained.retain(is_known);
        }
        if local.drained.insert(id) {
            tracing::info!("Draining {id}: it gets no new requests");
        }
        Ok(())
    });
    edited.await?;
    Ok(report(&node, id, true))
}

async fn undrain(
    State(node): State<Node>,
    _: Admin,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Refusal> {
    let id = refusal::peer_id(&id?)?;
    let was_drained = node.edit(|local| Ok::<_, Refusal>(local.drained.remove(&id)));
    if was_drained.await? {
        tracing::info!("No longer draining {id}");
    }
    Ok(report(&node, id, false))
}

fn report(node: &Node, id: PeerId, drained: bool) -> Json<Value> {
    let mut report = json!({"id": id.to_base58(), "drained": drained});
    // Of its own engines' requests a node counts only those that it routed, which would mislead.
    if id != node.id {
        let mut loads = node.side.in_flight().into_iter();
        let load = loads.find(|(peer, _)| *peer == id);
        report["in_flight"] = json!(load.map_or(0, |(_, count)| count));
    }
    Json(report)
}
