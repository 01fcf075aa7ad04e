//! What happens when a node that relays leaves: no stream through it is cut.
//!
//! 1. It takes no new reservation or circuit, and its leave tells both ends of each circuit.
//! 2. Those circuits are now *ending*. Their ends look for another way, and go on using them
//!    until they have one, or for [`GRACE`].
//! 3. The links in them are retired, and close with their last streams.
//! 4. The end that dialled closes the empty circuit. The relay stops after the last.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use libp2p::{PeerId, Swarm, relay};
use otela_common::ControlSide;

use super::behaviour::Behaviour;
use super::connections::{Connections, Route};
use super::listen::Listeners;
use super::reservations::Reservations;
use super::survey::Survey;
use crate::Role;
use crate::net::Path;
use crate::table::{Replica, SessionId};

/// Time for a relay's replacement to start, and for its workers to find it.
const GRACE: Duration = Duration::from_secs(5);
/// By then a link that was being opened in a circuit has come up.
const LAST_LINKS: Duration = Duration::from_secs(1);

impl Route {
    /// Whether new requests must not take it, even if it is the only one.
    pub(super) fn is_spent(&self, now: Instant) -> bool {
        self.ending_since.is_some_and(|since| now >= since + GRACE)
    }
}

/// What this node does for others as their relay.
pub(super) struct Relaying {
    /// Counted by the peer that dialled and the one that it reached.
    circuits: HashMap<[PeerId; 2], usize>,
    /// The mesh's ports.
    listeners: Listeners,
}

impl Relaying {
    pub(super) fn new(listeners: Listeners) -> Self {
        let circuits = HashMap::new();
        Self {
            circuits,
            listeners,
        }
    }

    pub(super) fn handle_event(&mut self, event: &relay::Event) {
        match *event {
            relay::Event::CircuitReqAccepted {
                src_peer_id,
                dst_peer_id,
            } => *self.circuits.entry([src_peer_id, dst_peer_id]).or_default() += 1,
            relay::Event::CircuitClosed {
                src_peer_id,
                dst_peer_id,
                ..
            } => match self.circuits.entry([src_peer_id, dst_peer_id]) {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                entry => drop(entry.and_modify(|count| *count -= 1)),
            },
            _ => {}
        }
    }

    pub(super) fn forget(&mut self, peer: &PeerId) {
        self.circuits.retain(|ends, _| !ends.contains(peer));
    }

    /// The peers at either end of a circuit.
    pub(super) fn ends(&self) -> HashSet<&PeerId> {
        self.circuits.keys().flatten().collect()
    }

    /// A relay also gives up its ports, so that its replacement can start while it drains.
    pub(super) fn stop(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        role: Role,
        connections: &Connections,
    ) {
        if let Some(server) = swarm.behaviour_mut().relay_server.as_mut() {
            server.inner.set_status(Some(relay::Status::Disable));
        }
        if role == Role::Relay {
            // QUIC's connections would close with their port.
            let uses_quic = connections.iter().any(|it| it.route.path == Path::Quic);
            for (path, listener) in std::mem::take(&mut self.listeners) {
                if path != Path::Quic || !uses_quic {
                    swarm.remove_listener(listener);
                }
            }
        }
    }

    /// Whether it still carries a circuit whose ends will both move by themselves. An older worker
    /// finds this node's replacement only once this one is gone.
    pub(super) fn has_awaited_circuits(&self, peers: &Survey) -> bool {
        let moves = |id| {
            peers
                .get(id)
                .is_some_and(|it| it.node.record.closes_circuits)
        };
        self.circuits.keys().any(|[a, b]| moves(a) && moves(b))
    }
}

/// Marks the circuits that are ending, and starts nothing new through or to a node that has left.
pub(super) fn note_departures(
    connections: &mut Connections,
    table: &Replica,
    behaviour: &mut Behaviour,
    reservations: &mut Reservations,
    now: Instant,
) {
    let mut staying = HashSet::new();
    // A circuit is younger than the connection that it runs in. That tells a relay that has
    // left from its replacement, which has the same peer ID.
    for connection in connections.iter_mut() {
        let route = &mut connection.route;
        if matches!(route.path, Path::Relay(relay) if !staying.contains(&relay)) {
            route.ending_since.get_or_insert(now);
        }
        let said = table.firsthand(route.session);
        let has_left = said.as_ref().is_some_and(|it| it.left);
        if let Some(server) = behaviour.relay_server.as_mut().filter(|_| has_left) {
            server.cancel_reservation(connection.peer, connection.id);
        }
        if said.is_some_and(|it| !it.record.relaying) {
            continue;
        }
        if route.ending_since.is_none() && !has_left {
            staying.insert(connection.peer);
        } else if behaviour.relay_client.hide(connection.peer, connection.id) {
            reservations.give_up(connection.peer);
        }
    }
}

/// Retires the links in ending circuits, and returns the circuits that have none left.
pub(super) fn leave_ending_circuits(
    connections: &mut Connections,
    peers: &Survey,
    side: &ControlSide,
    now: Instant,
) -> Vec<SessionId> {
    let (mut retired, mut empty) = (Vec::new(), Vec::new());
    for peer in peers.values() {
        let has_moved = peer.route().is_some_and(|it| it.ending_since.is_none());
        for (route, _) in &peer.routes {
            let ending = route
                .ending_since
                .filter(|_| has_moved || route.is_spent(now));
            let connection = ending.zip(connections.get_mut(route.session));
            let Some((since, connection)) = connection else {
                continue;
            };
            // Links that are dialled from then on take the new way.
            let last_used = match has_moved {
                true => *connection.replaced_at.get_or_insert(now),
                false => now,
            };
            if connection.open_links() > 0 {
                retired.push((peer.node.id, last_used));
            } else if route.dialled && now >= last_used.min(since + GRACE) + LAST_LINKS {
                empty.push(route.session);
            }
        }
    }
    if !retired.is_empty() {
        side.retire_mesh_links(&retired.into());
    }
    empty
}

#[cfg(test)]
mod tests {
    use super::super::survey::survey;
    use super::*;
    use crate::table::{Known, Listing, Record};

    #[test]
    fn a_circuit_is_awaited_while_it_is_open_if_both_its_ends_will_move() {
        for ends_move in [[true, true], [true, false], [false, true]] {
            let ends = ends_move.map(|closes_circuits| Listing {
                node: Known {
                    id: PeerId::random(),
                    incarnation: 1,
                    left: false,
                    record: Record {
                        closes_circuits,
                        ..Record::default()
                    }
                    .into(),
                },
                expires: Instant::now(),
                lost: false,
            });
            let [src_peer_id, dst_peer_id] = ends.each_ref().map(|it| it.node.id);
            let peers = survey(ends.into_iter(), [].into_iter());
            let mut relaying = Relaying::new(Listeners::new());
            relaying.handle_event(&relay::Event::CircuitReqAccepted {
                src_peer_id,
                dst_peer_id,
            });
            assert_eq!(
                relaying.has_awaited_circuits(&peers),
                ends_move == [true; 2]
            );
            relaying.handle_event(&relay::Event::CircuitClosed {
                src_peer_id,
                dst_peer_id,
                error: None,
            });
            assert!(!relaying.has_awaited_circuits(&peers));
        }
    }
}
