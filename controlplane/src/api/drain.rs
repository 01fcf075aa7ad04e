//! `POST /v1/admin/peers/{id}/drain` and `undrain`.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use super::refusal::Refusal;
use super::request;
use super::routing::MAX_ENTRIES;
use crate::node::Node;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Drained {
    id: String,
    drained: bool,
    /// The requests that this node has open there. It does not count those of its own engines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<u32>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::post("/v1/admin/peers/{id}/drain", drain)
            .summary("Give a worker no new requests")
            .admin()
            .reply::<Drained>(200, "With the requests still open there")
            .refusal(404, "No such peer"),
        Operation::post("/v1/admin/peers/{id}/undrain", undrain)
            .summary("Give it requests again")
            .admin()
            .reply::<Drained>(200, "Done"),
    ]
}

async fn drain(
    State(node): State<Node>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Drained>, Refusal> {
    let id = request::peer_id(&id?)?;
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
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Drained>, Refusal> {
    let id = request::peer_id(&id?)?;
    let was_drained = node.edit(|local| Ok::<_, Refusal>(local.drained.remove(&id)));
    if was_drained.await? {
        tracing::info!("No longer draining {id}");
    }
    Ok(report(&node, id, false))
}

fn report(node: &Node, id: PeerId, drained: bool) -> Json<Drained> {
    let mut loads = node.side.in_flight().into_iter();
    let load = loads.find(|(peer, _)| *peer == id);
    Json(Drained {
        id: id.to_base58(),
        drained,
        in_flight: (id != node.id).then(|| load.map_or(0, |(_, count)| count)),
    })
}
