//! Which working connections this node has no more use for.

use std::time::Instant;

use libp2p::PeerId;
use otela_common::ControlSide;

use super::drain::Relaying;
use super::reservations::Reservations;
use super::survey::{Peer, Survey};
use crate::Role;
use crate::table::SessionId;

/// Those whose place a better connection has taken.
pub(super) fn replaced(
    peers: &Survey,
    relaying: &Relaying,
    own_id: PeerId,
    now: Instant,
) -> Vec<SessionId> {
    let spare = closable(peers, relaying).flat_map(|peer| peer.spare_routes(own_id, now));
    spare.collect()
}

/// For a node that no longer dispatches: those that it dialled only for that.
pub(super) fn unused(
    peers: &Survey,
    relaying: &Relaying,
    reservations: &Reservations,
    side: &ControlSide,
) -> Vec<SessionId> {
    let unused = closable(peers, relaying).filter_map(|peer| {
        let route = peer.route().filter(|it| it.dialled && !it.bootstrap)?;
        let is_busy = |(id, count): &(PeerId, u32)| *id == peer.node.id && *count > 0;
        let is_kept = peer.node.record.role == Role::Head
            || reservations.granted().any(|relay| relay == peer.node.id)
            || side.in_flight().iter().any(is_busy);
        (!is_kept).then_some(route.session)
    });
    unused.collect()
}

/// What a circuit carries is hidden from its relay, so only its ends may give it up.
fn closable<'a>(peers: &'a Survey, relaying: &'a Relaying) -> impl Iterator<Item = &'a Peer> {
    let ends = relaying.ends();
    peers.values().filter(move |it| !ends.contains(&it.node.id))
}
