//! Brings everything that follows from the state up to date: record, dials, view and status.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use libp2p::PeerId;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use otela_common::{Expected, Reach, View};

use super::dialer::{Lane, Target};
use super::driver::Driver;
use super::readiness::Progress;
use super::survey::{Peer, survey};
use super::{explain, view};
use crate::Role;
use crate::local::Local;
use crate::net::{Host, Path};
use crate::node::{Row, Status};
use crate::table::{LEASE, MAX_ANNEX_BYTES, MAX_ANNEX_GROUPS};

const SHORTEST_GAP: Duration = Duration::from_millis(5);
const LONGEST_GAP: Duration = Duration::from_millis(200);

/// What the dials that are wanted say about the mesh.
#[derive(Default)]
struct Outlook {
    /// Listed peers that some first dial may yet reach.
    connecting: HashSet<PeerId>,
    /// Some bootstrap is not connected.
    bootstraps_missing: bool,
    /// Some bootstrap has been neither reached nor failed on.
    bootstraps_pending: bool,
}

impl Driver {
    pub(super) fn refresh(&mut self, now: Instant) {
        let local = self.local.borrow_and_update().clone();
        let dispatching = self.always_dispatches() || now < self.dispatching_until;
        let following = dispatching || self.base_record.is_hub() || now < self.polled_until;
        self.replica.follow(following);
        if local.leaving && !self.replica.own().left {
            self.stop_relaying();
        }
        self.note_departures(now);
        self.describe_self(&local, now);
        // Whatever has changed so far is covered below.
        self.replica.take_changed();

        self.survey_admitted(now);
        let outlook = self.dial(dispatching, now);
        if self.config.needs_relay() && !local.leaving {
            self.reserve(now);
        }

        let caught_up = self.replica.is_caught_up();
        let sources_pending = self.targets.sources_heard() < self.source_count;
        let joining = sources_pending || outlook.bootstraps_pending;
        let has_table = following && (caught_up || !joining && !self.replica.has_source());
        let awaits_annex = self.replica.awaits_annex(now);
        let progress = Progress {
            is_head: self.base_record.role == Role::Head,
            needs_table: self.always_dispatches() || self.base_record.is_hub(),
            has_bootstraps: self.source_count > 0,
            has_peer: self.peers.values().any(|peer| peer.route().is_some()),
            caught_up,
            connecting: !outlook.connecting.is_empty() || awaits_annex,
        };
        self.readiness.update(progress, now);

        // The view goes first: whatever the API shows as connected is already routable.
        let mut connecting = outlook
            .connecting
            .iter()
            .filter_map(|id| self.peers.get(id));
        let lacks_groups = awaits_annex || connecting.any(|peer| peer.node.record.annex.is_some());
        let complete = dispatching && has_table && !lacks_groups;
        let view = self.view(&local, &outlook, complete, now);
        self.side.publish(view);
        let routes = self.peers.values().filter_map(Peer::route);
        self.status.send_replace(Arc::new(Status {
            revision: local.revision,
            own: self.replica.own(),
            rows: self
                .peers
                .values()
                .map(|peer| self.row(peer, now))
                .collect(),
            has_table,
            ready: self.readiness.is_ready() && !local.leaving,
            joining,
            bootstrap_connected: routes.into_iter().any(|route| route.bootstrap),
            bootstraps_missing: outlook.bootstraps_missing,
            said_goodbye: self.replica.has_said_goodbye(),
            has_circuits: self.has_awaited_circuits(),
        }));

        while let Some(name) = self.names.poll_lookup() {
            self.lookups.spawn(async move {
                let ips = Host::Name(name.clone()).lookup().await;
                (name, ips.unwrap_or_default())
            });
        }
        self.earliest_refresh = now + (now.elapsed() * 10).clamp(SHORTEST_GAP, LONGEST_GAP);
        self.leave_ending_circuits(now);
        self.prune(dispatching, now);
    }

    fn survey_admitted(&mut self, now: Instant) {
        let routes = self.connections.iter().filter_map(|connection| {
            let route = &connection.route;
            Some((route.clone(), self.replica.firsthand(route.session)?))
        });
        let standings = &mut self.standings;
        // A hub that asks less than we do passes on the records of nodes that we would refuse.
        let routes = Vec::from_iter(routes.filter(|(_, said)| standings.of(said).admitted));
        let listings = self.replica.listings(now);
        let listings = listings.filter(|listing| standings.of(&listing.node).admitted);
        self.peers = survey(listings, routes.into_iter());
        for peer in self.peers.values_mut() {
            peer.trust = standings.of(&peer.node).trust;
        }
        standings.sweep();
    }

    fn describe_self(&mut self, local: &Local, now: Instant) {
        let mut record = local.describe(self.base_record.clone());
        record.relays = self.reservations.granted().map(PeerId::to_base58).collect();
        if local.leaving {
            self.replica.leave(now);
        } else if let Err(error) = self.replica.set_record(record, now) {
            self.complain(format!("Not published: {error}"), now);
        } else if let count @ 1.. = self.replica.left_out() {
            let text = format!(
                "{count} of this node's models are not offered, adapters first: a node publishes \
                 at most {MAX_ANNEX_GROUPS} names, in {} KiB; spread them over more workers",
                MAX_ANNEX_BYTES / 1024
            );
            self.complain(text, now);
        } else if self.replica.take_annex_refused() {
            let text = "The workers' long model lists exceed what this node holds, so some workers \
                        are offered only with the models that fit in their records";
            self.complain(text.to_owned(), now);
        }
    }

