//! What the control plane knows, as plain data.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::dialect::CacheControl;
use crate::dialect::resume::Abilities;
use crate::tenants::CacheOwner;
use crate::{Accounts, Admission, PeerId};

/// Everything the data plane needs to know. Each publication replaces the last one whole.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Every node that can be addressed. This node is among them if it offers a service.
    pub peers: Vec<PeerView>,
    /// What every node of the table is called.
    pub names: Arc<crate::PeerNames>,
    /// Some are missing, since this node is still fetching the table.
    pub lacks_names: bool,
    /// Workers that the table lists with services, but that are drained or out of reach.
    pub unavailable: Vec<PeerId>,
    /// This node's engines that are healthy now.
    pub local: Vec<LocalService>,
    /// How requests are routed.
    pub routing: Routing,
    /// What is likely to be offered soon.
    pub expected: crate::Expected,
    /// This node is leaving: it takes no new work for its own engines.
    pub draining: bool,
    /// This node does not hold the whole table yet. A request with no candidate waits for it.
    pub catching_up: bool,
    /// Not everyone may join the mesh, so links are taken only from connected `peers`.
    pub closed: bool,
}

/// One node, as this node sees it.
#[derive(Clone, Debug)]
pub struct PeerView {
    /// Its identity.
    pub id: PeerId,
    /// Whether it answers on our own connection.
    pub reach: Reach,
    /// Where its HTTP port may be dialled, most promising first.
    pub direct: Vec<SocketAddr>,
    /// The trust level that this node computed for it.
    pub trust: u8,
    /// The wallet that vouches for it, in base58.
    pub wallet: Option<Arc<str>>,
    /// When its job ends, if it has said so.
    pub ends_at: Option<Instant>,
    /// An engine that it offered has failed, stopped or gone to sleep.
    pub has_lost_engine: bool,
    /// What it serves. Empty for a node that is leaving or drained: its open streams go on.
    pub offers: Vec<Offer>,
}

impl PeerView {
    /// A peer that answers, and of which nothing is known but its offers.
    pub fn connected(id: PeerId, offers: Vec<Offer>) -> Self {
        Self {
            id,
            reach: Reach::Connected,
            direct: Vec::new(),
            trust: 0,
            wallet: None,
            ends_at: None,
            has_lost_engine: false,
            offers,
        }
    }
}

/// Whether a peer can take a request now. A peer that was lost is left out of the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Listed, and being dialled for the first time. Requests with no other candidate wait for it.
    Connecting,
    /// It answers.
    Connected,
}

/// A service that a peer offers.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The service's name, such as `llm`.
    pub service: String,
    /// Its identity groups, such as `model=Qwen/Qwen3-8B`.
    pub groups: Vec<String>,
    /// The context of each of `groups`, in tokens. One that is zero or missing is not known.
    pub contexts: Vec<u32>,
    /// What it can continue of each of `groups`. One that is missing is nothing.
    pub continues: Vec<Abilities>,
    /// Its share under weighted routing.
    pub weight: u32,
    /// Its share under `max-flow`: the flow that the plan gives it.
    pub flow: f32,
}

impl Offer {
    /// An offer with an even share, whose contexts are not known.
    pub fn new(service: &str, groups: &[impl ToString]) -> Self {
        Self {
            service: service.to_owned(),
            groups: groups.iter().map(ToString::to_string).collect(),
            contexts: Vec::new(),
            continues: Vec::new(),
            weight: 1,
            flow: 1.0,
        }
    }
}

