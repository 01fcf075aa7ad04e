//! The settings of the control plane, already parsed.

mod source;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use otela_common::api::Explanation;
use otela_common::dialect::Dialect;
use otela_common::tenants::Models;
use otela_common::{Accounts, Keypair, Plugin, Routing, Snapshot};
use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

pub use self::source::{BootstrapError, BootstrapSource};
pub(crate) use self::source::{Source, parse_multiaddr};
use crate::Security;
use crate::store::Store;

const LOCAL_PORT: u16 = 43905;

type Explain = fn((&Snapshot, &Models), &str, &[u8], &[u8]) -> Result<Explanation, String>;

type WalletTest = dyn Fn(Option<&str>) -> bool + Send + Sync;

/// Everything [`start`](crate::start) needs. Begin with [`Config::new`], then set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The node's identity.
    pub keypair: Keypair,
    /// The address that the mesh listens on. `0.0.0.0` and `::` both mean IPv4 and IPv6.
    pub bind: IpAddr,
    /// The port that the data plane really listens on.
    pub http_port: u16,
    /// The mesh's TCP port. Zero picks a free one.
    pub tcp_port: u16,
    /// The mesh's QUIC port. Zero picks a free one.
    pub udp_port: u16,
    /// The mesh's WebSocket port, if it has one. Zero picks a free one.
    pub ws_port: Option<u16>,
    /// `HOST` or `HOST:PORT` of a proxy that ends TLS in front of `ws_port`.
    pub ws_domain: Option<String>,
    /// The role that the operator asked for.
    pub role: Role,
    /// Whom the node dials.
    pub mode: Mode,
    /// An IP address or DNS name at which others can dial this node.
    pub public_addr: Option<String>,
    /// Whether others can dial this node.
    pub reachability: Reachability,
    /// Where the first peers are found.
    pub bootstraps: Vec<BootstrapSource>,
    /// Free text for this node's record.
    pub labels: BTreeMap<String, String>,
    /// Put the machine's GPUs, memory and SLURM job in the record. It runs the GPU vendors' programs.
    pub describe_machine: bool,
    /// The engines beside this node.
    pub services: Vec<ServiceConfig>,
    /// The routing parameters at start-up.
    pub routing: Routing,
    /// The names that `routing.policy` may be changed to.
    pub policies: Vec<String>,
    /// Reads and checks the file of a policy `wasm:FILE`.
    pub load_plugin: fn(&str) -> Result<Arc<Plugin>, String>,
    /// Tells how a request for a service would be routed, given its HTTP head and its body.
    pub explain: Explain,
    /// The requests a second that this node's network link carries, for `max-flow`.
    pub link_capacity: Option<f64>,
    /// Nodes that give the same name share that capacity.
    pub link_name: Option<String>,
    /// Whether the node serves only its own machine, so that it invites no worker.
    pub is_alone: bool,
    /// What a write to the API must carry. Without one, nobody may write.
    pub admin_token: Option<String>,
    /// A head's keys, teams, usage and stored routing.
    pub store: Option<Store>,
    /// Whom the node lets in and trusts.
    pub security: Security,
    /// Whether a peer with this wallet, or none, may use the engines, and so read their metrics.
    pub serves_wallet: Arc<WalletTest>,
    /// How engines' metrics are gathered and offered.
    pub metrics: MetricsConfig,
    /// The server whose `/status` is given as `/v1/system/stats`, in place of this machine's.
    pub ingest_url: Option<String>,
    /// The release, for this node's record.
    pub version: String,
    /// The commit that was built, for this node's record.
    pub commit: String,
}

impl Config {
    /// The defaults: no bootstrap, no service, and the usual ports on every interface.
    pub fn new(keypair: Keypair) -> Self {
        Self {
            keypair,
            bind: Ipv4Addr::UNSPECIFIED.into(),
            http_port: 8092,
            tcp_port: 43905,
            udp_port: 59820,
            ws_port: None,
            ws_domain: None,
            role: Role::Worker,
            mode: Mode::Node,
            public_addr: None,
            reachability: Reachability::Auto,
            bootstraps: Vec::new(),
            labels: BTreeMap::new(),
            describe_machine: false,
            services: Vec::new(),
            routing: Routing::default(),
            policies: vec![Routing::default().policy],
            load_plugin: |_| Err("this node cannot run WebAssembly".to_owned()),
            explain: |_, _, _, _| Err("this node routes no requests".to_owned()),
            link_capacity: None,
            link_name: None,
            is_alone: false,
            admin_token: None,
            store: None,
            security: Security::default(),
            serves_wallet: Arc::new(|_| true),
            metrics: MetricsConfig::default(),
            ingest_url: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            commit: String::new(),
        }
    }

    /// The role that the node plays.
    pub fn effective_role(&self) -> Role {
        (self.role).in_effect(!self.services.is_empty(), self.public_addr.is_some())
    }

    /// The sources that the mode leaves in force, without any that name only this node.
    pub(crate) fn sources(&self) -> Vec<BootstrapSource> {
        let own_id = self.keypair.public().to_peer_id();
        let sources = self.bootstraps.iter().filter(|it| !it.names(own_id));
        match self.mode {
            Mode::Node => sources.cloned().collect(),
            Mode::Local if self.tcp_port != LOCAL_PORT => {
                let host = Multiaddr::from(Ipv4Addr::LOCALHOST);
                let addr = host.with(Protocol::Tcp(LOCAL_PORT));
                vec![BootstrapSource(Source::Addr(addr))]
            }
            Mode::Local | Mode::Standalone => Vec::new(),
        }
    }

