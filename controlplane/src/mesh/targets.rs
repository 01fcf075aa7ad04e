//! Whom this node should dial. Pure.
//!
//! Every node dials its bootstraps and every head. A node that dispatches dials everyone else too.

use std::collections::{BTreeMap, VecDeque};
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
const MAX_ADDRS: usize = 16;
const MAX_RELAYS: usize = 4;
const REMEMBERED_HEADS: usize = 16;
/// One entry of a list leads to all heads, and a list can name every relay.
const ENTRIES_TRIED: usize = 4;

/// The peers of one bootstrap source, with their addresses. Local mode knows no peer ID.
type Entries = Vec<(Option<PeerId>, Vec<Multiaddr>)>;

#[derive(Debug, Default)]
pub(super) struct Targets {
    sources: BTreeMap<usize, Entries>,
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
        self.sources.insert(source, entries);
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

    fn bootstraps(&self, own: &Known, peers: &Survey) -> Vec<Target> {
        let is_connected = |id: &Option<PeerId>| match id {
            Some(id) => peers.get(id).and_then(Peer::serving_route).is_some(),
            None => (peers.values().filter_map(Peer::serving_route)).any(|route| route.bootstrap),
        };
        let mut wanted = Entries::new();
        for entries in self.sources.values() {
            let missing = entries.iter().filter(|(id, _)| !is_connected(id));
            let tried = match missing.clone().count() {
                all if own.record.is_hub() => all,
                all if all == entries.len() => ENTRIES_TRIED,
                _ => 0,
            };
            for (peer, addrs) in missing.take(tried) {
                add(&mut wanted, *peer, addrs);
            }
        }
        let lane = Lane::Bootstrap;
        let targets = wanted.into_iter().map(|(peer, addrs)| Target {
            key: Key { peer, lane },
            addrs,
            incarnation: 0,
            delay: Duration::ZERO,
            leisurely: false,
        });
        targets.collect()
    }

    fn remember(&mut self, head: &Known) {
        self.remembered_heads.retain(|known| known.id != head.id);
        self.remembered_heads.push_front(head.clone());
        self.remembered_heads.truncate(REMEMBERED_HEADS);
    }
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
    // A circuit in a record would have us dial a relay of its author's choosing.
    let is_direct = |addr: &Multiaddr| !addr.iter().any(|part| part == Protocol::P2pCircuit);
    let addrs = node.record.multiaddrs().filter(is_direct);
    Target {
        key: Key {
            peer: Some(node.id),
            lane,
        },
        addrs: addrs.take(MAX_ADDRS).collect(),
        incarnation: node.incarnation,
        delay: Duration::ZERO,
        leisurely: false,
    }
}

/// Adds the ways to a listed process that we have no connection to, or only a circuit.
fn reach(own: &Known, listed: &Known, peer: &Peer, peers: &Survey, targets: &mut Vec<Target>) {
    let (we_are_head, is_head) = (
        own.record.role == Role::Head,
        listed.record.role == Role::Head,
    );
    if let Some(route) = peer.listed_route() {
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
        let Some((via, route)) = peers.get(&relay).and_then(|via| Some((via, via.route()?))) else {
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
