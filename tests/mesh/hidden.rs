//! Nodes on loopback that reach only their bootstraps, so that relays are needed without root.

use tempfile::TempDir;

use crate::support::{Engine, Node, Setup, Worker};

/// Each publishes this address, where nothing listens.
const NOWHERE: &str = "127.0.0.2";
/// Connections leave from 127.0.0.1, so a hole punch finds no listener either.
const MESH_HOST: &str = "127.0.0.3";

/// Its `join_addr` is the real one.
#[track_caller]
pub(crate) fn start(setup: Setup) -> Node {
    start_in(setup, TempDir::new().unwrap())
}

#[track_caller]
pub(crate) fn start_in(setup: Setup, dir: TempDir) -> Node {
    let setup = setup.flag("bind", MESH_HOST).flag("public-addr", NOWHERE);
    let mut node = setup.start_in(dir);
    node.join_addr = node.join_addr.replace(NOWHERE, MESH_HOST);
    node
}

pub(crate) fn relay_of(head: &Node) -> Setup {
    Setup::new("relay").flag("role", "relay").joining(head)
}

#[track_caller]
pub(crate) fn worker(model: &str, relays: &[&Node], edit: impl FnOnce(Setup) -> Setup) -> Worker {
    let engine = Engine::new(model);
    let setup = edit(Setup::worker(engine.port).set("reachability", "private"));
    let join =
        |setup: Setup, relay: &&Node| setup.repeated_flag("bootstrap.addr", &relay.join_addr);
    let node = start(relays.iter().fold(setup, join));
    Worker { node, engine }
}
