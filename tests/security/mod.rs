//! Who gets into a mesh and how far they are trusted, with real processes.

pub(crate) mod access;
mod builds;
mod caps;
mod closed_mesh;
mod hostile_dispatcher;
mod hostile_worker;
mod https;
mod keys;
mod observing;
mod prompts;
mod rate_limit;
mod siege;
mod tls;
mod tokens;
pub(crate) mod trust;
mod trust_holds;

use crate::support::{Engine, Node, Setup};

/// Starts a worker that must be told `words`, and must stay apart from `head` in both directions.
#[track_caller]
fn assert_kept_out(head: &Node, bootstrap: &str, edit: impl Fn(Setup) -> Setup, words: &str) {
    let engine = Engine::new("outsider");
    let setup = edit(Setup::worker(engine.port)).flag("bootstrap.addr", bootstrap);
    let mut outsider = setup.start();
    let reason = outsider.process.wait_for_log("Cannot join through");
    assert!(reason.contains(words), "{reason}");
    for (node, other) in [(head, &outsider), (&outsider, head)] {
        let known = node.get("/v1/dnt/peers_status").expect(200).text();
        assert!(!known.contains(&other.id), "{known}");
    }
    assert_ne!(head.chat("outsider").status, 200);
    assert_eq!(engine.call_count(), 0);
}
