//! What a node does when nobody has told it anything about security: strangers get nothing, and
//! joining takes one line.

mod accounts;
mod alone;
mod inference;
mod keys;
mod readme;
mod secrets;
mod strangers;

use crate::support::{Engine, Node, Setup, Worker};

pub(crate) fn head() -> Setup {
    Setup::head().by_default()
}

/// Joins as the line that `head` prints does.
pub(crate) fn member(setup: Setup, head: &Node) -> Setup {
    let secret = head.secret("mesh-secret");
    setup
        .by_default()
        .env("OF_MESH_SECRET", &secret)
        .joining(head)
}

fn add_worker(head: &Node, model: &str) -> Worker {
    head.add_worker_with(model, |setup| member(setup, head))
}

/// A worker with the defaults that is a whole endpoint.
fn endpoint(engine: &Engine) -> Setup {
    Setup::worker(engine.port).by_default().without_flag("bind")
}
