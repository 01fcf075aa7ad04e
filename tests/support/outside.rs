//! A network of the test's own, in which callers have addresses other than loopback.

use std::net::SocketAddr;

use crate::support::Node;
use crate::support::network::Host;

/// Every address in this /24 is local to the namespace.
pub(crate) const NODE: &str = "198.51.100.1";

/// Runs `test` in a new network namespace, which ends with its last thread or process.
pub(crate) fn in_own_network(test: impl FnOnce() + Send) {
    let host = Host::new();
    host.ip(&format!("address add {NODE}/24 dev lo"));
    host.run(test);
}

/// The HTTP port of a node that listens on every address.
pub(crate) fn public_port(node: &Node) -> SocketAddr {
    SocketAddr::new(NODE.parse().unwrap(), node.addr.port())
}
