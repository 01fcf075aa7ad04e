//! Many idle workers in one process, each with its own key, control plane and sockets.
//!
//! They get no request, so they have no data plane, which would be most of their cost.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use otela_common::{Keypair, bridge};
use otela_controlplane::{self as control, BootstrapSource, ServiceConfig};

use crate::error::{Context, Result};
use crate::system::block_on;

/// The most workers in one process, whose open files are limited.
pub(super) const CROWD_SIZE: usize = 500;
pub(super) const SECRET_VARIABLE: &str = "OF_MESH_SECRET";
pub(super) const READY_LINE: &str = "Started: ";

#[derive(Debug, clap::Args)]
pub(crate) struct CrowdArgs {
    workers: usize,
    engine: SocketAddr,
    /// The workers take them in turn.
    bootstraps: Vec<String>,
}

/// Serves until the process is killed.
pub(crate) fn serve_crowd(args: &CrowdArgs) -> Result<ExitCode> {
    let secret = std::env::var(SECRET_VARIABLE).context(SECRET_VARIABLE)?;
    block_on(async {
        let mut members = Vec::new();
        for bootstrap in args.bootstraps.iter().cycle().take(args.workers) {
            members.push(start_worker(args.engine, bootstrap, &secret).await?);
            tokio::task::yield_now().await;
        }
        println!("{READY_LINE}{}", members.len());
        std::future::pending().await
    })
}

/// It listens on the engine's host, and runs until the result is dropped.
async fn start_worker(
    engine: SocketAddr,
    bootstrap: &str,
    secret: &str,
) -> Result<impl Sized + use<>> {
    const DOING: &str = "cannot start a worker";
    let keypair = Keypair::generate_ed25519();
    let (side, data_side, inboxes) = bridge(keypair.public().to_peer_id(), 1).context(DOING)?;
    let mut service = ServiceConfig::new("llm", engine.port());
    service.host = engine.ip().to_string();
    // Health checks never leave a real worker's machine, so they must not count as traffic.
    service.health_interval = Duration::from_secs(24 * 3600);
    let mut config = control::Config::new(keypair);
    config.bind = engine.ip();
    (config.tcp_port, config.udp_port) = (0, 0);
    config.bootstraps = BootstrapSource::parse_list(bootstrap).context(DOING)?;
    config.security.mesh_secrets = vec![secret.to_owned()];
    config.services = vec![service];
    let control = control::start(config, side).await.context(DOING)?;
    Ok((control, data_side, inboxes))
}
