//! Makes the dials that [`Targets`] wants when the [`Dialer`] allows them, and reports how they end.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use libp2p::core::ConnectedPoint;
use libp2p::swarm::ConnectionId;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::{Multiaddr, PeerId, Swarm};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use super::behaviour::Behaviour;
use super::dialer::{Dialer, Key, Lane, Target};
use super::explain;
use super::nested::circuit_through;
use super::survey::{Peer, Survey};
use super::targets::{MAX_ADDRS, Targets};
use crate::net::Path;
use crate::table::Known;
use crate::{Config, Role};

pub(super) struct Dialling {
    targets: Targets,
    dialer: Dialer,
    running: HashMap<ConnectionId, Key>,
    /// The transport of the last dial that worked.
    proven_path: Path,
    /// The operators' probes that wait to hear of failed dials.
    redials: Vec<(PeerId, mpsc::Sender<String>)>,
    source_count: usize,
    needs_relay: bool,
}

/// What the dials that are wanted say about the mesh.
#[derive(Default)]
pub(super) struct Outlook {
    /// Listed peers that some first dial may yet reach.
    pub(super) connecting: HashSet<PeerId>,
    pub(super) has_bootstraps: bool,
    /// Some bootstrap is not connected.
    pub(super) bootstraps_missing: bool,
    /// Some bootstrap has been neither reached nor failed on.
    pub(super) joining: bool,
    pub(super) next_dial: Option<Instant>,
}

