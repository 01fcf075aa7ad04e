//! A network of the test's own, in which callers have addresses other than loopback.

use std::io;
use std::net::SocketAddr;
use std::process::Command;

use crate::support::{Node, Process};

/// Every address in this /24 is local to the namespace.
pub(crate) const NODE: &str = "198.51.100.1";

/// Runs `test` in a new network namespace, which ends with its last thread or process.
#[allow(unsafe_code)]
pub(crate) fn in_own_network(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::spawn(|| {
        // SAFETY: unshare takes no pointer, and moves only this thread.
        let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
        for line in ["link set lo up", &format!("addr add {NODE}/24 dev lo")] {
            Process::run(Command::new("ip").args(line.split(' ')));
        }
        test();
    });
    thread.join().unwrap();
}

/// The HTTP port of a node that listens on every address.
pub(crate) fn public_port(node: &Node) -> SocketAddr {
    SocketAddr::new(NODE.parse().unwrap(), node.addr.port())
}
