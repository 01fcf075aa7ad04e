//! The runtime of the control plane, and of the commands that call a node.

use anyhow::Result;
use tracing::warn;

/// Runs it until `life` ends.
pub(crate) fn block_on(life: impl Future<Output = Result<()>>) -> Result<()> {
    // Forwarding has its own threads. Two here keep the mesh alive behind a slow API call.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("otela-control")
        .enable_all()
        .build()?;
    if let Err(error) = otela_common::raise_file_limit() {
        warn!("Cannot raise the limit on open files: {error}");
    }
    let outcome = runtime.block_on(life);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
