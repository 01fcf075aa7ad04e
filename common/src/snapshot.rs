//! The data plane's read-only picture of the mesh, indexed so that a request scans no table.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;

use crate::dialect::resume::Abilities;
use crate::{
    GroupLoad, LocalService, PeerId, PeerLoad, Reach, Routing, ServiceStats, Tier, Withdrawn,
};

/// One published [`View`](crate::View), indexed.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// Rises with each publication.
    pub generation: u64,
    /// Every node that can be addressed.
    pub peers: HashMap<PeerId, Arc<Peer>>,
    /// What every node of the table is called.
    pub names: Arc<crate::PeerNames>,
    /// Some are missing, since this node is still fetching the table.
    pub lacks_names: bool,
    /// Every service that some peer offers.
    pub services: HashMap<String, Service>,
    /// The connected workers that offer nothing now, as drained ones do. They are all in `everyone`,
    /// and get only requests for their stored responses.
    pub standby: Option<Service>,
    /// The keys of the workers that are out of reach, but have not left the table.
    pub lost: Vec<u64>,
    /// What was offered earlier, and is not now.
    pub withdrawn: Withdrawn,
    /// What is likely to be offered soon.
    pub expected: crate::Expected,
    /// This node's healthy engines.
    pub local: Vec<Arc<Engine>>,
    /// How requests are routed.
    pub routing: Routing,
    /// This node takes no new work for its own engines.
    pub draining: bool,
    /// This node does not hold the whole table yet.
    pub catching_up: bool,
    /// Links are taken only from connected `peers`.
    pub closed: bool,
}

/// An engine beside this node.
#[derive(Debug)]
pub struct Engine {
    /// What the control plane knows of it.
    pub service: LocalService,
    /// A hash of its name and address.
    pub key: u64,
    /// Its identity groups, each with its context in tokens; zero if that is not known.
    pub contexts: HashMap<Box<[u8]>, u32>,
    /// One of its models' names ends in Ollama's default tag.
    pub has_tagged_model: bool,
    /// The requests that it has now. The count outlives the snapshot.
    pub running: Arc<AtomicU32>,
}

/// A node that requests can be sent to.
#[derive(Debug)]
pub struct Peer {
    /// Its identity.
    pub id: PeerId,
    /// The same in base58, which is too slow to encode for each reply.
    pub name: String,
    /// A hash of it, the same on every node.
    pub key: u64,
    /// It is this node.
    pub is_self: bool,
    /// Whether it answers.
    pub reach: Reach,
    /// Where its HTTP port may be dialled.
    pub direct: Vec<SocketAddr>,
    /// Its trust level.
    pub trust: u8,
    /// The wallet that vouches for it, in base58.
    pub wallet: Option<Arc<str>>,
    /// When its job ends, in ticks; `u64::MAX` if that is not known.
    pub ends_at: u64,
    /// An engine that it offered has failed, stopped or gone to sleep, so what that engine has of
    /// our requests may never be answered.
    pub has_lost_engine: bool,
    /// Its load and health.
    pub load: Arc<PeerLoad>,
}

/// The workers of one service, by identity group.
#[derive(Debug)]
pub struct Service {
    /// The request keys that any group names, sorted.
    pub keys: Arc<[String]>,
    /// The pools for each of `keys`, in the same order.
    pub by_key: Vec<KeyPools>,
    /// The workers in group `all`.
    pub catch_all: Option<Pool>,
    /// Every worker, whatever its groups. The pool's own group is empty.
    pub everyone: Pool,
    /// The service's counters.
    pub stats: Arc<ServiceStats>,
}

/// The groups that name one request key.
#[derive(Debug, Default)]
pub struct KeyPools {
    /// The workers in `key=value`, by value.
    pub exact: HashMap<String, Pool>,
    /// The workers in `key=*`.
    pub wildcard: Option<Pool>,
}

/// The workers in one identity group of one service. Lists are sorted by key.
#[derive(Debug, Default)]
pub struct Pool {
    /// The group, as text.
    pub group: String,
    /// How closely the group matches a request.
    pub tier: Tier,
    /// Those that answer.
    pub connected: Vec<Candidate>,
    /// Those that are still being dialled.
    pub connecting: Vec<Candidate>,
    /// The shortest of its connected workers' known contexts, in tokens; zero if none is known.
    pub shortest_context: u32,
    /// The longest of them.
    pub longest_context: u32,
    /// The group's counters.
    pub load: Arc<CachePadded<GroupLoad>>,
}

/// A worker, as a policy sees it.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The node.
    pub peer: Arc<Peer>,
    /// A hash of its peer ID, the same on every node.
    pub key: u64,
    /// Its share under weighted routing.
    pub weight: u32,
    /// Its share under `max-flow`.
    pub flow: f32,
    /// The longest context that it has for the pool's model, in tokens; zero if it is not known.
    pub context: u32,
    /// What all its engines for the pool's model can continue.
    pub continues: Abilities,
}
