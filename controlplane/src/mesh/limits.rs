//! Bounds the connections of a node.
//!
//! libp2p's own `connection_limits` keeps an entry for every peer that was ever connected. Each job
//! brings a new peer, so a head would grow for as long as it runs.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::swarm::dummy::ConnectionHandler;
use libp2p::swarm::{ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, ToSwarm};
use libp2p::{Multiaddr, PeerId};

pub(super) const MAX_INBOUND: usize = 16_384;
const MAX_HANDSHAKES: usize = 4096;
const MAX_OF_A_PEER: usize = 32;

#[derive(Default)]
pub(super) struct Limits {
    /// Inbound, and not yet admitted.
    handshakes: HashSet<ConnectionId>,
    inbound: usize,
    by_peer: HashMap<PeerId, usize>,
}

fn check(count: usize, limit: usize, what: &str) -> Result<(), ConnectionDenied> {
    match count < limit {
        true => Ok(()),
        false => Err(ConnectionDenied::new(format!("{limit} {what} are open"))),
    }
}

impl Limits {
    fn admit(&self, peer: PeerId) -> Result<ConnectionHandler, ConnectionDenied> {
        let count = self.by_peer.get(&peer).copied().unwrap_or(0);
        check(count, MAX_OF_A_PEER, "connections with it").map(|()| ConnectionHandler)
    }
}

impl NetworkBehaviour for Limits {
    type ConnectionHandler = ConnectionHandler;
    type ToSwarm = Infallible;

    fn handle_pending_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        check(self.handshakes.len(), MAX_HANDSHAKES, "handshakes")?;
        self.handshakes.insert(id);
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<ConnectionHandler, ConnectionDenied> {
        self.handshakes.remove(&id);
        check(self.inbound, MAX_INBOUND, "inbound connections")?;
        self.admit(peer)
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        peer: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<ConnectionHandler, ConnectionDenied> {
        self.admit(peer)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(it) => {
                self.inbound += usize::from(it.endpoint.is_listener());
                self.by_peer.insert(it.peer_id, it.other_established + 1);
            }
            FromSwarm::ConnectionClosed(it) => {
                self.inbound -= usize::from(it.endpoint.is_listener());
                match it.remaining_established {
                    0 => self.by_peer.remove(&it.peer_id),
                    count => self.by_peer.insert(it.peer_id, count),
                };
            }
            FromSwarm::ListenFailure(it) => drop(self.handshakes.remove(&it.connection_id)),
            _ => {}
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, never: Infallible) {
        match never {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use libp2p::core::ConnectedPoint;
    use libp2p::swarm::behaviour::{ConnectionClosed, ConnectionEstablished};
    use libp2p::swarm::{ListenError, ListenFailure};

    use super::*;

    #[test]
    fn a_peer_gets_its_share_of_connections_and_is_forgotten_with_the_last() {
        let (mut limits, peer_id, addr) = (Limits::default(), PeerId::random(), Multiaddr::empty());
        let endpoint = &ConnectedPoint::Listener {
            local_addr: addr.clone(),
            send_back_addr: addr.clone(),
        };
        for number in 0..=MAX_OF_A_PEER {
            let id = ConnectionId::new_unchecked(number);
            (limits.handle_pending_inbound_connection(id, &addr, &addr)).unwrap();
            let verdict = limits.handle_established_inbound_connection(id, peer_id, &addr, &addr);
            assert_eq!(verdict.is_ok(), number < MAX_OF_A_PEER);
            if verdict.is_ok() {
                limits.on_swarm_event(FromSwarm::ConnectionEstablished(ConnectionEstablished {
                    peer_id,
                    connection_id: id,
                    endpoint,
                    failed_addresses: &[],
                    other_established: number,
                }));
            }
        }
        assert!(limits.admit(PeerId::random()).is_ok());
        for number in (0..MAX_OF_A_PEER).rev() {
            limits.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
                peer_id,
                connection_id: ConnectionId::new_unchecked(number),
                endpoint,
                cause: None,
                remaining_established: number,
            }));
            assert!(limits.admit(peer_id).is_ok());
        }
        assert!(limits.by_peer.is_empty() && limits.handshakes.is_empty() && limits.inbound == 0);
    }

    #[test]
    fn a_failed_handshake_makes_room_for_another() {
        let (mut limits, addr) = (Limits::default(), &Multiaddr::empty());
        let begin = |limits: &mut Limits, number| {
            let id = ConnectionId::new_unchecked(number);
            (limits.handle_pending_inbound_connection(id, addr, addr)).is_ok()
        };
        let begun = (0..2 * MAX_HANDSHAKES).filter(|number| begin(&mut limits, *number));
        assert_eq!(begun.count(), MAX_HANDSHAKES);
        limits.on_swarm_event(FromSwarm::ListenFailure(ListenFailure {
            local_addr: addr,
            send_back_addr: addr,
            error: &ListenError::Aborted,
            connection_id: ConnectionId::new_unchecked(0),
            peer_id: None,
        }));
        assert!(begin(&mut limits, 2 * MAX_HANDSHAKES));
    }
}
