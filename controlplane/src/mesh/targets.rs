//! Whom this node should dial. Pure.
//!
//! Every node dials its bootstraps and every head. A node that dispatches dials everyone else too.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};

use super::dialer::{Key, Lane, Target};
use super::nested::circuit_through;
use super::survey::{Peer, Survey};
use crate::Role;
use crate::table::Known;

/// Nodes dial a head as soon as they hear of it, so its own dial would mostly be a second one.
const HEADS_DELAY: Duration = Duration::from_secs(2);
/// Lets a direct dial win, or the other of two heads dial first.
const SHORT_DELAY: Duration = Duration::from_millis(300);
pub(super) const MAX_ADDRS: usize = 16;
const MAX_RELAYS: usize = 4;
const REMEMBERED_HEADS: usize = 16;
/// One entry of a list leads to all heads, and a list can name every relay. So a worker dials only
/// the first entries, where heads are listed, and a window that moves over the rest.
const FIRST_ENTRIES: usize = 2;
const WINDOW: usize = 4;

/// The peers of one bootstrap source, with their addresses. Local mode knows no peer ID.
type Entries = Vec<(Option<PeerId>, Vec<Multiaddr>)>;

#[derive(Debug, Default)]
struct Failures {
    count: u32,
    last_cause: String,
}

#[derive(Debug, Default)]
pub(super) struct Targets {
    sources: BTreeMap<usize, Entries>,
    /// Of the entries of sources that lead to no connection. The dialer forgets those not in the window.
    failures: HashMap<Option<PeerId>, Failures>,
    /// The way back after a partition that outlasts the leases and the bootstraps.
    remembered_heads: VecDeque<Known>,
}

impl Targets {
    pub(super) fn set_source(&mut self, source: usize, addrs: Vec<Multiaddr>, own_id: PeerId) {
        let mut entries = Entries::new();
        for addr in addrs {
            let peer = match addr.iter().last() {
                Some(Protocol::P2p(peer)) if peer == own_id => continue,
                Some(Protocol::P2p(peer)) => Some(peer),
                _ => None,
            };
            add(&mut entries, peer, &[addr]);
        }
        // Each node has its own order, which spreads workers over relays and outlasts a new reading.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        if let Some(rest) = entries.get_mut(FIRST_ENTRIES..) {
            rest.sort_by_cached_key(|(peer, _)| hasher.hash_one((own_id, peer)));
        }
        self.sources.insert(source, entries);
        let entries = self.sources.values().flatten();
        self.failures
            .retain(|peer, _| entries.clone().any(|(id, _)| id == peer));
    }

    /// Moves the window on from a bootstrap. Returns whether the cause differs from its last one.
    pub(super) fn handle_failure(&mut self, peer: Option<PeerId>, cause: &str) -> bool {
        let failures = self.failures.entry(peer).or_default();
        failures.count = failures.count.saturating_add(1);
        std::mem::replace(&mut failures.last_cause, cause.to_owned()) != cause
    }

    pub(super) fn has_failed(&self, bootstrap: Option<PeerId>) -> bool {
        self.failures.contains_key(&bootstrap)
    }

    pub(super) fn is_bootstrap(&self, peer: PeerId) -> bool {
        let mut entries = self.sources.values().flatten();
        entries.any(|(id, _)| *id == Some(peer))
    }

    /// How many sources have been resolved, or have failed to be.
    pub(super) fn sources_heard(&self) -> usize {
        self.sources.len()
    }

    pub(super) fn list(&mut self, own: &Known, peers: &Survey, dispatching: bool) -> Vec<Target> {
        let mut targets = self.bootstraps(own, peers);
        for peer in peers.values() {
            if peer.node.record.role == Role::Head && peer.route().is_some() {
                self.remember(&peer.node);
            }
            let Some(listed) = peer.listing.as_ref().map(|listing| &listing.node) else {
                continue;
            };
            if listed.record.role == Role::Head || dispatching {
                reach(own, listed, peer, peers, &mut targets);
            }
        }
        let is_hub = |peer: &Peer| peer.node.record.is_hub() && peer.serving_route().is_some();
        if !peers.values().any(is_hub) {
            let unlisted = |head: &&Known| !peers.contains_key(&head.id);
            let heads = self.remembered_heads.iter().filter(unlisted);
            targets.extend(heads.map(|head| direct(head, Lane::Head)));
        }
        // One dial is enough where the record says no more than the operator did.
        let named = |target: &Target| target.key.lane == Lane::Bootstrap;
        let bootstraps: Vec<_> = targets.iter().filter(|it| named(it)).cloned().collect();
        for target in targets.iter_mut().filter(|it| it.key.lane == Lane::Head) {
            if bootstraps.iter().any(|it| it.key.peer == target.key.peer) {
                target.delay = target.delay.max(SHORT_DELAY);
            }
        }
        targets
    }

    fn bootstraps(&mut self, own: &Known, peers: &Survey) -> Vec<Target> {
        let is_connected = |id: &Option<PeerId>| match id {
            Some(id) => peers.get(id).and_then(Peer::serving_route).is_some(),
            None => (peers.values().filter_map(Peer::serving_route)).any(|route| route.bootstrap),
        };
        let mut wanted = Entries::new();
        for entries in self.sources.values() {
            let mut missing: Vec<_> = entries.iter().filter(|(id, _)| !is_connected(id)).collect();
            let is_joined = missing.len() < entries.len();
            if is_joined {
                for (id, _) in entries {
                    self.failures.remove(id);
                }
            }
            if let Some(rest) = missing.get_mut(FIRST_ENTRIES..) {
                rest.sort_by_key(|(id, _)| self.failure_count(*id));
            }
            if !own.record.is_hub() {
                missing.truncate(if is_joined { 0 } else { FIRST_ENTRIES + WINDOW });
            }
            for (peer, addrs) in missing {
                add(&mut wanted, *peer, addrs);
            }
        }
        let lane = Lane::Bootstrap;
        let targets = wanted.into_iter().map(|(peer, addrs)| {
            let departed = departed(peer, peers);
            Target {
                key: Key { peer, lane },
                addrs,
                // So the back-off starts afresh when the departed process ends.
                incarnation: departed.unwrap_or(0),
                delay: Duration::ZERO,
                leisurely: false,
                departed: departed.is_some(),
            }
        });
        targets.collect()
    }

    fn failure_count(&self, peer: Option<PeerId>) -> u32 {
        self.failures.get(&peer).map_or(0, |it| it.count)
    }

    fn remember(&mut self, head: &Known) {
        self.remembered_heads.retain(|known| known.id != head.id);
        self.remembered_heads.push_front(head.clone());
        self.remembered_heads.truncate(REMEMBERED_HEADS);
    }
}

