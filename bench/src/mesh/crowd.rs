//! Many whole workers in one process, each with both planes and its own sockets.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use otela_common::{Keypair, bridge};
use otela_controlplane::{self as control, BootstrapSource, ControlPlane, ServiceConfig};
use otela_dataplane::{self as data, DataPlane};
use tokio::runtime::Builder;

use crate::error::{Context, Result};

/// The most workers in one process. Its open files are limited, and each snapshot that a worker
/// publishes takes time for every thread of the process.
pub(super) const CROWD_SIZE: usize = 250;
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
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime
        .context("cannot start the runtime")?
        .block_on(async {
            let mut members = Vec::new();
            for bootstrap in args.bootstraps.iter().cycle().take(args.workers) {
                members.push(Member::start(args.engine, bootstrap, &secret).await?);
                tokio::task::yield_now().await;
            }
            println!("{READY_LINE}{}", members.len());
            std::future::pending().await
        })
}

struct Member {
    _control: ControlPlane,
    _data: DataPlane,
}

impl Member {
    /// It listens on the engine's host.
    async fn start(engine: SocketAddr, bootstrap: &str, secret: &str) -> Result<Self> {
        const DOING: &str = "cannot start a worker";
        let keypair = Keypair::generate_ed25519();
        let (control_side, data_side, inboxes) =
            bridge(keypair.public().to_peer_id(), 1).context(DOING)?;

        let mut config = data::Config::new(keypair.clone(), (engine.ip(), 0).into());
        // A thousand rings would pass the usual limit on locked memory.
        config.driver = data::Driver::Epoll;
        let data = DataPlane::start(config, data_side, inboxes).context(DOING)?;

        let mut service = ServiceConfig::new("llm", engine.port());
        service.host = engine.ip().to_string();
        // Health checks never leave a real worker's machine, so they must not count as traffic.
        service.health_interval = Duration::from_secs(24 * 3600);
        let mut config = control::Config::new(keypair);
        config.bind = engine.ip();
        (config.http_port, config.tcp_port, config.udp_port) = (data.addr().port(), 0, 0);
        config.bootstraps = BootstrapSource::parse_list(bootstrap).context(DOING)?;
        config.security.mesh_secrets = vec![secret.to_owned()];
        config.services = vec![service];
        Ok(Self {
            _control: control::start(config, control_side).await.context(DOING)?,
            _data: data,
        })
    }
}
