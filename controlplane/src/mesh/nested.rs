//! Lets a circuit run inside another, which libp2p's relay protocols refuse.
//!
//! A cluster's relay accepts no connection from outside, so any node but a head reaches it only
//! through a head, and its workers only through both. This shows every connection as a direct one.

use std::collections::HashSet;
use std::task::{Context, Poll};

use libp2p::core::transport::PortUse;
use libp2p::core::{ConnectedPoint, Endpoint};
use libp2p::multiaddr::Protocol;
use libp2p::swarm::behaviour::{ConnectionClosed, ConnectionEstablished};
use libp2p::swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
    THandlerOutEvent, ToSwarm,
};
use libp2p::{Multiaddr, PeerId, relay};

pub(super) struct Nested<B> {
    pub(super) inner: B,
    /// The connections that it takes to be open.
    shown: HashSet<ConnectionId>,
}

impl<B: NetworkBehaviour> Nested<B> {
    pub(super) fn new(inner: B) -> Self {
        let shown = HashSet::new();
        Self { inner, shown }
    }

    /// Shows a connection as closed, and returns whether that is news. Its circuits go on.
    ///
    /// libp2p starts everything on its oldest connection with a relay, which during a replacement
    /// leads to the process that has left.
    pub(super) fn hide(&mut self, peer_id: PeerId, connection_id: ConnectionId) -> bool {
        let is_shown = self.shown.contains(&connection_id);
        // The relay client reads no more than the two IDs, and that the endpoint is direct.
        self.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
            peer_id,
            connection_id,
            endpoint: &any_endpoint(),
            cause: None,
            remaining_established: 0,
        }));
        is_shown
    }
}

impl Nested<relay::Behaviour> {
    /// Opens no further circuit to the peer over this connection. Its circuits go on.
    ///
    /// libp2p takes any of a peer's reservations, also that of a process which has been replaced.
    /// It forgets one when it is told of its connection afresh.
    pub(super) fn cancel_reservation(&mut self, peer_id: PeerId, connection_id: ConnectionId) {
        if self.shown.contains(&connection_id) {
            self.on_swarm_event(FromSwarm::ConnectionEstablished(ConnectionEstablished {
                peer_id,
                connection_id,
                endpoint: &any_endpoint(),
                failed_addresses: &[],
                other_established: 0,
            }));
        }
    }
}

fn any_endpoint() -> ConnectedPoint {
    ConnectedPoint::Listener {
        local_addr: Multiaddr::empty(),
        send_back_addr: Multiaddr::empty(),
    }
}

/// The address of a circuit through `relay`, on the connection whose far end is `remote`.
pub(super) fn circuit_through(relay: PeerId, remote: &Multiaddr) -> Multiaddr {
    as_direct(remote, relay).with(Protocol::P2pCircuit)
}

/// It ends in the peer's ID, which is how an inbound circuit comes to name its relay.
fn as_direct(addr: &Multiaddr, peer: PeerId) -> Multiaddr {
    let is_first_hop =
        |part: &Protocol<'_>| !matches!(part, Protocol::P2p(_) | Protocol::P2pCircuit);
    let first_hop = addr.iter().take_while(is_first_hop);
    first_hop.chain([Protocol::P2p(peer)]).collect()
}

fn direct_endpoint(endpoint: &ConnectedPoint, peer: PeerId) -> ConnectedPoint {
    let mut endpoint = endpoint.clone();
    let (ConnectedPoint::Dialer { address, .. }
    | ConnectedPoint::Listener {
        local_addr: address,
        ..
    }) = &mut endpoint;
    *address = as_direct(address, peer);
    endpoint
}

impl<B: NetworkBehaviour> NetworkBehaviour for Nested<B> {
    type ConnectionHandler = B::ConnectionHandler;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        // The far end of a circuit has no address of its own.
        let is_circuit = local.iter().any(|part| part == Protocol::P2pCircuit);
        let remote = as_direct(if is_circuit { local } else { remote }, peer);
        let local = as_direct(local, peer);
        self.inner
            .handle_established_inbound_connection(id, peer, &local, &remote)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        remote: &Multiaddr,
        role: Endpoint,
        port_use: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        let remote = as_direct(remote, peer);
        self.inner
            .handle_established_outbound_connection(id, peer, &remote, role, port_use)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(event) => {
                self.shown.insert(event.connection_id);
                let endpoint = &direct_endpoint(event.endpoint, event.peer_id);
                let event = ConnectionEstablished { endpoint, ..event };
                self.inner
                    .on_swarm_event(FromSwarm::ConnectionEstablished(event));
            }
            FromSwarm::ConnectionClosed(event) => {
                if !self.shown.remove(&event.connection_id) {
                    return;
                }
                let endpoint = &direct_endpoint(event.endpoint, event.peer_id);
                let event = ConnectionClosed { endpoint, ..event };
                self.inner
                    .on_swarm_event(FromSwarm::ConnectionClosed(event));
            }
            event => self.inner.on_swarm_event(event),
        }
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        if self.shown.contains(&id) {
            self.inner.on_connection_handler_event(peer, id, event);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<B::ToSwarm, THandlerInEvent<Self>>> {
        self.inner.poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Path;

    #[test]
    fn a_circuit_names_only_its_own_relay_however_that_is_connected() {
        let (outer, relay) = (PeerId::random(), PeerId::random());
        let host = "/ip4/203.0.113.1/tcp/1";
        for remote in [
            host.to_owned(),
            format!("{host}/p2p/{relay}"),
            format!("{host}/p2p/{outer}/p2p-circuit/p2p/{relay}"),
        ] {
            let circuit = circuit_through(relay, &remote.parse().unwrap());
            assert_eq!(
                circuit.to_string(),
                format!("{host}/p2p/{relay}/p2p-circuit")
            );
            assert_eq!(Path::of(&circuit), Path::Relay(relay));
        }
    }
}
