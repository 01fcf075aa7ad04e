//! The peer that an operator means by a whole ID, a name, or the beginning or the end of an ID.

use std::time::Instant;

use libp2p::PeerId;
use otela_common::{PeerNames, Unresolved, is_whole_peer_id};

use super::refusal::Refusal;
use super::request;
use crate::node::Node;

pub(super) async fn peer(node: &Node, text: &str) -> Result<PeerId, Refusal> {
    let text = text.trim();
    if is_whole_peer_id(text.as_bytes()) {
        return request::peer_id(text);
    }
    // Only the whole table shows that a name is unique.
    if !node.status().has_table {
        node.table().await;
    }
    let found = match node.side.snapshot().names.find(text) {
        Err(Unresolved::Unknown) => in_routing(node).find(text).map(|it| it.id),
        found => found.map(|it| it.id),
    };
    found.map_err(|why| Refusal::invalid(why.error(text), why.hint()))
}

/// A stored drain or weight may be of a worker that this node has never seen.
fn in_routing(node: &Node) -> PeerNames {
    let local = node.local.borrow();
    let ids = local.drained.iter().chain(local.weights.keys());
    let names = PeerNames::default().updated(ids.map(|id| (*id, None)), Instant::now());
    names.unwrap_or_default()
}