/// The incarnation of a bootstrap that has left and is still connected.
fn departed(bootstrap: Option<PeerId>, peers: &Survey) -> Option<u64> {
    let peer = match bootstrap {
        Some(id) => peers.get(&id),
        None => (peers.values()).find(|peer| peer.route().is_some_and(|route| route.bootstrap)),
    };
    peer.filter(|peer| peer.node.left)
        .map(|peer| peer.node.incarnation)
}

fn add(entries: &mut Entries, peer: Option<PeerId>, addrs: &[Multiaddr]) {
    match entries.iter_mut().find(|(id, _)| *id == peer) {
        Some((_, known)) => known.extend_from_slice(addrs),
        None => entries.push((peer, addrs.to_vec())),
    }
    for (_, addrs) in entries.iter_mut().filter(|(id, _)| *id == peer) {
        addrs.sort();
        addrs.dedup();
        addrs.truncate(MAX_ADDRS);
    }
}

fn direct(node: &Known, lane: Lane) -> Target {
    Target {
        key: Key {
            peer: Some(node.id),
            lane,
        },
        addrs: node.record.multiaddrs().take(MAX_ADDRS).collect(),
        incarnation: node.incarnation,
        delay: Duration::ZERO,
        leisurely: false,
        departed: false,
    }
}

