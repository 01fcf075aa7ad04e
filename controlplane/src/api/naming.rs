//! The peer that an operator means by a whole ID, a name, or the beginning or the end of an ID.

use std::time::Instant;

use libp2p::PeerId;
use otela_common::{PeerNames, is_whole_peer_id};

use super::refusal::Refusal;
use super::request;
use crate::node::Node;

/// Finds the peers that one request names.
pub(super) struct Naming<'a> {
    node: &'a Node,
    /// A stored drain or weight may be of a worker that this node has never seen.
    in_routing: Option<PeerNames>,
}

impl<'a> Naming<'a> {
    pub(super) fn new(node: &'a Node) -> Self {
        let in_routing = None;
        Self { node, in_routing }
    }

    pub(super) async fn peer(&mut self, text: &str) -> Result<PeerId, Refusal> {
        let (node, text) = (self.node, text.trim());
        if is_whole_peer_id(text.as_bytes()) {
            return request::peer_id(text);
        }
        if self.in_routing.is_none() {
            // Only the whole table shows that a name is unique.
            node.table().await;
        }
        let in_routing = self.in_routing.get_or_insert_with(|| {
            let local = node.local.borrow();
            let ids = local.drained.iter().chain(local.weights.keys());
            let names = PeerNames::default().updated(ids.map(|id| (*id, None)), Instant::now());
            names.unwrap_or_default()
        });
        let snapshot = node.side.snapshot();
        let found = snapshot.names.find_beside(in_routing, text).map(|it| it.id);
        found.map_err(|why| Refusal::invalid(why.error(text), why.hint()))
    }
}

pub(super) async fn peer(node: &Node, text: &str) -> Result<PeerId, Refusal> {
    Naming::new(node).peer(text).await
}
