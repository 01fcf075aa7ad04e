//! Turns a view into a snapshot, off the request path, and carries the counters across.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use foldhash::{HashMap, HashSet};

use crate::dialect::DEFAULT_TAG;
use crate::dialect::resume::Abilities;
use crate::{
    Candidate, Endpoint, Engine, GroupDemand, GroupLoad, IdentityGroup, KeyPools, LocalService,
    Offer, Peer, PeerId, PeerLoad, Pool, Reach, Service, ServiceStats, Snapshot, Tier, View,
    Withdrawn, stable_hash, ticks,
};

/// Services whose counters are kept although nobody offers them now, so that a restart of the only
/// worker does not reset a series.
const MAX_IDLE_STATS: usize = 64;
const EVERYONE: &str = "";

/// By service and group, with the number of connected workers.
type Groups = BTreeMap<(String, String), (Arc<CachePadded<GroupLoad>>, usize)>;
type PoolsByGroup<'a> = BTreeMap<&'a str, Pool>;

#[derive(Debug)]
pub(crate) struct Indexer {
    own_id: PeerId,
    cores: usize,
    generation: u64,
    pub(crate) loads: HashMap<PeerId, Arc<PeerLoad>>,
    pub(crate) stats: BTreeMap<String, Arc<ServiceStats>>,
    groups: Groups,
    withdrawn: Withdrawn,
    /// The peers of the last view that have ever offered a service.
    workers: HashSet<PeerId>,
    engines: HashMap<u64, Arc<AtomicU32>>,
}

impl Indexer {
    pub(crate) fn new(own_id: PeerId, cores: usize) -> Self {
        Self {
            own_id,
            cores,
            generation: 0,
            loads: HashMap::default(),
            stats: BTreeMap::new(),
            groups: Groups::new(),
            withdrawn: Withdrawn::default(),
            workers: HashSet::default(),
            engines: HashMap::default(),
        }
    }

    pub(crate) fn index(&mut self, mut view: View) -> Snapshot {
        // A stable order is what lets round-robin rotate across publications.
        view.peers
            .sort_by_cached_key(|peer| (key_of(peer.id), peer.id));
        view.peers.dedup_by_key(|peer| peer.id);

        let mut peers = HashMap::default();
        let mut offered: BTreeMap<&str, PoolsByGroup<'_>> = BTreeMap::new();
        let mut standby = Pool::default();
        self.workers.extend(&view.unavailable);
        for seen in &view.peers {
            let peer = Arc::new(Peer {
                id: seen.id,
                name: seen.id.to_base58(),
                key: key_of(seen.id),
                is_self: seen.id == self.own_id,
                reach: seen.reach,
                direct: seen.direct.clone(),
                trust: seen.trust,
                wallet: seen.wallet.clone(),
                ends_at: seen.ends_at.map_or(u64::MAX, ticks),
                has_lost_engine: seen.has_lost_engine,
                load: Arc::clone(self.loads.entry(seen.id).or_default()),
            });
            if !seen.offers.is_empty() {
                self.workers.insert(seen.id);
            } else if seen.reach == Reach::Connected && self.workers.contains(&seen.id) {
                standby.connected.push(Candidate {
                    peer: Arc::clone(&peer),
                    key: key_of(seen.id),
                    weight: 1,
                    flow: 1.0,
                    context: 0,
                    continues: Abilities::NONE,
                });
            }
            for offer in &seen.offers {
                let pools = offered.entry(&offer.service).or_default();
                let groups = with_contexts(&offer.groups, &offer.contexts);
                let mut abilities = offer.continues.iter().take(offer.groups.len()).copied();
                for (group, context) in groups.chain([(EVERYONE, 0)]) {
                    let continues = abilities.next().unwrap_or_default();
                    let pool = pools.entry(group).or_default();
                    join(pool, &peer, offer, context, continues);
                }
            }
            peers.insert(seen.id, peer);
        }

        let mut earlier = std::mem::take(&mut self.groups);
        let services: HashMap<_, _> = offered
            .into_iter()
            .map(|(name, pools)| (name.to_owned(), self.service(name, pools, &mut earlier)))
            .collect();

        self.workers.retain(|id| peers.contains_key(id));
        let is_lost = |id: &&PeerId| peers.get(id).is_none_or(|it| it.reach != Reach::Connected);
        let lost = Vec::from_iter(
            view.unavailable
                .iter()
                .filter(is_lost)
                .map(|id| key_of(*id)),
        );
        for (service, group) in earlier.keys() {
            self.withdrawn.insert(service, group, ticks(Instant::now()));
        }
        earlier.retain(|_, (load, _)| load.open.load(Relaxed) > 0);
        (self.groups).extend(
            earlier
                .into_iter()
                .map(|(name, (load, _))| (name, (load, 0))),
        );
        let local = view
            .local
            .into_iter()
            .map(|service| self.engine(service))
            .collect();
        self.engines
            .retain(|_, running| Arc::strong_count(running) > 1);

        // A peer that drops out for a moment must find its open requests still counted.
        self.loads
            .retain(|id, load| peers.contains_key(id) || load.unfinished() > 0);
        if self.stats.len() > services.len() + MAX_IDLE_STATS {
            self.stats.retain(|name, _| services.contains_key(name));
        }
        self.generation += 1;
        Snapshot {
            generation: self.generation,
            peers,
            names: view.names,
            lacks_names: view.lacks_names,
            services,
            standby: self.standby(standby),
            lost,
            withdrawn: self.withdrawn.clone(),
            local,
            routing: view.routing,
            draining: view.draining,
            expected: view.expected,
            catching_up: view.catching_up,
            closed: view.closed,
        }
    }

