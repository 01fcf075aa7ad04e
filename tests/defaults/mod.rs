//! What a node does when nobody has told it anything about security: strangers get nothing, and
//! joining takes one line.

mod accounts;
mod alone;
mod inference;
mod keys;
mod readme;
mod secrets;
mod strangers;

use std::path::Path;

use crate::support::{Engine, Node, Process, Setup, Worker, otela_in};

fn head() -> Setup {
    Setup::head().by_default()
}

/// Joins as the line that `head` prints does.
fn member(setup: Setup, head: &Node) -> Setup {
    let secret = head.secret("mesh-secret");
    setup
        .by_default()
        .env("OF_MESH_SECRET", &secret)
        .joining(head)
}

fn add_worker(head: &Node, model: &str) -> Worker {
    head.add_worker_with(model, |setup| member(setup, head))
}

/// Runs `otela` with `home` as its config folder, and returns whether it succeeded, and its output.
fn run(home: &Path, line: &str) -> (bool, String) {
    let mut process = Process::spawn(line, &mut otela_in(home, line));
    (process.wait().success(), process.log())
}

/// A worker with the defaults that is a whole endpoint.
fn endpoint(engine: &Engine) -> Setup {
    Setup::worker(engine.port).by_default().without_flag("bind")
}
