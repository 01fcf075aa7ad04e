//! Tells the data plane whom it may route to, and then the API what this node sees.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use otela_common::{ControlSide, Expected, Handover, PeerNames, Reach, Ticket, View};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::connections::Route;
use super::dialling::Outlook;
use super::names::Names;
use super::readiness::{Progress, Readiness};
use super::survey::{Peer, Survey};
use super::view;
use crate::local::Local;
use crate::net::Host;
use crate::node::{Row, Status};
use crate::table::{Known, LEASE, Replica};
use crate::{Config, Role};

pub(super) struct Publisher {
    config: Arc<Config>,
    side: ControlSide,
    status: watch::Sender<Arc<Status>>,
    readiness: Readiness,
    names: Names,
    peer_names: Arc<PeerNames>,
    lookups: JoinSet<(String, Vec<IpAddr>)>,
}

/// What one refresh has found.
pub(super) struct Findings<'a> {
    pub(super) local: &'a Local,
    /// With the engines that it has now, whether or not the mesh has been told.
    pub(super) own: Known,
    pub(super) own_trust: u8,
    pub(super) table: &'a Replica,
    pub(super) peers: &'a Survey,
    pub(super) outlook: &'a Outlook,
    pub(super) dispatching: bool,
    pub(super) following: bool,
    pub(super) has_circuits: bool,
}

impl Publisher {
    pub(super) fn new(
        config: Arc<Config>,
        side: ControlSide,
        status: watch::Sender<Arc<Status>>,
        now: Instant,
    ) -> Self {
        Self {
            config,
            side,
            status,
            readiness: Readiness::new(now),
            names: Names::default(),
            peer_names: Arc::default(),
            lookups: JoinSet::new(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.readiness.is_ready()
    }

    pub(super) fn publish(&mut self, found: &Findings<'_>, now: Instant) {
        let Findings {
            local,
            table,
            peers,
            outlook,
            ..
        } = *found;
        let (role, caught_up) = (found.own.record.role, table.is_caught_up());
        let has_table = found.following && (caught_up || !outlook.joining && !table.has_source());
        let awaits_annex = table.awaits_annex(now);
        let mut routes = peers.values().filter_map(Peer::route);
        let progress = Progress {
            is_head: role == Role::Head,
            needs_table: self.config.always_dispatches() || found.own.record.is_hub(),
            has_bootstraps: outlook.has_bootstraps,
            has_peer: routes.clone().next().is_some(),
            caught_up,
            connecting: !outlook.connecting.is_empty() || awaits_annex,
        };
        self.readiness.update(progress, now);

        // The view goes first: whatever the API shows as connected is already routable.
        let mut connecting = outlook.connecting.iter().filter_map(|id| peers.get(id));
        let lacks_groups = awaits_annex || connecting.any(|peer| peer.node.record.annex.is_some());
        let view = self.view(found, has_table, lacks_groups, now);
        self.side.publish(view);
        self.status.send_replace(Arc::new(Status {
            revision: local.revision,
            own: table.own(),
            rows: peers.values().map(|peer| row(peer, role, now)).collect(),
            has_table,
            ready: self.is_ready() && !local.leaving,
            joining: outlook.joining,
            bootstrap_connected: routes.any(|route| route.bootstrap),
            bootstraps_missing: outlook.bootstraps_missing,
            said_goodbye: table.has_said_goodbye(),
            has_circuits: found.has_circuits,
        }));

        while let Some(name) = self.names.poll_lookup() {
            self.lookups.spawn(async move {
                let ips = Host::Name(name.clone()).lookup().await;
                (name, ips.unwrap_or_default())
            });
        }
    }

    /// Waits for the addresses of a peer's name. `None` if none is being looked up.
    pub(super) async fn next_lookup(&mut self) -> Option<()> {
        let (name, ips) = self.lookups.join_next().await?.ok()?;
        self.names.handle_lookup(name, ips, Instant::now());
        Some(())
    }

    /// The addresses are ours to choose: the asker only names a ticket.
    pub(super) fn dial_back(&mut self, asker: &Known, route: &Route, ticket: Ticket, now: Instant) {
        let addrs = view::http_addrs(&asker.record, route, &mut self.names, now);
        if !addrs.is_empty() {
            (self.side).hand_over(Handover::DialBack(asker.id, ticket, addrs));
        }
    }

    fn view(
        &mut self,
        found: &Findings<'_>,
        has_table: bool,
        lacks_groups: bool,
        now: Instant,
    ) -> View {
        let (local, own) = (found.local, &found.own);
        let without_route =
            |node, reach, trust| view::peer_view(node, reach, Vec::new(), trust, None, local);
        let mut peers = vec![without_route(own, Reach::Connected, found.own_trust)];
        for peer in found.peers.values() {
            let (node, trust) = (&peer.node, peer.trust);
            if let Some(route) = peer.route() {
                let direct = view::http_addrs(&node.record, route, &mut self.names, now);
                let mut seen =
                    view::peer_view(node, Reach::Connected, direct, trust, route.clock, local);
                if route.is_spent(now) {
                    seen.offers.clear();
                }
                peers.push(seen);
            } else if found.outlook.connecting.contains(&node.id) {
                peers.push(without_route(node, Reach::Connecting, trust));
            }
        }
        if local.routing.policy == "max-flow" {
            let others = found.peers.values();
            let connected = others.filter_map(|peer| Some((&peer.node, Some(peer.route()?.path))));
            let nodes: Vec<_> = connected.chain([(own, None)]).collect();
            view::follow(&crate::flow::plan(&nodes, local), &mut peers);
        }
        let unavailable = found.peers.values().filter(|peer| {
            let is_worker = !peer.node.left && !peer.node.record.services.is_empty();
            is_worker
                && (peer.route().is_none_or(|it| it.is_spent(now))
                    || !local.gives_work_to(&peer.node))
        });
        let away = unavailable.clone().flat_map(|it| &it.node.record.services);
        let away = away.flat_map(|it| it.groups.iter().map(|group| (&*it.name, &**group)));
        let nodes = found.peers.values().map(|peer| &peer.node).chain([own]);
        let named = nodes.clone().filter(|node| !node.left);
        let named = named.map(|node| (node.id, node.record.profile.name()));
        if let Some(names) = self.peer_names.updated(named, now) {
            self.peer_names = Arc::new(names);
        }
        let heads = nodes.filter(|node| node.record.role == Role::Head && !node.left);
        let declared = heads.flat_map(|it| it.record.declared.iter().cloned());
        View {
            peers,
            names: Arc::clone(&self.peer_names),
            lacks_names: !has_table,
            unavailable: unavailable.map(|peer| peer.node.id).collect(),
            local: local.engines.iter().filter_map(|it| it.serving()).collect(),
            routing: local.routing.clone(),
            expected: Expected::new(!self.readiness.is_ready(), away, declared.collect()),
            draining: local.leaving,
            catching_up: !found.dispatching || !has_table || lacks_groups,
            closed: self.config.security.is_closed(),
        }
    }
}

fn row(peer: &Peer, own_role: Role, now: Instant) -> Row {
    let hearsay = peer.listing.as_ref().filter(|_| peer.route().is_none());
    // A head dials every node, so it has no need to take the table's word for one.
    let believed = |lost: bool| !lost && own_role != Role::Head;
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