    fn dial(&mut self, dispatching: bool, now: Instant) -> Outlook {
        let targets = self
            .targets
            .list(&self.replica.own(), &self.peers, dispatching);
        let keys: Vec<_> = targets.iter().map(|target| target.key).collect();
        let (dials, next) = self.dialer.plan(targets, now);
        if let Some(next) = next {
            self.next_refresh = self.next_refresh.min(next.max(self.earliest_refresh));
        }
        for (target, earlier) in dials {
            self.start_dial(target, earlier, now);
        }

        let mut outlook = Outlook::default();
        for key in keys {
            let hopeful = !self.dialer.has_failed(key);
            if key.lane == Lane::Bootstrap {
                outlook.bootstraps_missing = true;
                outlook.bootstraps_pending |= hopeful && !self.targets.has_failed(key.peer);
            } else if let Some(peer) = key.peer.and_then(|id| self.peers.get(&id)) {
                let lost = peer.listing.as_ref().is_some_and(|listing| listing.lost);
                let is_expected = !lost || now < self.recovering_until;
                if hopeful && is_expected && peer.route().is_none() {
                    outlook.connecting.insert(peer.node.id);
                }
            }
        }
        outlook
    }

    fn start_dial(&mut self, mut target: Target, earlier: u32, now: Instant) {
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
        let opts = match (target.key.peer, target.addrs.first()) {
            (Some(peer), _) => {
                let opts = DialOpts::peer_id(peer).condition(PeerCondition::Always);
                let opts = opts.addresses(target.addrs);
                // Hole punching needs a NAT mapping for the listening port. But a dial from there
                // fails while an earlier connection lingers, or if the peer dials back just then.
                if self.config.needs_relay() && earlier.is_multiple_of(2) {
                    opts.build()
                } else {
                    opts.allocate_new_port().build()
                }
            }
            (None, Some(addr)) => addr.clone().into(),
            (None, None) => return,
        };
        let id = opts.connection_id();
        self.dials.insert(id, target.key);
        if let Err(error) = self.swarm.dial(opts) {
            self.end_dial(id, Some(&explain::dial_failure(&error)), now);
        }
    }

    fn reserve(&mut self, now: Instant) {
        if let Some((relay, addr)) =
            self.reservations
                .choose(self.base_record.role, &self.peers, now)
            && let Ok(listener) = self.swarm.listen_on(addr)
        {
            self.reservations.handle_asked(relay, listener);
        }
    }

    fn view(&mut self, local: &Local, outlook: &Outlook, complete: bool, now: Instant) -> View {
        let mut own = self.replica.own();
        let trust = self.standings.of(&own).trust;
        // Our own engines are used at once, whether or not the mesh has been told.
        own.record = Arc::new(local.describe(self.base_record.clone()));
        let mut peers = vec![view::peer_view(
            &own,
            Reach::Connected,
            Vec::new(),
            trust,
            None,
            local,
        )];
        for peer in self.peers.values() {
            let (node, trust) = (&peer.node, peer.trust);
            if let Some(route) = peer.route() {
                let direct = view::http_addrs(&node.record, route, &mut self.names, now);
                let mut seen =
                    view::peer_view(node, Reach::Connected, direct, trust, route.clock, local);
                if route.is_spent(now) {
                    seen.offers.clear();
                }
                peers.push(seen);
            } else if outlook.connecting.contains(&node.id) {
                peers.push(view::peer_view(
                    node,
                    Reach::Connecting,
                    Vec::new(),
                    trust,
                    None,
                    local,
                ));
            }
        }
        if local.routing.policy == "max-flow" {
            let others = self.peers.values();
            let connected = others.filter_map(|peer| Some((&peer.node, Some(peer.route()?.path))));
            let nodes: Vec<_> = connected.chain([(&own, None)]).collect();
            view::follow(&crate::flow::plan(&nodes, local), &mut peers);
        }
        let unavailable = self.peers.values().filter(|peer| {
            let is_worker = !peer.node.left && !peer.node.record.services.is_empty();
            is_worker
                && (peer.route().is_none_or(|it| it.is_spent(now))
                    || !local.gives_work_to(&peer.node))
        });
        let away = unavailable.clone().flat_map(|it| &it.node.record.services);
        let away = away.flat_map(|it| it.groups.iter().map(|group| (&*it.name, &**group)));
        View {
            peers,
            unavailable: unavailable.map(|peer| peer.node.id).collect(),
            local: local.engines.iter().filter_map(|it| it.serving()).collect(),
            routing: local.routing.clone(),
            expected: Expected::new(!self.readiness.is_ready(), away),
            draining: local.leaving,
            catching_up: !complete,
            closed: self.config.security.is_closed(),
        }
    }

    fn row(&self, peer: &Peer, now: Instant) -> Row {
        let hearsay = peer.listing.as_ref().filter(|_| peer.route().is_none());
        // A head dials every node, so it has no need to take the table's word for one.
        let believed = |lost: bool| !lost && self.base_record.role != Role::Head;
        let silent_for =
            hearsay.map(|listing| (now + LEASE).saturating_duration_since(listing.expires));
        Row {
            node: peer.node.clone(),
            connection: peer.route().map(|route| (route.path, route.remote.clone())),
            alive: !peer.node.left && hearsay.is_none_or(|listing| believed(listing.lost)),
            last_seen: SystemTime::now() - silent_for.unwrap_or_default(),
            trust: peer.trust,
        }
    }
}
