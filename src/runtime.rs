//! The runtime of the control plane, and of the commands that call a node.

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};
use tracing::warn;

/// Runs it until `life` ends.
pub(crate) fn block_on(life: impl Future<Output = Result<()>>) -> Result<()> {
    // Forwarding has its own threads. Two here keep the mesh alive behind a slow API call.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("otela-control")
        .enable_all()
        .build()?;
    raise_file_limit();
    let outcome = runtime.block_on(life);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Each stream holds a socket, and the usual soft limit is 1,024.
fn raise_file_limit() {
    // Far above any need; some programs that we start close every descriptor up to the limit.
    const ENOUGH: u64 = 1 << 20;
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(ENOUGH).min(ENOUGH);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        if let Err(error) = setrlimit(Resource::Nofile, limit) {
            warn!("Cannot raise the limit on open files to {wanted}: {error}");
        }
    }
}