    pub(crate) fn demand(&self) -> Vec<GroupDemand> {
        let groups = self
            .groups
            .iter()
            .map(|((service, group), (load, workers))| {
                let queued = load.queued.load(Relaxed);
                let model = group.strip_prefix("model=").filter(|it| *it != "*");
                GroupDemand {
                    service: service.clone(),
                    group: group.clone(),
                    model: model.map(str::to_owned),
                    workers: *workers,
                    requests: load.requests.load(Relaxed),
                    running: load.open.load(Relaxed).saturating_sub(queued),
                    queued,
                    refused: load.refused.load(Relaxed),
                }
            });
        groups
            .filter(|demand| IdentityGroup::parse(&demand.group).is_some())
            .collect()
    }

    fn standby(&self, everyone: Pool) -> Option<Service> {
        // Stored responses are an LLM engine's, so their requests count for that service.
        let new = || ServiceStats::new(self.cores).into();
        (!everyone.connected.is_empty()).then(|| Service {
            keys: Arc::default(),
            by_key: Vec::new(),
            catch_all: None,
            everyone,
            stats: self.stats.get("llm").map_or_else(new, Arc::clone),
        })
    }

    fn engine(&mut self, service: LocalService) -> Arc<Engine> {
        // Engines on Unix sockets all have one authority.
        let place = match service.addrs.first() {
            Some(socket @ Endpoint::Unix(_)) => socket.to_string(),
            _ => service.authority.clone(),
        };
        let key = stable_hash(format!("{} {place}", service.name).as_bytes());
        let contexts = with_contexts(&service.groups, &service.contexts);
        let running = Arc::clone(self.engines.entry(key).or_default());
        Arc::new(Engine {
            key,
            contexts: (contexts.map(|(group, context)| (group.as_bytes().into(), context)))
                .collect(),
            has_tagged_model: service.groups.iter().any(|it| it.ends_with(DEFAULT_TAG)),
            running,
            service,
        })
    }

    fn service(&mut self, name: &str, pools: PoolsByGroup<'_>, earlier: &mut Groups) -> Service {
        let mut by_key: BTreeMap<String, KeyPools> = BTreeMap::new();
        let (mut catch_all, mut everyone) = (None, Pool::default());
        for (group, mut pool) in pools {
            let id = (name.to_owned(), group.to_owned());
            self.withdrawn.remove(name, group);
            pool.group = group.to_owned();
            let contexts = pool.connected.iter().map(|worker| worker.context);
            let known = contexts.filter(|context| *context > 0);
            pool.shortest_context = known.clone().min().unwrap_or(0);
            pool.longest_context = known.max().unwrap_or(0);
            let new = || GroupLoad {
                name: group.to_owned(),
                ..GroupLoad::default()
            };
            pool.load = (earlier.remove(&id)).map_or_else(|| Arc::new(new().into()), |it| it.0);
            self.groups
                .insert(id, (Arc::clone(&pool.load), pool.connected.len()));
            match IdentityGroup::parse(group) {
                Some(IdentityGroup::Exact(key, value)) => {
                    let pools = by_key.entry(key.to_owned()).or_default();
                    pools.exact.insert(value.to_owned(), pool);
                }
                Some(IdentityGroup::Wildcard(key)) => {
                    pool.tier = Tier::Wildcard;
                    by_key.entry(key.to_owned()).or_default().wildcard = Some(pool);
                }
                Some(IdentityGroup::All) => {
                    pool.tier = Tier::CatchAll;
                    catch_all = Some(pool);
                }
                None if group == EVERYONE => everyone = pool,
                None => {}
            }
        }
        let stats = self.stats.entry(name.to_owned());
        Service {
            keys: by_key.keys().cloned().collect(),
            by_key: by_key.into_values().collect(),
            catch_all,
            everyone,
            stats: Arc::clone(stats.or_insert_with(|| ServiceStats::new(self.cores).into())),
        }
    }
}

