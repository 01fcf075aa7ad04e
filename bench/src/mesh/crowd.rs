//! A whole worker inside this process.

use std::net::SocketAddr;
use std::time::Duration;

use otela_common::{Keypair, bridge};
use otela_controlplane::{self as control, BootstrapSource, ControlPlane, ServiceConfig};
use otela_dataplane::{self as data, DataPlane};

use crate::error::{Context, Result};
use crate::local::MESH_SECRET;

pub(super) struct Member {
    _control: ControlPlane,
    _data: DataPlane,
}

impl Member {
    /// It listens on the engine's host.
    pub(super) async fn start(engine: SocketAddr, bootstrap: &str) -> Result<Self> {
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
        config.security.mesh_secrets = vec![MESH_SECRET.clone()];
        config.services = vec![service];
        Ok(Self {
            _control: control::start(config, control_side).await.context(DOING)?,
            _data: data,
        })
    }
}
