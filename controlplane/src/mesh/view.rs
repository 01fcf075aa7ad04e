//! What the data plane is told about a peer.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use otela_common::{Offer, PeerView, Reach};

use super::clock::Clock;
use super::connections::Route;
use super::names::Names;
use crate::flow::Plan;
use crate::local::Local;
use crate::net::{Host, Path, is_ordinary};
use crate::table::{Known, Record};

const MAX_DIRECT_ADDRS: usize = 4;

/// `clock` is the node's own, if it is known.
pub(super) fn peer_view(
    node: &Known,
    reach: Reach,
    direct: Vec<SocketAddr>,
    trust: u8,
    clock: Option<Clock>,
    local: &Local,
) -> PeerView {
    let takes_work = local.gives_work_to(node);
    let services = node.record.services.iter().filter(|_| takes_work);
    let offers = services.map(|service| Offer {
        service: service.name.clone(),
        groups: service.groups.clone(),
        contexts: service.contexts.clone(),
        continues: service.continues.clone(),
        weight: *local.weights.get(&node.id).unwrap_or(&service.weight),
        flow: 0.0,
    });
    let attested = node.record.vouched(trust);
    PeerView {
        id: node.id,
        reach,
        direct,
        trust,
        wallet: attested.map(|attestation| attestation.wallet().into()),
        ends_at: (node.record.ends_at)
            .and_then(|end| clock.unwrap_or_else(Clock::read).instant_of(end)),
        has_lost_engine: node.record.has_lost_engine,
        offers: offers.collect(),
    }
}

/// Gives each offer its flow. Peers that are still connecting are not in the plan.
pub(super) fn follow(plan: &Plan, peers: &mut [PeerView]) {
    for peer in peers {
        let edges = plan.engines.get(&peer.id.to_base58()).into_iter().flatten();
        for (offer, edge) in peer.offers.iter_mut().zip(edges) {
            offer.flow = edge.flow as f32;
        }
    }
}

/// Where the peer's HTTP port is likely to be, most promising first.
pub(super) fn http_addrs(
    record: &Record,
    route: &Route,
    names: &mut Names,
    now: Instant,
) -> Vec<SocketAddr> {
    let mut ips = |host: Option<Host>| host.map_or_else(Vec::new, |host| names.ips(&host, now));
    // At the far end of a WebSocket there is usually a proxy, and of a circuit a relay.
    let seen = match route.path {
        Path::Tcp | Path::Quic => ips(Host::of(&route.remote)),
        Path::WebSocket | Path::Relay(_) => Vec::new(),
    };
    let is_local = seen.iter().any(IpAddr::is_loopback);
    let mut claimed = ips(record.public_addr.as_deref().map(Host::parse));
    claimed.retain(|ip| is_ordinary(*ip) || ip.is_loopback() && is_local);

    let in_order = if route.dialled {
        [seen, claimed]
    } else {
        [claimed, seen]
    };
    let mut addrs = Vec::new();
    for ip in in_order.concat() {
        let addr = SocketAddr::new(ip, record.http_port);
        if addr.port() != 0 && addrs.len() < MAX_DIRECT_ADDRS && !addrs.contains(&addr) {
            addrs.push(addr);
        }
    }
    addrs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::SessionId;

    fn addrs(public: &str, remote: &str) -> Vec<String> {
        let record = Record {
            public_addr: Some(public.to_owned()),
            http_port: 80,
            ..Record::default()
        };
        let (remote, now) = (remote.parse().unwrap(), Instant::now());
        let route = Route {
            session: SessionId(1),
            path: Path::of(&remote),
            remote,
            dialled: false,
            bootstrap: false,
            opened: now,
            ending_since: None,
            clock: None,
        };
        let mut names = Names::default();
        names.handle_lookup(
            "inward.example.org".into(),
            vec![[127, 0, 0, 1].into()],
            now,
        );
        let addrs = http_addrs(&record, &route, &mut names, now);
        addrs.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_record_cannot_aim_links_at_this_machine() {
        let remote = "/ip4/198.51.100.7/tcp/5";
        let both = ["203.0.113.1:80", "198.51.100.7:80"];
        assert_eq!(addrs("203.0.113.1", remote), both);
        for inward in [
            "127.0.0.1",
            "::ffff:127.0.0.1",
            "0.0.0.0",
            "169.254.0.1",
            "inward.example.org",
        ] {
            assert_eq!(addrs(inward, remote), ["198.51.100.7:80"], "{inward}");
        }
    }

    #[test]
    fn a_proxy_on_this_machine_does_not_make_a_peer_local() {
        assert!(addrs("127.0.0.1", "/ip4/127.0.0.1/tcp/5/ws").is_empty());
        assert_eq!(addrs("127.0.0.1", "/ip4/127.0.0.1/tcp/5"), ["127.0.0.1:80"]);
    }
}