/// An engine beside this node. Several may share a name; their groups then tell them apart.
#[derive(Clone, Debug)]
pub struct LocalService {
    /// The service's name.
    pub name: String,
    /// Its identity groups.
    pub groups: Vec<String>,
    /// The context of each of `groups`, as in [`Offer::contexts`].
    pub contexts: Vec<u32>,
    /// The models that it must be asked for under another name, with that name.
    pub sent_as: Arc<BTreeMap<String, String>>,
    /// Where it listens, the address that last answered first.
    pub addrs: Vec<Endpoint>,
    /// Who may hold that address, if it is on this machine.
    pub accounts: Accounts,
    /// The `Host` header that it is sent.
    pub authority: String,
    /// It is not sent `Origin`, which it would refuse although the client has been let in.
    pub hides_origin: bool,
    /// The routes that it must be asked without `/v1`.
    pub unversioned: &'static [&'static str],
    /// How it keeps teams' cached prompts apart.
    pub cache: CacheControl,
    /// The pages that may have its own figures of its load.
    pub figure_paths: &'static [&'static str],
    /// Sent to it as a bearer token.
    pub api_key: Option<String>,
    /// How many requests it is given at once; zero if there is no limit.
    pub max_concurrency: u32,
    /// What requests have shown of it.
    pub signs: EngineSigns,
}

/// Flags that the data plane sets and an engine's monitor clears. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct EngineSigns {
    /// It has given content, so it is alive.
    pub has_given_content: Arc<AtomicBool>,
    /// It has answered as if it lacked a model. Whoever sets this sends
    /// [`Call::ListModels`](crate::Call::ListModels).
    pub lacks_model: Arc<AtomicBool>,
    /// Whose prompts it has cached, if it has one cache for all.
    pub cache_owner: Arc<CacheOwner>,
}

/// Where an engine listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// An address and a port.
    Tcp(SocketAddr),
    /// The path of a Unix socket.
    Unix(Arc<Path>),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(addr) => addr.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The routing parameters that can change while the node runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Routing {
    /// The name of the load-balancing policy.
    pub policy: String,
    /// Its module, if it is `wasm:FILE`.
    pub plugin: Option<Arc<Plugin>>,
    /// Pick in proportion to weight, instead of by `policy`.
    pub weighted: bool,
    /// Whether a failed attempt is followed by another.
    pub retry_enabled: bool,
    /// Attempts after the first.
    pub max_retries: u32,
    /// Also retry a request that an engine may have begun.
    pub retry_after_send: bool,
    /// When to shed load.
    pub admission: Admission,
    /// How many requests may wait for a free worker.
    pub queue_limit: u32,
    /// How long each may wait.
    pub queue_timeout: Duration,
    /// A worker that keeps streams waiting this long, without a token for any, is ejected.
    pub stall_timeout: Duration,
    /// A stream that has been silent for this long gets a comment.
    pub stream_keep_alive: Option<Duration>,
    /// A stream that loses its worker goes on at another.
    pub resume: bool,
    /// When a request with no first token is also sent to a second worker.
    pub hedge_after: HedgeAfter,
    /// The share of requests that may be hedged, from 0 to 1.
    pub hedge_budget: f64,
    /// How many workers `X-Otela-Race` may start at once.
    pub max_race: u32,
}

/// A policy in WebAssembly.
#[derive(Debug)]
pub struct Plugin {
    /// The module, in binary form.
    pub bytes: Vec<u8>,
    /// Picks for which another policy had to stand in.
    pub faults: AtomicU64,
}

impl Plugin {
    /// What a policy's name starts with, if the rest is the path of a module.
    pub const PREFIX: &str = "wasm:";

    /// Takes a module that has been checked.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            faults: AtomicU64::new(0),
        }
    }
}

/// Loading a file again gives another plugin, which starts afresh.
impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// When to hedge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HedgeAfter {
    /// Never.
    Off,
    /// When a request has waited longer than nearly all of its kind do.
    Auto,
    /// After this long.
    Fixed(Duration),
}

impl Routing {
    /// Whether a request that an engine may have begun can be sent again.
    pub fn allows_resending(&self) -> bool {
        self.retry_enabled && self.retry_after_send
    }

    /// Whether no failure is retried, so that a worker must not send a request twice either.
    pub fn sends_once(&self) -> bool {
        !self.allows_resending() || self.max_retries == 0
    }
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            policy: "random".to_owned(),
            plugin: None,
            weighted: false,
            retry_enabled: true,
            max_retries: 3,
            retry_after_send: true,
            admission: Admission::default(),
            queue_limit: 1024,
            queue_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(60),
            stream_keep_alive: None,
            resume: false,
            hedge_after: HedgeAfter::Off,
            hedge_budget: 0.05,
            max_race: 1,
        }
    }
}
