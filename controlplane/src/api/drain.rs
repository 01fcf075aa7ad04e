//! `POST /v1/admin/peers/{id}/drain` and `undrain`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use super::refusal::Refusal;
use super::request::{Parameters, Which};
use super::routing::MAX_ENTRIES;
use super::scope::Scoped;
use super::stored::NO_STORE;
use super::{naming, stored_routing};
use crate::node::Node;
use crate::store::Actor;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Drained {
    /// The whole ID, however the request named the peer.
    pub id: String,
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
            .parameters::<Scoped>()
            .reply::<Drained>(200, "With the requests still open there")
            .refusal(404, "No peer has this whole ID")
            .refusal(409, "Too many drains are stored")
            .refusal(503, NO_STORE),
        Operation::post("/v1/admin/peers/{id}/undrain", undrain)
            .summary("Give a drained worker requests again")
            .admin()
            .parameters::<Scoped>()
            .reply::<Drained>(200, "Done")
            .refusal(503, NO_STORE),
    ]
}

async fn drain(
    State(node): State<Node>,
    (Parameters(scope), actor): (Parameters<Scoped>, Actor),
    Which(id): Which,
) -> Result<Json<Drained>, Refusal> {
    let id = naming::peer(&node, &id).await?;
    let status = node.table().await;
    let is_known = |id: &PeerId| *id == node.id || status.row(*id).is_some();
    // Repeating the call is how a script waits for `in_flight`, even past the peer's exit.
    if !is_known(&id) && !node.local.borrow().drained.contains(&id) {
        let (error, hint) = (format!("unknown peer {id}"), "see /v1/dnt/table");
        return Err(Refusal::new(StatusCode::NOT_FOUND, error, hint));
    }
    if let Some(store) = scope.store(&node)? {
        stored_routing::set_drained(&node, store, &actor, id, true).await?;
    }
    let edited = node.edit(|local| {
        if local.drained.len() >= MAX_ENTRIES {
            local.drained.retain(is_known);
        }
        if local.drained.insert(id) {
            tracing::info!("Draining {id}: it gets no new requests");
        }
        Ok::<_, Refusal>(())
    });
    edited.await?;
    Ok(report(&node, id, true))
}

async fn undrain(
    State(node): State<Node>,
    (Parameters(scope), actor): (Parameters<Scoped>, Actor),
    Which(id): Which,
) -> Result<Json<Drained>, Refusal> {
    let id = naming::peer(&node, &id).await?;
    if let Some(store) = scope.store(&node)? {
        stored_routing::set_drained(&node, store, &actor, id, false).await?;
    }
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
