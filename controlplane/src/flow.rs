//! The plan that `max-flow` follows: how many requests a second each worker can be sent.
//!
//! Requests flow from this node through a relay's link, if there is one, and the worker's own link,
//! to its engines. Links with the same name are one link. The graph is a tree, so cutting each link's
//! flows down to its capacity, from the leaves up, gives a maximum flow. Of the many such flows, it
//! is the one that keeps the workers behind a bottleneck equally loaded.

use std::collections::BTreeMap;

use libp2p::PeerId;
use serde::Serialize;
use utoipa::ToSchema;

use crate::local::Local;
use crate::net::Path;
use crate::table::Known;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// By worker, and in the order of the services in its record.
    pub(crate) engines: BTreeMap<String, Vec<Edge>>,
    /// By name, or by the peer ID of a node that gave its link none.
    pub(crate) links: BTreeMap<String, Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub(crate) struct Edge {
    pub(crate) capacity: f64,
    pub(crate) flow: f64,
}

/// A worker, with the links that its requests cross: its own first.
struct Leaf {
    name: String,
    capacities: Vec<f64>,
    links: [Option<(String, f64)>; 2],
}

/// `nodes` are those that answer, each with the path to it.
pub(crate) fn plan(nodes: &[(&Known, Option<Path>)], local: &Local) -> Plan {
    let by_id: BTreeMap<PeerId, &Known> = nodes.iter().map(|(node, _)| (node.id, *node)).collect();
    let link_of = |node: &Known| {
        let capacity = node
            .record
            .link_capacity
            .filter(|capacity| *capacity > 0.0)?;
        Some((
            node.record
                .link_name
                .clone()
                .unwrap_or_else(|| node.id.to_base58()),
            capacity,
        ))
    };
    let workers = nodes
        .iter()
        .filter(|(node, _)| local.gives_work_to(node) && !node.record.services.is_empty());
    let leaves = workers.map(|(node, path)| {
        let weight = local.weights.get(&node.id);
        let capacities = node.record.services.iter().map(|service| {
            let stated = service
                .capacity
                .filter(|capacity| *capacity > 0.0 && weight.is_none());
            stated
                .unwrap_or(f64::from(*weight.unwrap_or(&service.weight)))
                .min(u32::MAX.into())
        });
        let relay = match path {
            Some(Path::Relay(relay)) => by_id.get(relay).and_then(|relay| link_of(relay)),
            _ => None,
        };
        Leaf {
            name: node.id.to_base58(),
            capacities: capacities.collect(),
            // Our own engines are not reached over a link.
            links: [path.and_then(|_| link_of(node)), relay],
        }
    });
    solve(&leaves.collect::<Vec<_>>())
}

fn solve(leaves: &[Leaf]) -> Plan {
    let mut shares = vec![1.0_f64; leaves.len()];
    // The capacity of each link among the first `levels` of the leaves, and what they send over it.
    let load = |shares: &[f64], levels: usize| {
        let mut links = BTreeMap::<String, Edge>::new();
        for (leaf, share) in leaves.iter().zip(shares) {
            let mut crossed: Vec<_> = leaf.links[..levels].iter().flatten().collect();
            crossed.dedup_by_key(|(name, _)| name);
            for (name, capacity) in crossed {
                let link = links.entry(name.clone()).or_insert(Edge {
                    capacity: *capacity,
                    flow: 0.0,
                });
                link.capacity = link.capacity.min(*capacity);
                link.flow += share * leaf.capacities.iter().sum::<f64>();
            }
        }
        links
    };
    for levels in 1..=2 {
        let links = load(&shares, levels);
        for (leaf, share) in leaves.iter().zip(&mut shares) {
            let crossed = leaf.links[..levels]
                .iter()
                .flatten()
                .map(|(name, _)| links[name]);
            *share *= crossed
                .map(|link| link.capacity / link.flow)
                .fold(1.0, f64::min);
        }
    }
    let engines = leaves.iter().zip(&shares).map(|(leaf, share)| {
        let edges = leaf.capacities.iter().map(|&capacity| Edge {
            capacity,
            flow: capacity * share,
        });
        (leaf.name.clone(), edges.collect())
    });
    Plan {
        engines: engines.collect(),
        links: load(&shares, 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Link = Option<(&'static str, f64)>;

    fn flows(leaves: &[(f64, [Link; 2])]) -> Vec<f64> {
        let leaves = leaves
            .iter()
            .enumerate()
            .map(|(number, (capacity, links))| Leaf {
                name: number.to_string(),
                capacities: vec![*capacity],
                links: links.map(|link| link.map(|(name, capacity)| (name.to_owned(), capacity))),
            });
        let plan = solve(&leaves.collect::<Vec<_>>());
        assert!(plan.links.values().all(|link| link.flow <= link.capacity));
        plan.engines.values().map(|edges| edges[0].flow).collect()
    }

    #[test]
    fn a_bottleneck_is_filled_and_shared_in_proportion() {
        let relay = Some(("relay", 20.0));
        assert_eq!(
            flows(&[
                (10.0, [None, relay]),
                (30.0, [None, relay]),
                (7.0, [None; 2])
            ]),
            [5.0, 15.0, 7.0]
        );
        assert_eq!(
            flows(&[(10.0, [None, relay]), (0.0, [None, relay])]),
            [10.0, 0.0]
        );
    }

    #[test]
    fn what_one_worker_cannot_use_of_a_relay_goes_to_the_others() {
        let (relay, rack) = (Some(("relay", 20.0)), Some(("rack", 4.0)));
        let leaves = [
            (100.0, [rack, relay]),
            (100.0, [rack, relay]),
            (16.0, [None, relay]),
        ];
        assert_eq!(flows(&leaves), [2.0, 2.0, 16.0]);
    }

    #[test]
    fn a_link_that_a_worker_and_its_relay_both_name_is_crossed_once() {
        let site = Some(("site", 8.0));
        assert_eq!(
            flows(&[(16.0, [site, site]), (16.0, [site, site])]),
            [4.0, 4.0]
        );
    }
}