/// Adds the ways to a listed process that we have no lasting connection to, or only a circuit.
fn reach(own: &Known, listed: &Known, peer: &Peer, peers: &Survey, targets: &mut Vec<Target>) {
    let (we_are_head, is_head) = (
        own.record.role == Role::Head,
        listed.record.role == Role::Head,
    );
    if let Some(route) = peer.listed_route().filter(|it| it.ending_since.is_none()) {
        if is_head && !route.path.is_direct() {
            targets.push(Target {
                leisurely: true,
                ..direct(listed, Lane::Head)
            });
        }
        return;
    }
    let delay = match (we_are_head, is_head) {
        (true, false) => HEADS_DELAY,
        (true, true) if own.id > listed.id => SHORT_DELAY,
        _ => Duration::ZERO,
    };
    let lane = if is_head { Lane::Head } else { Lane::Other };
    targets.push(Target {
        delay,
        ..direct(listed, lane)
    });
    for relay in listed.record.relay_ids().take(MAX_RELAYS) {
        let Some((via, route)) = peers
            .get(&relay)
            .and_then(|via| Some((via, via.serving_route()?)))
        else {
            continue;
        };
        // A node with a reservation on a head can dial heads, so its circuit is the second choice.
        let behind_relay = via.node.record.role != Role::Head;
        targets.push(Target {
            // The open connection is used, whoever dialled it. libp2p still wants an address.
            addrs: vec![circuit_through(relay, &route.remote)],
            delay: if behind_relay {
                Duration::ZERO
            } else {
                delay + SHORT_DELAY
            },
            ..direct(listed, Lane::Circuit(relay))
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;
    use std::time::Instant;

    use super::super::connections::Route;
    use super::super::dialer::Dialer;
    use super::super::survey::survey;
    use super::*;
    use crate::net::Path;
    use crate::table::{Record, SessionId};

    fn node(role: Role) -> Known {
        let record = Arc::new(Record {
            role,
            ..Record::default()
        });
        Known {
            id: PeerId::random(),
            incarnation: 7,
            left: false,
            record,
        }
    }

    fn addr(id: &PeerId) -> Multiaddr {
        Multiaddr::empty().with(Protocol::P2p(*id))
    }

    #[test]
    fn a_dead_list_is_passed_over_at_once_and_then_quietly_with_the_usual_back_off() {
        let (own, mut targets) = (node(Role::Worker), Targets::default());
        let list: Vec<_> = (0..41).map(|_| PeerId::random()).collect();
        let (mut dialer, start) = (Dialer::new(fastrand::Rng::with_seed(1)), Instant::now());
        let (mut tried, mut logged, mut late_dials) = (HashSet::new(), 0, 0);
        for tenth in 0..3000 {
            let now = start + Duration::from_millis(100) * tenth;
            if tenth % 300 == 0 {
                targets.set_source(0, list.iter().map(addr).collect(), own.id);
            }
            let wanted = targets.list(&own, &Survey::new(), false);
            assert_eq!(wanted.len(), FIRST_ENTRIES + WINDOW);
            assert_eq!(wanted[0].key.peer, Some(list[0]));
            for (Target { key, .. }, _) in dialer.plan(wanted, now).0 {
                dialer.handle_end(key, Some("refused"), now);
                logged += usize::from(targets.handle_failure(key.peer, "refused"));
                late_dials += usize::from(tenth >= 2400);
                tried.insert(key.peer);
            }
            assert!(tenth < 10 || tried.len() == list.len());
        }
        assert_eq!(logged, list.len());
        // By then an entry's pause is between 4 and 15 s.
        assert!(
            (4..=15).contains(&(late_dials / list.len())),
            "{late_dials} in the fifth minute"
        );
    }

    #[test]
    fn a_departed_bootstrap_is_dialled_rarely_and_at_once_when_it_ends() {
        let (own, mut targets) = (node(Role::Worker), Targets::default());
        let head = Known {
            left: true,
            ..node(Role::Head)
        };
        targets.set_source(0, vec![addr(&head.id)], own.id);
        let (mut dialer, start) = (Dialer::new(fastrand::Rng::with_seed(1)), Instant::now());
        let route = Route {
            session: SessionId(1),
            path: Path::Tcp,
            remote: Multiaddr::empty(),
            dialled: true,
            bootstrap: true,
            opened: start,
            ending_since: None,
            clock: None,
        };
        let draining = survey([].into_iter(), [(route, head)].into_iter());
        let mut dials = |peers: &Survey, tenth: u32| {
            let now = start + Duration::from_millis(100) * tenth;
            let (dials, _) = dialer.plan(targets.list(&own, peers, false), now);
            let keys = dials.iter().map(|(target, _)| target.key);
            let keys: Vec<_> = keys.filter(|key| key.lane == Lane::Bootstrap).collect();
            for key in &keys {
                dialer.handle_end(*key, None, now);
            }
            keys.len()
        };
        let in_a_minute: usize = (0..600).map(|tenth| dials(&draining, tenth)).sum();
        assert!((5..=10).contains(&in_a_minute), "{in_a_minute}");
        let last = (600..750)
            .find(|tenth| dials(&draining, *tenth) == 1)
            .unwrap();
        assert_eq!(dials(&Survey::new(), last + 1), 1);
    }
}
