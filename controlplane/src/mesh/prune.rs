//! Closes connections that never spoke, duplicates, and those dialled for dispatching that is over.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use libp2p::{PeerId, relay};

use super::driver::Driver;
use super::survey::Peer;
use crate::Role;
use crate::table::SessionId;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// How many of the circuits that this node relays end at each peer.
#[derive(Debug, Default)]
pub(super) struct Relayed(HashMap<PeerId, usize>);

impl Relayed {
    pub(super) fn handle_event(&mut self, event: &relay::Event) {
        match *event {
            relay::Event::CircuitReqAccepted {
                src_peer_id,
                dst_peer_id,
            } => {
                for peer in [src_peer_id, dst_peer_id] {
                    *self.0.entry(peer).or_default() += 1;
                }
            }
            relay::Event::CircuitClosed {
                src_peer_id,
                dst_peer_id,
                ..
            } => {
                for peer in [src_peer_id, dst_peer_id] {
                    match self.0.entry(peer) {
                        Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                        entry => drop(entry.and_modify(|count| *count -= 1)),
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn forget(&mut self, peer: &PeerId) {
        self.0.remove(peer);
    }
}

impl Driver {
    pub(super) fn prune(&mut self, dispatching: bool, now: Instant) {
        let connections = self.connections.iter();
        let mute =
            connections.filter(|it| !it.greeted && now >= it.route.opened + GREETING_TIMEOUT);
        for id in mute.map(|it| it.route.session).collect::<Vec<_>>() {
            self.close(id, Some("it connected but never said who it is"), now);
        }

        let own_id = *self.swarm.local_peer_id();
        let mut needless = Vec::new();
        // What a circuit carries is hidden from its relay, so only its ends may give it up.
        let peers = self.peers.values();
        for peer in peers.filter(|peer| !self.relayed.0.contains_key(&peer.node.id)) {
            needless.extend(peer.spare_routes(own_id, now));
            if !dispatching {
                needless.extend(self.dialled_to_dispatch(peer));
            }
        }
        for id in needless {
            if !self.connections.carries_links(id) {
                self.close(id, None, now);
            }
        }
    }

    fn dialled_to_dispatch(&self, peer: &Peer) -> Option<SessionId> {
        let route = peer.route().filter(|it| it.dialled && !it.bootstrap)?;
        let is_ours = |relay| relay == peer.node.id;
        let is_busy = |(id, count): &(PeerId, u32)| *id == peer.node.id && *count > 0;
        let is_kept = peer.node.record.role == Role::Head
            || self.reservations.granted().any(is_ours)
            || self.side.in_flight().iter().any(is_busy);
        (!is_kept).then_some(route.session)
    }
}