    /// A node with no engine of its own is there to dispatch, unless it is a relay.
    pub(crate) fn always_dispatches(&self) -> bool {
        match self.effective_role() {
            Role::Head => true,
            Role::Relay => false,
            Role::Worker => self.services.is_empty(),
        }
    }

    pub(crate) fn needs_relay(&self) -> bool {
        match self.reachability {
            Reachability::Auto => match self.role {
                Role::Head => false,
                // Its address may mean nothing outside its cluster.
                Role::Relay => true,
                Role::Worker => self.public_addr.is_none(),
            },
            chosen => chosen == Reachability::Private,
        }
    }

    /// A node with no engine relays unasked, since OpenTela's relay configurations name no role.
    pub(crate) fn relays_circuits(&self) -> bool {
        self.role == Role::Relay || self.services.is_empty() || !self.needs_relay()
    }
}

/// How a node gathers the metrics of workers' engines.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetricsConfig {
    /// Whether it does. Its own engines' are offered to others either way.
    pub aggregate: bool,
    /// The time between two rounds; not zero.
    pub interval: Duration,
    /// How long one worker may take.
    pub timeout: Duration,
    /// How many workers are asked at once; not zero.
    pub concurrency: usize,
    /// The path at which an engine serves them.
    pub path: String,
}

impl Default for MetricsConfig {
    fn default() -> Self {
        Self {
            aggregate: false,
            interval: Duration::from_secs(30),
            timeout: Duration::from_secs(5),
            concurrency: 10,
            path: "/metrics".to_owned(),
        }
    }
}

/// A node's part in the mesh. Any of them can dispatch a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Takes clients' requests. Every worker connects to it.
    Head,
    /// Connects a cluster's workers to the heads.
    Relay,
    /// Offers services, or only dispatches. A role from a later release reads as this one.
    #[default]
    #[serde(other)]
    Worker,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Head, Self::Relay, Self::Worker];

    /// The role that a node plays: one with a public address and no service is a head unasked.
    pub fn in_effect(self, has_service: bool, has_public_addr: bool) -> Self {
        match self {
            Self::Worker if !has_service && has_public_addr => Self::Head,
            role => role,
        }
    }
}

/// Whom a node dials at start-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Its bootstrap sources.
    #[default]
    Node,
    /// Only the node at `127.0.0.1:43905`, whatever its peer ID.
    Local,
    /// Nobody. Others can still dial it.
    Standalone,
}

/// Whether other nodes can dial this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reachability {
    /// Public for heads and for workers with a public address; private otherwise.
    #[default]
    Auto,
    /// They can, so it needs no relay.
    Public,
    /// They may not, so it keeps a reservation on a relay.
    Private,
}

/// One engine beside this node. Begin with [`ServiceConfig::new`], then set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServiceConfig {
    /// The service's name. The models of `llm` are discovered.
    pub name: String,
    /// The engine's host name or IP address.
    pub host: String,
    /// The engine's port.
    pub port: u16,
    /// The engine's Unix socket, which takes the place of `host` and `port`.
    pub socket: Option<Arc<Path>>,
    /// Who may hold the port or the socket, if it is on this machine.
    pub accounts: Accounts,
    /// Any 2xx reply to this path means healthy. A missing leading slash is added. If it is
    /// empty, an open port is enough. Without one, the engine's own is used.
    pub health_path: Option<String>,
    /// What the engine is. Without it, that of `llm` is detected.
    pub engine: Option<&'static Dialect>,
    /// The time between checks of a healthy engine.
    pub health_interval: Duration,
    /// Failed checks in a row that withdraw the service. A refused connection does so at once.
    pub health_failures: u32,
    /// Its identity groups; for `llm`, in addition to the discovered models.
    pub identity_groups: Vec<String>,
    /// Sent to the engine as a bearer token.
    pub api_key: Option<String>,
    /// Its share under weighted routing.
    pub weight: u32,
    /// How many requests it is given at once, by all dispatchers together; zero for no limit.
    pub max_concurrency: u32,
    /// The requests a second that it can serve, for `max-flow`. Without it, its weight counts.
    pub capacity: Option<f64>,
    /// Its models may be tried, and then continue answers that other workers began.
    pub resumes: bool,
}

impl ServiceConfig {
    /// An engine on `localhost`, with the default health check.
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self {
            name: name.into(),
            host: "localhost".to_owned(),
            port,
            socket: None,
            accounts: Accounts::Usual,
            health_path: None,
            engine: None,
            health_interval: Duration::from_secs(30),
            health_failures: 3,
            resumes: true,
            identity_groups: Vec::new(),
            api_key: None,
            weight: 1,
            max_concurrency: 0,
            capacity: None,
        }
    }

    /// An engine on a Unix socket. The node's record has the path as its host, and port zero.
    pub fn on_socket(name: impl Into<String>, path: &Path) -> Self {
        Self {
            host: format!("unix:{}", path.display()),
            socket: Some(path.into()),
            ..Self::new(name, 0)
        }
    }
}
