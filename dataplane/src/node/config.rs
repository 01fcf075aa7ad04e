//! What the data plane is started with.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use otela_common::{Keypair, Networks};

use crate::auth::AuthConfig;
use crate::ingress::TlsFiles;
use crate::message::marks::PrefixKey;
use crate::rt::Driver;
use crate::state::Limits;
use crate::transport::link::LinkTransport;

/// The data plane's settings. It runs one thread for each inbox that it is given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The node's identity, which authenticates its links.
    pub keypair: Keypair,
    /// The HTTP listener's address. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// How sockets are driven.
    pub driver: Driver,
    /// What links run over.
    pub link_transport: LinkTransport,
    /// A link with no streams is closed after this long.
    pub link_idle_timeout: Duration,
    /// The key of prompts' hashes, if all nodes have the same. Only then are those shared.
    pub prefix_key: Option<PrefixKey>,
    /// The certificate for HTTPS, which is read again when it changes.
    pub tls: Option<TlsFiles>,
    /// Connections to the HTTP port; `None` follows the limit on open files.
    pub max_connections: Option<usize>,
    /// The same from one address or IPv6 /64; zero is no limit.
    pub max_connections_per_address: usize,
    /// Bounds on requests.
    pub limits: Limits,
    /// Callers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Networks,
    /// What is demanded of callers.
    pub auth: AuthConfig,
    /// Forwarded replies say where their time went.
    pub timing_headers: bool,
    /// A file that gets a line for each request; `-` is standard output.
    pub access_log: Option<PathBuf>,
    /// The build's commit, for the `ocf-version` header.
    pub commit: String,
}

impl Config {
    /// The default settings.
    pub fn new(keypair: Keypair, listen: SocketAddr) -> Self {
        Self {
            keypair,
            listen,
            driver: Driver::Auto,
            link_transport: LinkTransport::Auto,
            // Below the four minutes after which some NATs forget a connection.
            link_idle_timeout: Duration::from_secs(180),
            prefix_key: None,
            tls: None,
            max_connections: None,
            max_connections_per_address: 1024,
            limits: Limits::default(),
            trusted_proxies: Networks::default(),
            auth: AuthConfig::default(),
            timing_headers: false,
            access_log: None,
            commit: "unknown".to_owned(),
        }
    }
}
