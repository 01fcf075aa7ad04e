//! What the data plane is started with.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use otela_common::{Keypair, Networks};

use crate::guard::Guarding;

use crate::https::TlsFiles;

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
    pub guarding: Guarding,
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
            tls: None,
            max_connections: None,
            max_connections_per_address: 1024,
            limits: Limits::default(),
            trusted_proxies: Networks::default(),
            guarding: Guarding::default(),
            timing_headers: false,
            access_log: None,
            commit: "unknown".to_owned(),
        }
    }
}

/// The kernel interface that drives sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// io_uring where the kernel allows it, otherwise epoll.
    Auto,
    /// io_uring, or fail to start.
    IoUring,
    /// epoll.
    Epoll,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::IoUring => "io_uring",
            Self::Epoll => "epoll",
        })
    }
}

/// What the links that this node opens run over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkTransport {
    /// TCP where either end can dial the other, and the mesh until then or otherwise.
    Auto,
    /// Only TCP.
    Direct,
    /// Only the mesh.
    Mesh,
}

/// Bounds on what a request may cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// One request body, before and after decoding.
    pub max_request_bytes: usize,
    /// All the bodies that the node holds.
    pub max_buffered_bytes: usize,
    /// One request head. Values above [`Limits::MAX_HEADER_BYTES`] act as that.
    pub max_header_bytes: usize,
    /// From the first byte of a request head to its last.
    pub header_timeout: Duration,
    /// Silence in a request body. A body must also average 1 KiB a second beyond this allowance.
    pub body_timeout: Duration,
    /// An idle client connection.
    pub keep_alive_timeout: Duration,
    /// From sending a request to the start of its reply.
    pub first_byte_timeout: Duration,
    /// Silence in a reply, or a client that takes none of it.
    pub stream_idle_timeout: Duration,
}

impl Limits {
    /// The largest useful `max_header_bytes`: a head must fit in one link frame.
    pub const MAX_HEADER_BYTES: usize = 1 << 20;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request_bytes: 128 << 20,
            max_buffered_bytes: 1 << 30,
            max_header_bytes: 64 << 10,
            header_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(120),
            first_byte_timeout: Duration::from_secs(3600),
            stream_idle_timeout: Duration::from_secs(600),
        }
    }
}
