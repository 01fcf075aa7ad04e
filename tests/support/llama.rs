//! llama.cpp with a small model, as `.ci/install/engines` leaves them.

use std::path::PathBuf;
use std::process::Command;

use super::{Node, Process, Setup, free_port};

/// A file that a script in `.ci/install` put in place.
pub(crate) fn installed(name: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(
        || std::env::home_dir().unwrap().join(".cache"),
        PathBuf::from,
    );
    let path = cache.join("otela-ci").join(name);
    assert!(path.exists(), "{path:?} is missing: see .ci/install");
    path
}

/// Runs a script below `tests/`, with the packages that are installed for it.
pub(crate) fn python(script: &str) -> Command {
    let mut python = Command::new(installed("venv/bin/python"));
    python.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}

/// A server with two slots of `context` tokens each, and its port.
pub(crate) fn llama_server(model: &str, context: u32, options: &[&str]) -> (Process, u16) {
    let port = free_port();
    let mut server = Command::new(installed("llama/bin/llama-server"));
    server.arg("--model").arg(installed("smollm2.gguf"));
    server.args(["--alias", model, "--host", "127.0.0.1"]);
    server.args(["--port", &port.to_string(), "--threads", "1"]);
    server.args(["--parallel", "2", "--ctx-size", &(2 * context).to_string()]);
    (Process::spawn("llama-server", server.args(options)), port)
}

pub(crate) fn add_llama_worker(head: &Node, model: &str) -> (Node, Process) {
    let (engine, port) = llama_server(model, 512, &[]);
    (Setup::worker(port).serve(head), engine)
}
