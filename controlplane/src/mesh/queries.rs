//! What the driver does for probes and metrics: query streams, and dials that an operator asks for.

use std::sync::Arc;

use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::{Multiaddr, PeerId, Stream};
use tokio::sync::{mpsc, oneshot};

use super::driver::Driver;
use super::explain;
use super::nested::circuit_through;
use super::targets::MAX_ADDRS;
use crate::net::Path;
use crate::query::Asker;
use crate::table::SessionId;

impl Driver {
    /// `asker` waits for the stream if this node opened it.
    pub(super) fn start_query(
        &mut self,
        id: SessionId,
        stream: Stream,
        asker: Option<oneshot::Sender<Asker>>,
    ) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        if let Some(asker) = asker {
            let _ = asker.send(Asker::new(stream, Arc::clone(&connection.pulse)));
            return;
        }
        let peer = self.peers.get(&connection.peer);
        let attestation = peer.and_then(|it| it.node.record.vouched(it.trust));
        let is_served = (self.config.serves_wallet)(attestation.map(|it| it.wallet()));
        let refusal = (!is_served).then_some("its access control refuses this node's wallet");
        if let Some(answering) = self.responder.serve(connection.peer, refusal, stream) {
            // Counting frees the tasks that have ended.
            connection.open_links();
            connection.link_tasks.spawn(answering);
        }
    }

    /// Dials a relayed peer's own addresses, and opens another circuit, on which that peer starts
    /// to punch a hole. Every failure on the way is told to `failures` for as long as it is open.
    pub(super) fn redial(&mut self, id: PeerId, failures: mpsc::Sender<String>) {
        self.redials.retain(|(_, failures)| !failures.is_closed());
        self.redials.push((id, failures));
        let Some(peer) = self.peers.get(&id) else {
            return;
        };
        let direct: Vec<Multiaddr> = peer.node.record.multiaddrs().take(MAX_ADDRS).collect();
        let circuit = peer.route().and_then(|route| match route.path {
            Path::Relay(relay) => Some(circuit_through(
                relay,
                &self.peers.get(&relay)?.route()?.remote,
            )),
            _ => None,
        });
        for addrs in [direct, Vec::from_iter(circuit)] {
            let opts = DialOpts::peer_id(id).condition(PeerCondition::Always);
            // The listening port is left to the punch.
            let opts = opts.addresses(addrs).allocate_new_port().build();
            if let Err(error) = self.swarm.dial(opts) {
                self.tell_redials(Some(id), &explain::dial_failure(&error));
            }
        }
    }

    pub(super) fn tell_redials(&self, peer: Option<PeerId>, failure: &str) {
        for (_, failures) in self.redials.iter().filter(|(id, _)| Some(*id) == peer) {
            let _ = failures.try_send(failure.to_owned());
        }
    }
}
