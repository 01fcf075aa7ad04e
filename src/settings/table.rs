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
    /// The address that every port listens on; by default 0.0.0.0, or 127.0.0.1 on a node with no role, public-addr or bootstrap
    flag "bind" => bind: Option<IpAddr>;
    /// The address of the HTTP port, if it differs from bind
    "http_bind" => http_bind: Option<IpAddr>;
    /// The mesh's TCP port; 0 picks a free one
    flag "tcpport" => tcp_port: u16 = "43905";
    /// The mesh's QUIC port; 0 picks a free one
    flag "udpport" => udp_port: u16 = "59820";
    /// The mesh's WebSocket port; 0 picks a free one
    flag "wsport" => ws_port: Option<u16>;
    /// The HOST or HOST:PORT of a proxy that ends TLS in front of wsport
    "ws_domain" => ws_domain: Option<Domain>;
    /// The IP address or DNS name at which other nodes reach this one
    flag "public-addr" => public_addr: Option<PublicHost>;
    /// Whether other nodes can dial this one: auto, public or private
    "reachability" => reachability: Reachability = "auto";
    /// The node's role in the mesh: worker, head or relay
    flag "role" => role: Role = "worker";
    /// Which nodes to dial: the bootstraps (node or full), only 127.0.0.1:43905 (local), or none (standalone)
    flag "mode" => mode: Mode = "node";
    /// What to run: a node (server), only a server for /health and /status on ingest.port (ingress), or both (all)
    flag "component" => component: Component = "server";
    /// Any text, from which the node's key is derived; with 0, the node uses its key file instead
    flag "seed" => seed: String = "0";
    /// A secret that is mixed into the seed; a seed of under 32 characters uses the file identity-secret in the config folder by default
    "identity.secret" => identity_secret: Option<Secret>;
    /// Free text for the node's record, as KEY=VALUE; repeatable
    flag "labels" => labels: BTreeMap<String, String>;

    /// A node to join: a multiaddr, the URL of a list, or dnsaddr://HOST; repeatable
    flag "bootstrap.addr" => bootstrap_addr: Vec<BootstrapSource>;
    /// More nodes to join, in addition to bootstrap.addr
    "bootstrap.addrs" => bootstrap_addrs: Vec<BootstrapSource>;
    /// More nodes to join, in addition to bootstrap.addr
    flag "bootstrap.source" => bootstrap_source: Vec<BootstrapSource>;
    /// More nodes to join, in addition to bootstrap.addr
    "bootstrap.sources" => bootstrap_sources: Vec<BootstrapSource>;
    /// More nodes to join, in addition to bootstrap.addr
    flag "bootstrap.static" => bootstrap_static: Vec<BootstrapSource>;

    /// A command to run beside the node, such as its engine, quoted as in a shell; the node exits when the command does
    flag "subprocess" => subprocess: Option<CommandLine>;
    /// Further engines, as a list of maps that each have the keys of the section service
    "services" => services: Entries;

    /// How a worker is picked: random, round-robin, shortest-queue, least-recent, p2c, peak-ewma, session, cache-aware, max-flow or wasm:FILE
    flag "lb-policy" => policy: Policy = "random";
    /// Pick workers by their service.weight, free slots and latency, instead of by lb-policy
    "scalability.weighted_routing" => weighted_routing: bool = "false";
    /// Refuse a share of requests while fewer workers are available than expected
    "scalability.admission_control" => admission_control: bool = "false";
    /// How many workers admission control expects a request to be able to choose from
    "scalability.expected_workers" => expected_workers: u32 = "0";
    /// A map from identity group to the number that replaces expected_workers for that group
    "scalability.expected_workers_by_group" => expected_by_group: BTreeMap<String, u32>;
    /// Try another worker when an engine fails a request before the client has received a byte
    "routing.retry_enabled" => retry_enabled: bool = "true";
    /// How many retries a request may have; an attempt that reached no engine does not count
    "routing.max_retries" => max_retries: u32 = "3";
    /// Allow a request to reach more than one engine; false turns off retries, hedges and races
    "routing.retry_after_send" => retry_after_send: bool = "true";
    /// How many requests may wait for a free worker
    "routing.queue_limit" => queue_limit: u32 = "1024";
    /// How long a request may wait for a free worker
    "routing.queue_timeout" => queue_timeout: Period = "30s";
    /// Eject a worker that has kept its streams waiting for this long without sending a token for any
    "routing.stall_timeout" => stall_timeout: Period = "1m";
    /// Send a comment into a stream that has been silent for this long, so that proxies keep it open: off or a time
    "routing.stream_keep_alive" => stream_keep_alive: TimeOrOff = "off";
    /// Continue a stream on another worker when its worker fails, stalls or leaves
    "routing.resume" => resume: bool = "false";
    /// Also send a request to a second worker if it has no first token after this long: off, auto or a time
    "routing.hedge_after" => hedge_after: HedgeAfter = "off";
    /// The share of requests that may be hedged
    "routing.hedge_budget" => hedge_budget: Share = "5%";
    /// On how many workers at once a client may start a request, with the header X-Otela-Race
    "routing.max_race" => max_race: NonZeroU32 = "1";

    /// The largest request body, both before and after it is decompressed
    "routing.max_request_bytes" => max_request_bytes: Size = "128MiB";
    /// The most that all request bodies together may hold in memory
    "routing.max_buffered_bytes" => max_buffered_bytes: Size = "1GiB";
    /// The largest size of a request's first line and headers together
    "routing.max_header_bytes" => max_header_bytes: Size = "64KiB";
    /// How long a client may take to send a request's headers, from their first byte
    "routing.header_timeout" => header_timeout: Period = "30s";
    /// How long a client may pause while it sends a request's body
    "routing.body_timeout" => body_timeout: Period = "30s";
    /// How long an idle client connection stays open
    "routing.keep_alive_timeout" => keep_alive_timeout: Period = "2m";
    /// How long an engine may take to begin its reply
    "routing.first_byte_timeout" => first_byte_timeout: Period = "1h";
    /// How long an engine may be silent during a reply, and how long a client may stop reading one
    "routing.stream_idle_timeout" => stream_idle_timeout: Period = "10m";

    /// The I/O driver: auto, io_uring or epoll
    "dataplane.driver" => driver: Driver = "auto";
    /// How many threads forward requests; by default 1 on workers and relays, and otherwise one for each core
    "dataplane.threads" => threads: Option<NonZeroU16>;
    /// How links reach workers: over their own TCP connection (direct), inside the mesh connection (mesh), or whichever works (auto)
    "link.transport" => link_transport: LinkTransport = "auto";
    /// How long an unused link stays open
    "link.idle_timeout" => link_idle_timeout: Period = "3m";
    /// How many requests a second this node's network connection can carry, for the policy max-flow
    "link.capacity" => link_capacity: Option<Rate>;
    /// A name for that network connection; nodes that give the same name share one link.capacity
    "link.name" => link_name: Option<String>;

    /// How long the node still takes new requests after SIGTERM; by default 5s on heads, and otherwise 0s
    "shutdown.grace" => grace: Option<Duration>;
    /// How long open requests have to finish after shutdown.grace
    "shutdown.drain_timeout" => drain_timeout: Duration = "10m";
    /// The bearer token that is needed to read or change the node; by default the file admin-token in the config folder
    "security.admin_token" => admin_token: Option<Token>;
    /// The secret that a node needs to join the mesh; during a rotation, a list of two
    "mesh.secret" => mesh_secrets: MeshSecrets;
    /// A file with one mesh secret on each line; by default mesh-secret in the config folder, which a head makes
    "mesh.secret_file" => mesh_secret_file: Option<String>;
    /// Let any node join, offer a model and receive prompts, without the secret
    "mesh.open" => mesh_is_open: bool = "false";
    /// Refuse peers whose executable is not signed by one of security.trusted_build_keys
    "security.require_signed_binary" => require_signed_binary: bool = "false";
    /// The public keys whose signed builds are accepted, as otela attest keygen prints them
    "security.trusted_build_keys" => trusted_build_keys: Vec<Hex32>;
    /// Builds to refuse although they are signed, each by the sha256 that otela attest prints
    "security.revoked_builds" => revoked_builds: Vec<Hex32>;
    /// The public key of the wallet that vouches for this node
    flag "wallet.account" => wallet_account: Option<Account>;
    /// The keypair file of the wallet that vouches for this node, if that file is not in the config folder
    flag "account.wallet" => wallet_file: Option<String>;
    /// The wallets whose nodes get trust level 2, in addition to this node's own wallet
    "trusted_wallets" => trusted_wallets: Vec<Account>;

    /// The file of API keys that otela keys manages; by default api-keys.json in the config folder
    "security.api_keys_file" => api_keys_file: Option<String>;
    /// The URL of your own service that checks clients' tokens
    "security.auth_url" => auth_url: Option<Url>;
    /// Let callers infer and read without a key or token, while the node has no keys and no auth_url; by default true only on a node that serves just its own machine
    "security.allow_anonymous" => allow_anonymous: Option<bool>;
    /// Further origins or host names by which callers may reach a node that serves just its own machine
    "security.allowed_origins" => allowed_origins: Origins;
    /// Further paths of an llm engine that clients may call, each including the paths below it; all allows every path
    "security.engine_routes" => engine_routes: EngineRoutes;
    /// Limit the requests of each client address
    "security.rate_limit.enabled" => rate_limit_enabled: bool = "false";
    /// How many requests a second each client address may send
    "security.rate_limit.requests_per_second" => rate_limit: OrDefault<Rate> = "100";
    /// How many requests each client address may send at once
    "security.rate_limit.burst" => rate_limit_burst: OrDefault<NonZeroU32> = "200";
    /// The addresses or CIDR ranges of proxies whose X-Forwarded-For the node believes
    "security.trusted_proxies" => trusted_proxies: Networks;
    /// How many client connections may be open in all; by default it follows from the limit on open files
    "security.max_connections" => max_connections: Option<NonZeroU32>;
    /// How many connections one client address may have open; 0 means no limit
    "security.max_connections_per_address" => max_connections_per_address: u32 = "1024";
    /// Whose requests this node's engines serve: any, self, whitelist or blacklist
    "security.access_control.policy" => access_policy: AccessPolicy = "any";
    /// The wallets that the access policy whitelist admits
    "security.access_control.whitelist" => whitelist: Vec<Account>;
    /// The wallets that the access policy blacklist refuses
    "security.access_control.blacklist" => blacklist: Vec<Account>;
    /// A PEM file with the certificate chain for HTTPS
    "tls.cert" => tls_cert: Option<String>;
    /// A PEM file with the certificate's private key
    "tls.key" => tls_key: Option<String>;

    /// A PostgreSQL database that heads share, as postgres://USER:PASSWORD@HOST/NAME; without it, each head uses SQLite
    "store.url" => store_url: Option<StoreUrl>;
    /// The folder for a head's SQLite store, or for its copy of the shared database; by default the config folder
    "store.dir" => store_dir: Option<String>;

    /// Measure the network to each peer with eBPF: auto, on or off
    "telemetry.ebpf" => ebpf: Ebpf = "auto";
    /// Add Server-Timing to forwarded replies
    "observability.timing_headers" => timing_headers: bool = "false";
    /// A file that gets one JSON line for each request, or - for standard output
    "observability.access_log" => access_log: Option<String>;
    /// Gather the metrics of workers' engines into /metrics
    "metrics.aggregation_enabled" => aggregation_enabled: bool = "false";
    /// How many seconds pass between two gatherings of the engines' metrics
    "metrics.scrape_interval_seconds" => scrape_interval: NonZeroU32 = "30";
    /// How many seconds one worker may take to send its engines' metrics
    "metrics.scrape_timeout_seconds" => scrape_timeout: NonZeroU32 = "5";
    /// How many workers are asked for their engines' metrics at once
    "metrics.max_concurrent_scrapes" => max_concurrent_scrapes: NonZeroU32 = "10";
    /// The path of an engine's metrics
    "metrics.worker_metrics_path" => worker_metrics_path: String = "/metrics";
    /// The port of /health and /status, with component ingress or all
    "ingest.port" => ingest_port: u16 = "8081";
    /// The URL of a server from which /v1/system/stats takes its figures, instead of from this machine
    flag "ingest.url" => ingest_url: Option<Url>;
    /// The lowest level that is logged: error, warn, info, debug or trace
    flag "loglevel" => log_level: LevelFilter = "info";
    /// Log at level debug, unless loglevel is trace
    "debug" => debug: bool = "false";
    /// Write the log as one JSON object on each line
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
    /// Which requests the engine takes: KEY=VALUE, KEY=* or all; repeatable; an llm engine also takes those for its own models
    flag "service.identity_group" => identity_groups: Groups;
    /// Which engine it is: vllm, sglang, llama.cpp, ollama, tgi or generic; auto detects it
    flag "service.engine" => engine: Engine = "auto";
    /// The path that answers 2xx while the engine is healthy; by default /health, or / for Ollama
    flag "service.health_path" => health_path: Option<String>;
    /// The time between health checks
    flag "service.health_interval" => health_interval: Period = "30s";
    /// How many health checks in a row must fail before the engine is withdrawn
    flag "service.health_failures" => health_failures: NonZeroU32 = "3";
    /// The engine's share of requests under scalability.weighted_routing
    flag "service.weight" => weight: u32 = "1";
    /// How many requests the engine is given at once, by all heads together; 0 means no limit
    flag "service.max_concurrency" => max_concurrency: u32 = "0";
    /// How many requests a second the engine can serve, for the policy max-flow; by default its weight counts
    "service.capacity" => capacity: Option<Rate>;
    /// Test with a few tokens whether the engine's models can continue cut answers, once a head has routing.resume
    "service.resume" => resume: bool = "true";
    /// When the worker's job ends: a time with its zone, Unix seconds, or a time from now; by default the worker asks SLURM
    flag "service.expires_at" => expires_at: Option<Moment>;
    /// The engine's own API key, which the worker sends to it as a bearer token
    "service.api_key" => api_key: Option<Token>;
});