fn key_of(id: PeerId) -> u64 {
    stable_hash(id.as_ref().digest())
}

fn with_contexts<'a>(
    groups: &'a [String],
    contexts: &'a [u32],
) -> impl Iterator<Item = (&'a str, u32)> {
    let contexts = contexts.iter().copied().chain(std::iter::repeat(0));
    groups.iter().map(String::as_str).zip(contexts)
}

/// Adds `peer` once, however many of its engines are in the group; their shares add up.
fn join(pool: &mut Pool, peer: &Arc<Peer>, offer: &Offer, context: u32, continues: Abilities) {
    let list = match peer.reach {
        Reach::Connected => &mut pool.connected,
        Reach::Connecting => &mut pool.connecting,
    };
    match list.last_mut() {
        Some(last) if last.peer.id == peer.id => {
            last.weight = last.weight.saturating_add(offer.weight);
            last.flow += offer.flow;
            last.context = last.context.max(context);
            last.continues = last.continues & continues;
        }
        _ => list.push(Candidate {
            peer: Arc::clone(peer),
            key: peer.key,
            weight: offer.weight,
            flow: offer.flow,
            context,
            continues,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PeerView;

    fn view(peers: &[(PeerId, &[&str])]) -> View {
        let peers = peers
            .iter()
            .map(|it| PeerView::connected(it.0, vec![Offer::new("llm", it.1)]));
        View {
            peers: peers.collect(),
            ..View::default()
        }
    }

    #[test]
    fn workers_are_indexed_by_group_once_each() {
        let (a, b) = (PeerId::random(), PeerId::random());
        let snapshot = Indexer::new(a, 1).index(view(&[
            (a, &["model=m", "model=m", "all", "nonsense"]),
            (b, &["model=m", "gpu=*"]),
        ]));
        let llm = &snapshot.services["llm"];
        assert_eq!(*llm.keys, ["gpu", "model"]);
        assert_eq!(llm.by_key[1].exact["m"].connected.len(), 2);
        let wildcard = llm.by_key[0].wildcard.as_ref().unwrap();
        assert_eq!(wildcard.connected[0].peer.id, b);
        assert!(llm.catch_all.as_ref().unwrap().connected[0].peer.is_self);
    }

    #[test]
    fn a_pool_knows_its_connected_workers_contexts() {
        let model: &[&str] = &["model=m"];
        let mut view = view(&[(); 4].map(|()| (PeerId::random(), model)));
        let mut second_engine = view.peers[0].offers[0].clone();
        second_engine.contexts = vec![32];
        for (peer, context) in view.peers.iter_mut().zip([4, 8, 0, 64]) {
            peer.offers[0].contexts = vec![context];
        }
        view.peers[0].offers.push(second_engine);
        view.peers[3].reach = Reach::Connecting;
        let snapshot = Indexer::new(PeerId::random(), 1).index(view);
        let pool = &snapshot.services["llm"].by_key[0].exact["m"];
        let mut contexts = Vec::from_iter(pool.connected.iter().map(|it| it.context));
        contexts.sort_unstable();
        assert_eq!(contexts, [0, 8, 32]);
        assert_eq!((pool.shortest_context, pool.longest_context), (8, 32));
    }

    #[test]
    fn counters_outlive_swaps_and_go_with_an_idle_departed_peer() {
        let id = PeerId::random();
        let mut indexer = Indexer::new(PeerId::random(), 1);
        let present = || view(&[(id, &["all"])]);
        let turn = |snapshot: &Snapshot| {
            let pool = snapshot.services["llm"].catch_all.as_ref().unwrap();
            pool.load.turn.fetch_add(1, Relaxed)
        };

        let first = indexer.index(present());
        first.peers[&id].load.begin(1);
        assert_eq!((turn(&first), turn(&indexer.index(present()))), (0, 1));

        indexer.index(View::default());
        assert_eq!(indexer.index(present()).peers[&id].load.in_flight(), 1);

        first.peers[&id].load.end();
        indexer.index(View::default());
        assert!(indexer.loads.is_empty());
    }
}
