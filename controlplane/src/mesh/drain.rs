//! What happens when a node that relays leaves: no stream through it is cut.
//!
//! 1. It takes no new reservation or circuit, and its leave tells both ends of each circuit.
//! 2. Those circuits are now *ending*. Their ends look for another way, and go on using them
//!    until they have one, or for [`GRACE`].
//! 3. The links in them are retired, and close with their last streams.
//! 4. The end that dialled closes the empty circuit. The relay stops after the last.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use libp2p::relay;

use super::connections::Route;
use super::driver::Driver;
use crate::Role;
use crate::net::Path;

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

impl Driver {
    /// A relay also gives up its ports, so that its replacement can start while it drains.
    pub(super) fn stop_relaying(&mut self) {
        if let Some(server) = self.swarm.behaviour_mut().relay_server.as_mut() {
            server.inner.set_status(Some(relay::Status::Disable));
        }
        if self.base_record.role == Role::Relay {
            // QUIC's connections would close with their port.
            let uses_quic = self
                .connections
                .iter()
                .any(|it| it.route.path == Path::Quic);
            for (path, listener) in std::mem::take(&mut self.listeners) {
                if path != Path::Quic || !uses_quic {
                    self.swarm.remove_listener(listener);
                }
            }
        }
    }

    /// Whether it still carries a circuit whose ends will both move by themselves. An older worker
    /// finds this node's replacement only once this one is gone.
    pub(super) fn has_awaited_circuits(&self) -> bool {
        let moves = |id| (self.peers.get(id)).is_some_and(|it| it.node.record.closes_circuits);
        self.relayed.ends().any(|[a, b]| moves(a) && moves(b))
    }

    /// Marks the circuits that are ending, and starts nothing new through a node that has left.
    pub(super) fn note_departures(&mut self, now: Instant) {
        let mut staying = HashSet::new();
        // A circuit is younger than the connection that it runs in. That tells a relay that has
        // left from its replacement, which has the same peer ID.
        for connection in self.connections.iter_mut() {
            let route = &mut connection.route;
            if matches!(route.path, Path::Relay(relay) if !staying.contains(&relay)) {
                route.ending_since.get_or_insert(now);
            }
            let said = self.replica.firsthand(route.session);
            if said.as_ref().is_some_and(|it| !it.record.relaying) {
                continue;
            }
            if route.ending_since.is_none() && !said.is_some_and(|it| it.left) {
                staying.insert(connection.peer);
            } else if (self.swarm.behaviour_mut().relay_client).hide(connection.peer, connection.id)
            {
                self.reservations.give_up(connection.peer);
            }
        }
    }

    /// Retires the links in ending circuits, and closes the circuits that have none left.
    pub(super) fn leave_ending_circuits(&mut self, now: Instant) {
        let (mut retired, mut empty) = (Vec::new(), Vec::new());
        for peer in self.peers.values() {
            let has_moved = peer.route().is_some_and(|it| it.ending_since.is_none());
            for (route, _) in &peer.routes {
                let ending = route
                    .ending_since
                    .filter(|_| has_moved || route.is_spent(now));
                let connection = ending.zip(self.connections.get_mut(route.session));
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
            self.side.retire_mesh_links(&retired.into());
        }
        for id in empty {
            if !self.connections.carries_links(id) {
                self.close(id, Some("its relay has stopped"), now);
            }
        }
    }
}
