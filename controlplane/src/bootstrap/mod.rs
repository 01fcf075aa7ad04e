//! Finding the first peers.

mod resolve;

use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

use crate::BootstrapSource;
use crate::net::Permits;
use crate::node::{Command, Node};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How often a source is read while all is well, so that a head finds one that was added to it.
const ROUTINE_PAUSE: Duration = Duration::from_secs(300);

/// Ends the warning of a worker whose bootstrap has the worker's own peer ID.
pub const SAME_KEY: &str = "has this node's own peer ID, so this node cannot join through it. Two \
    nodes cannot share a key: beside a head, give a worker a --config-dir of its own, the head's \
    secret as OF_MESH_SECRET, and --port 0 --tcpport 0 --udpport 0";

/// Keeps the driver told of what one source resolves to. A failure leaves the last answer in force.
pub(crate) async fn follow(node: Node, number: usize, source: BootstrapSource, permits: Permits) {
    let (mut addrs, mut pause, mut last_failure) = (Vec::new(), FIRST_PAUSE, String::new());
    loop {
        match resolve::resolve(&source.0, &permits).await {
            Ok(found) => {
                if lists_own_key(&node, &found) && !lists_own_key(&node, &addrs) {
                    tracing::warn!("A node in {source} {SAME_KEY}");
                }
                addrs = found;
                last_failure.clear();
            }
            Err(error) if error.to_string() == last_failure => {}
            Err(error) => {
                tracing::warn!("Cannot read bootstraps from {source}: {error}. Trying again");
                last_failure = error.to_string();
            }
        }
        let resolved = Command::Bootstraps(number, addrs.clone());
        if node.commands.send(resolved).await.is_err() {
            return;
        }
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        let status = node.status();
        if status.bootstraps_missing || !status.bootstrap_connected || addrs.is_empty() {
            pause = (pause * 2).min(LONGEST_PAUSE);
        } else {
            node.wait_for(ROUTINE_PAUSE, |it| it.bootstraps_missing)
                .await;
            pause = FIRST_PAUSE;
        }
    }
}

/// Heads, relays and workers with a public address find themselves in a list of several nodes.
fn lists_own_key(node: &Node, addrs: &[Multiaddr]) -> bool {
    let is_own = |addr: &Multiaddr| addr.iter().last() == Some(Protocol::P2p(node.id));
    !node.config.services.is_empty()
        && addrs.iter().any(is_own)
        && (node.config.public_addr.is_none() || addrs.iter().all(is_own))
}