impl Dialling {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            targets: Targets::default(),
            dialer: Dialer::new(fastrand::Rng::new()),
            running: HashMap::new(),
            proven_path: Path::Tcp,
            redials: Vec::new(),
            source_count: config.sources().len(),
            needs_relay: config.needs_relay(),
        }
    }

    pub(super) fn set_source(&mut self, source: usize, addrs: Vec<Multiaddr>, own_id: PeerId) {
        self.targets.set_source(source, addrs, own_id);
    }

    /// Starts the dials that are due. While this node `is_recovering`, lost peers are expected back.
    pub(super) fn dial(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        own: &Known,
        peers: &Survey,
        dispatching: bool,
        is_recovering: bool,
        now: Instant,
    ) -> Outlook {
        let targets = self.targets.list(own, peers, dispatching);
        let keys: Vec<_> = targets.iter().map(|target| target.key).collect();
        let (dials, next_dial) = self.dialer.plan(targets, now);
        let mut outlook = Outlook {
            has_bootstraps: self.source_count > 0,
            joining: self.targets.sources_heard() < self.source_count,
            next_dial,
            ..Outlook::default()
        };
        for (target, earlier) in dials {
            let key = target.key;
            let Some(opts) = self.options(target, earlier) else {
                continue;
            };
            let id = opts.connection_id();
            self.running.insert(id, key);
            if let Err(error) = swarm.dial(opts) {
                self.handle_end(id, Some(&explain::dial_failure(&error)), peers, now);
                outlook.next_dial = Some(now);
            }
        }
        for key in keys {
            let hopeful = !self.dialer.has_failed(key);
            if key.lane == Lane::Bootstrap {
                outlook.bootstraps_missing = true;
                outlook.joining |= hopeful && !self.targets.has_failed(key.peer);
            } else if let Some(peer) = key.peer.and_then(|id| peers.get(&id)) {
                let lost = peer.listing.as_ref().is_some_and(|listing| listing.lost);
                let is_expected = !lost || is_recovering;
                if hopeful && is_expected && peer.route().is_none() {
                    outlook.connecting.insert(peer.node.id);
                }
            }
        }
        outlook
    }

    fn options(&self, mut target: Target, earlier: u32) -> Option<DialOpts> {
        // Racing every transport costs several handshakes, so the first try uses the proven one.
        let is_proven = |addr: &_| Path::of(addr) == self.proven_path;
        if earlier == 0 && target.key.lane != Lane::Bootstrap && target.addrs.iter().any(is_proven)
        {
            target.addrs.retain(is_proven);
        }
        // QUIC would win each race to a head that restarts, and it is slow on a lossy path.
        let is_not_quic = |addr: &_| Path::of(addr) != Path::Quic;
        let may_need_quic = self.proven_path == Path::Quic
            || target.key.lane == Lane::Bootstrap
            || self.dialer.is_blocked(target.key);
        if !may_need_quic && target.addrs.iter().any(is_not_quic) {
            target.addrs.retain(is_not_quic);
        }
        Some(match (target.key.peer, target.addrs.first()) {
            (Some(peer), _) => {
                let opts = DialOpts::peer_id(peer).condition(PeerCondition::Always);
                let opts = opts.addresses(target.addrs);
                // Hole punching needs a NAT mapping for the listening port. But a dial from there
                // fails while an earlier connection lingers, or if the peer dials back just then.
                if self.needs_relay && earlier.is_multiple_of(2) {
                    opts.build()
                } else {
                    opts.allocate_new_port().build()
                }
            }
            (None, addr) => addr?.clone().into(),
        })
    }

    /// Returns whether the connection leads to a bootstrap.
    pub(super) fn handle_connected(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        endpoint: &ConnectedPoint,
    ) -> bool {
        let lane = self.running.get(&id).map(|key| key.lane);
        if lane.is_some() && !endpoint.is_relayed() {
            self.proven_path = Path::of(endpoint.get_remote_address());
        }
        lane == Some(Lane::Bootstrap) || self.targets.is_bootstrap(peer)
    }

    /// A dial has succeeded only when the peer has said who it is.
    pub(super) fn handle_end(
        &mut self,
        id: ConnectionId,
        failure: Option<&str>,
        peers: &Survey,
        now: Instant,
    ) {
        let Some(key) = self.running.remove(&id) else {
            return;
        };
        let mut is_news = self.dialer.handle_end(key, failure, now);
        if let Some(cause) = failure.filter(|_| key.lane == Lane::Bootstrap) {
            is_news &= self.targets.handle_failure(key.peer, cause);
        }
        let Some(cause) = failure.filter(|_| is_news) else {
            return;
        };
        let peer = key
            .peer
            .map_or("the local node".into(), |id| id.to_base58());
        let known = key.peer.and_then(|id| peers.get(&id));
        let is_our_relay = |it: &Peer| {
            it.node.record.role == Role::Relay && it.route().is_some_and(|route| route.bootstrap)
        };
        match key.lane {
            _ if known.is_some_and(|known| known.route().is_some()) => {
                debug!("No further connection to {peer}: {cause}");
            }
            Lane::Bootstrap => warn!("Cannot join through {peer}: {cause}. Trying again"),
            Lane::Head if peers.values().any(is_our_relay) => {
                info!("Head {peer} will have to come through our relay: {cause}");
            }
            Lane::Head => warn!("Cannot reach head {peer} directly: {cause}. Trying again"),
            Lane::Other => info!("Cannot reach {peer} directly: {cause}"),
            Lane::Circuit(relay) => info!("Cannot reach {peer} through relay {relay}: {cause}"),
        }
    }

    /// Dials a relayed peer's own addresses, and opens another circuit, on which that peer starts
    /// to punch a hole. Every failure on the way is told to `failures` for as long as it is open.
    pub(super) fn redial(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        peers: &Survey,
        id: PeerId,
        failures: mpsc::Sender<String>,
    ) {
        self.redials.retain(|(_, failures)| !failures.is_closed());
        self.redials.push((id, failures));
        let Some(peer) = peers.get(&id) else {
            return;
        };
        let direct: Vec<Multiaddr> = peer.node.record.multiaddrs().take(MAX_ADDRS).collect();
        let circuit = peer.route().and_then(|route| match route.path {
            Path::Relay(relay) => Some(circuit_through(relay, &peers.get(&relay)?.route()?.remote)),
            _ => None,
        });
        for addrs in [direct, Vec::from_iter(circuit)] {
            let opts = DialOpts::peer_id(id).condition(PeerCondition::Always);
            // The listening port is left to the punch.
            let opts = opts.addresses(addrs).allocate_new_port().build();
            if let Err(error) = swarm.dial(opts) {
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
