//! The table of settings. One row gives a setting its `cfg.yaml` key, its `OF_` variable, its
//! help, its default and its typed field; `flag` in front adds a flag of the same name.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use otela_common::yaml::Problem;
use otela_common::{Accounts, HedgeAfter, Networks, Origins};
use otela_controlplane::{BootstrapSource, Mode, Reachability, Role};
use otela_dataplane::{Driver, Ebpf, EngineRoutes, LinkTransport};
use tracing::level_filters::LevelFilter;

use super::choices::{AccessPolicy, Component, Engine, Policy};
use super::kinds::{Entries, Groups, Kind, MeshSecrets};
use super::reader::Reader;
use super::scalars::{
    Account, CommandLine, Domain, Hex32, Host, Moment, OrDefault, Period, PublicHost, Rate, Secret,
    ServiceName, Share, Size, SocketPath, StoreUrl, TimeOrOff, Token, Url,
};

pub(super) struct Row {
    pub(super) key: &'static str,
    pub(super) help: &'static str,
    /// As a user would write it; empty if there is none.
    pub(super) default: &'static str,
    pub(super) flag: bool,
    pub(super) collection: bool,
    pub(super) map: bool,
}

macro_rules! table {
    ($name:ident { $(#[doc = $help:literal] $($flag:ident)? $key:literal
        => $field:ident: $kind:ty $(= $default:literal)?;)* }) => {
        pub(crate) struct $name {
            $(#[doc = $help] pub(crate) $field: $kind,)*
        }

        impl $name {
            pub(super) const ROWS: &[Row] = &[$(Row {
                key: $key,
                help: $help.trim_ascii(),
                default: concat!($($default)?),
                flag: !stringify!($($flag)?).is_empty(),
                collection: <$kind as Kind>::COLLECTION,
                map: <$kind as Kind>::MAP,
            },)*];

            pub(super) fn read(reader: &mut Reader) -> Result<Self, Problem> {
                Ok(Self { $($field: reader.read($key, concat!($($default)?))?,)* })
            }
        }
    };
}

table!(Settings {
    /// The HTTP port; 0 picks a free one
    flag "port" => port: u16 = "8092";
    /// The address of every listener; 127.0.0.1 without a role, public-addr or bootstrap, else 0.0.0.0
    flag "bind" => bind: Option<IpAddr>;
    /// The address of the HTTP port, if it differs from bind
    "http_bind" => http_bind: Option<IpAddr>;
    /// The mesh's TCP port; 0 picks a free one
    flag "tcpport" => tcp_port: u16 = "43905";
    /// The mesh's QUIC port; 0 picks a free one
    flag "udpport" => udp_port: u16 = "59820";
    /// The mesh's WebSocket port; 0 picks a free one
    flag "wsport" => ws_port: Option<u16>;
    /// HOST or HOST:PORT of a proxy that ends TLS in front of wsport
    "ws_domain" => ws_domain: Option<Domain>;
    /// The IP address or DNS name at which other nodes reach this one
    flag "public-addr" => public_addr: Option<PublicHost>;
    /// Whether other nodes can dial this one: auto, public or private
    "reachability" => reachability: Reachability = "auto";
    /// The node's part in the mesh: worker, head or relay
    flag "role" => role: Role = "worker";
    /// Whom to dial: node or full (the bootstraps), local (127.0.0.1:43905) or standalone (nobody)
    flag "mode" => mode: Mode = "node";
    /// What to run: server (a node), ingress (only /health and /status, on ingest.port) or all
    flag "component" => component: Component = "server";
    /// Any text, from which the node's key is derived; 0 uses the key file
    flag "seed" => seed: String = "0";
    /// Mixed into the seed; for a seed of under 32 characters, by default identity-secret in the config folder
    "identity.secret" => identity_secret: Option<Secret>;
    /// Free text for the node's record, as KEY=VALUE; repeatable
    flag "labels" => labels: BTreeMap<String, String>;

    /// A node to join: a multiaddr, the URL of a list, or dnsaddr://HOST; repeatable
    flag "bootstrap.addr" => bootstrap_addr: Vec<BootstrapSource>;
    /// Added to bootstrap.addr
    "bootstrap.addrs" => bootstrap_addrs: Vec<BootstrapSource>;
    /// Added to bootstrap.addr
    flag "bootstrap.source" => bootstrap_source: Vec<BootstrapSource>;
    /// Added to bootstrap.addr
    "bootstrap.sources" => bootstrap_sources: Vec<BootstrapSource>;
    /// Added to bootstrap.addr
    flag "bootstrap.static" => bootstrap_static: Vec<BootstrapSource>;

    /// A command to run beside the node, quoted as in a shell; the node exits when it does
    flag "subprocess" => subprocess: Option<CommandLine>;
    /// More engines: a list of maps, each with the keys of service
    "services" => services: Entries;

    /// How a worker is picked: random, round-robin, shortest-queue, least-recent, p2c, peak-ewma, session, cache-aware, max-flow or wasm:FILE
    flag "lb-policy" => policy: Policy = "random";
    /// Pick workers by their service.weight, free slots and latency, instead of by lb-policy
    "scalability.weighted_routing" => weighted_routing: bool = "false";
    /// Refuse a share of requests while fewer workers are available than expected
    "scalability.admission_control" => admission_control: bool = "false";
    /// How many workers a request should have to choose from
    "scalability.expected_workers" => expected_workers: u32 = "0";
    /// Replaces expected_workers for some identity groups: a map from group to count
    "scalability.expected_workers_by_group" => expected_by_group: BTreeMap<String, u32>;
    /// Try another worker when an engine may have begun a request, and fails before the client has a byte
    "routing.retry_enabled" => retry_enabled: bool = "true";
    /// Such attempts after the first. A refusal that no engine saw does not count.
    "routing.max_retries" => max_retries: u32 = "3";
    /// Also retry a request that an engine may have begun
    "routing.retry_after_send" => retry_after_send: bool = "true";
    /// How many requests may wait for a free worker
    "routing.queue_limit" => queue_limit: u32 = "1024";
    /// How long a request may wait for a free worker
    "routing.queue_timeout" => queue_timeout: Period = "30s";
    /// A worker that keeps streams waiting this long, without a token for any, is ejected
    "routing.stall_timeout" => stall_timeout: Period = "1m";
    /// A stream that has been silent for this long gets a comment, so that proxies keep it open: off or a time
    "routing.stream_keep_alive" => stream_keep_alive: TimeOrOff = "off";
    /// Continue a stream on another worker when its own fails, stalls or leaves
    "routing.resume" => resume: bool = "false";
    /// When a request with no first token also goes to a second worker: off, auto or a time
    "routing.hedge_after" => hedge_after: HedgeAfter = "off";
    /// The share of requests that may be hedged
    "routing.hedge_budget" => hedge_budget: Share = "5%";
    /// How many workers X-Otela-Race may start at once
    "routing.max_race" => max_race: NonZeroU32 = "1";

    /// The largest request body, also after decoding
    "routing.max_request_bytes" => max_request_bytes: Size = "128MiB";
    /// The most that all request bodies together may hold in memory
    "routing.max_buffered_bytes" => max_buffered_bytes: Size = "1GiB";
    /// The largest request head
    "routing.max_header_bytes" => max_header_bytes: Size = "64KiB";
    /// The time for a request head, from its first byte
    "routing.header_timeout" => header_timeout: Period = "30s";
    /// The longest silence in a request body
    "routing.body_timeout" => body_timeout: Period = "30s";
    /// How long an idle client connection stays open
    "routing.keep_alive_timeout" => keep_alive_timeout: Period = "2m";
    /// How long an engine may take to begin its reply
    "routing.first_byte_timeout" => first_byte_timeout: Period = "1h";
    /// The longest that an engine may be silent in a reply, or a client take nothing of it
    "routing.stream_idle_timeout" => stream_idle_timeout: Period = "10m";

    /// The I/O driver: auto, io_uring or epoll
    "dataplane.driver" => driver: Driver = "auto";
    /// Threads that forward requests; 1 on workers and relays, else one for each core
    "dataplane.threads" => threads: Option<NonZeroU16>;
    /// What links to workers run over: auto, direct or mesh
    "link.transport" => link_transport: LinkTransport = "auto";
    /// How long an unused link stays open
    "link.idle_timeout" => link_idle_timeout: Period = "3m";
    /// The requests a second that this node's network connection carries, for max-flow
    "link.capacity" => link_capacity: Option<Rate>;
    /// Nodes that give the same name share one link.capacity
    "link.name" => link_name: Option<String>;

    /// How long requests are still taken after SIGTERM; 5s on heads, else 0s
    "shutdown.grace" => grace: Option<Duration>;
    /// How long open requests then have to finish
    "shutdown.drain_timeout" => drain_timeout: Duration = "10m";
    /// The bearer token that reads and changes the node; by default admin-token in the config folder
    "security.admin_token" => admin_token: Option<Token>;
    /// Only nodes that hold it can join; a list of two during a rotation
    "mesh.secret" => mesh_secrets: MeshSecrets;
    /// A file with one such secret a line; by default mesh-secret in the config folder, which a head makes
    "mesh.secret_file" => mesh_secret_file: Option<String>;
    /// Let any node join, offer a model and receive prompts, without the secret
    "mesh.open" => mesh_is_open: bool = "false";
    /// Refuse peers whose executable is not signed by one of security.trusted_build_keys
    "security.require_signed_binary" => require_signed_binary: bool = "false";
    /// Public keys, as otela attest keygen prints them
    "security.trusted_build_keys" => trusted_build_keys: Vec<Hex32>;
    /// Signed builds that are refused too, by the sha256 that otela attest prints
    "security.revoked_builds" => revoked_builds: Vec<Hex32>;
    /// The public key of the wallet that vouches for this node
    flag "wallet.account" => wallet_account: Option<Account>;
    /// That wallet's keypair file, if it is not in the config folder
    flag "account.wallet" => wallet_file: Option<String>;
    /// Wallets whose nodes get trust level 2, besides this node's own
    "trusted_wallets" => trusted_wallets: Vec<Account>;

    /// The file that otela keys manages; by default api-keys.json in the config folder
    "security.api_keys_file" => api_keys_file: Option<String>;
    /// A service that checks clients' tokens
    "security.auth_url" => auth_url: Option<Url>;
    /// Forward and read without a key or token, until there are keys or an auth_url; true only on a node that serves just its own machine
    "security.allow_anonymous" => allow_anonymous: Option<bool>;
    /// Origins or host names, besides the local ones, by which a node that serves just its own machine may be called
    "security.allowed_origins" => allowed_origins: Origins;
    /// Paths of an llm engine that clients may call besides those that infer, each with what lies below it; or all
    "security.engine_routes" => engine_routes: EngineRoutes;
    /// Limit the requests of each client address
    "security.rate_limit.enabled" => rate_limit_enabled: bool = "false";
    /// The steady rate
    "security.rate_limit.requests_per_second" => rate_limit: OrDefault<Rate> = "100";
    /// How many requests may come at once
    "security.rate_limit.burst" => rate_limit_burst: OrDefault<NonZeroU32> = "200";
    /// Addresses or CIDR ranges whose X-Forwarded-For is believed
    "security.trusted_proxies" => trusted_proxies: Networks;
    /// Client connections in all; by default it follows the limit on open files
    "security.max_connections" => max_connections: Option<NonZeroU32>;
    /// Client connections from one address; 0 is no limit
    "security.max_connections_per_address" => max_connections_per_address: u32 = "1024";
    /// Whose requests this node's engines take: any, self, whitelist or blacklist
    "security.access_control.policy" => access_policy: AccessPolicy = "any";
    /// The wallets that policy whitelist admits
    "security.access_control.whitelist" => whitelist: Vec<Account>;
    /// The wallets that policy blacklist refuses
    "security.access_control.blacklist" => blacklist: Vec<Account>;
    /// A PEM file with the certificate chain for HTTPS
    "tls.cert" => tls_cert: Option<String>;
    /// A PEM file with its private key
    "tls.key" => tls_key: Option<String>;

    /// A PostgreSQL database that heads share, as postgres://USER:PASSWORD@HOST/NAME; else a head has SQLite
    "store.url" => store_url: Option<StoreUrl>;
    /// The folder of a head's SQLite store, or of its last copy of a shared one; by default the config folder
    "store.dir" => store_dir: Option<String>;

    /// Measure the network to each peer with eBPF: auto, on or off
    "telemetry.ebpf" => ebpf: Ebpf = "auto";
    /// Add Server-Timing to forwarded replies
    "observability.timing_headers" => timing_headers: bool = "false";
    /// A file that gets one JSON line for each request, or - for standard output
    "observability.access_log" => access_log: Option<String>;
    /// Gather the metrics of workers' engines into /metrics
    "metrics.aggregation_enabled" => aggregation_enabled: bool = "false";
    /// The time between two such gatherings
    "metrics.scrape_interval_seconds" => scrape_interval: NonZeroU32 = "30";
    /// How long one worker may take
    "metrics.scrape_timeout_seconds" => scrape_timeout: NonZeroU32 = "5";
    /// How many workers are asked at once
    "metrics.max_concurrent_scrapes" => max_concurrent_scrapes: NonZeroU32 = "10";
    /// The path of an engine's metrics
    "metrics.worker_metrics_path" => worker_metrics_path: String = "/metrics";
    /// The port of /health and /status, with component ingress or all
    "ingest.port" => ingest_port: u16 = "8081";
    /// Where /v1/system/stats takes its figures from, if not from this node
    flag "ingest.url" => ingest_url: Option<Url>;
    /// The least that is logged: error, warn, info, debug or trace
    flag "loglevel" => log_level: LevelFilter = "info";
    /// Log at level debug at least
    "debug" => debug: bool = "false";
    /// Log one JSON object a line
    "production_logging" => production_logging: bool = "false";
});

table!(Service {
    /// The service that the local engine offers, such as llm
    flag "service.name" => name: Option<ServiceName>;
    /// The engine's port
    flag "service.port" => port: Option<NonZeroU16>;
    /// The engine's IP address or DNS name
    flag "service.host" => host: Host = "localhost";
    /// The engine's Unix socket, in place of its host and port
    flag "service.socket" => socket: Option<SocketPath>;
    /// The account that runs the engine on this machine, if it is another person's: a name, a uid or any
    flag "service.user" => user: Option<Accounts>;
    /// Requests that it takes: KEY=VALUE, KEY=* or all; repeatable; for llm, besides its models
    flag "service.identity_group" => identity_groups: Groups;
    /// What the engine is: vllm, sglang, llama.cpp, ollama, tgi or generic; auto detects it
    flag "service.engine" => engine: Engine = "auto";
    /// Any 2xx reply to this path means that the engine is healthy; else /health, or / for Ollama
    flag "service.health_path" => health_path: Option<String>;
    /// The time between health checks
    flag "service.health_interval" => health_interval: Period = "30s";
    /// Failed checks in a row that withdraw the service
    flag "service.health_failures" => health_failures: NonZeroU32 = "3";
    /// Its share of requests under scalability.weighted_routing
    flag "service.weight" => weight: u32 = "1";
    /// How many requests it is given at once, by all heads together; 0 is no limit
    flag "service.max_concurrency" => max_concurrency: u32 = "0";
    /// The requests a second that it can serve, for max-flow; else its weight counts
    "service.capacity" => capacity: Option<Rate>;
    /// Try with a few tokens whether its models can continue cut answers, once a head has routing.resume
    "service.resume" => resume: bool = "true";
    /// When its job ends: a time with its zone, Unix seconds, or a time from now; else SLURM is asked
    flag "service.expires_at" => expires_at: Option<Moment>;
    /// Sent to the engine as a bearer token
    "service.api_key" => api_key: Option<Token>;
});
