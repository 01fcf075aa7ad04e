//! One node: the two planes, joined by a bridge.

mod configs;

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use otela_common::{Keypair, PeerId};
use otela_controlplane::{ControlPlane, Role, Security};
use otela_dataplane::{DataPlane, Monitor};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::security::clients::Clients;
use crate::settings::Loaded;

/// The planes never wake each other's tasks, so the data plane's state is polled.
const FAILURE_POLL: Duration = Duration::from_millis(500);
const DRAIN_POLL: Duration = Duration::from_millis(10);
/// Open streams are handed back this long before they would be cut, or half way there if that is
/// later. One that finds no free worker tries again every two seconds.
const HAND_BACK_LEAD: Duration = Duration::from_secs(10);

/// What a node needs besides its settings.
pub(crate) struct Secrets {
    pub(crate) keypair: Keypair,
    pub(crate) admin_token: String,
    pub(crate) security: Security,
    pub(crate) clients: Clients,
}

pub(crate) struct Node {
    id: PeerId,
    data: DataPlane,
    control: ControlPlane,
    monitor: Monitor,
    grace: Duration,
    drain_timeout: Duration,
    /// When its job ends.
    end: Cell<Option<SystemTime>>,
}

impl Node {
    /// Returns once every port is bound and served.
    pub(crate) async fn start(loaded: &Loaded, secrets: Secrets) -> Result<Self> {
        let keypair = secrets.keypair;
        let (settings, id) = (&loaded.settings, keypair.public().to_peer_id());
        let mut config = configs::control(loaded, keypair.clone());
        let threads = configs::threads(settings, &config);
        let grace = configs::grace(settings, &config);

        let bridge = otela_common::bridge(id, threads);
        let (control_side, data_side, inboxes) = bridge.context("cannot join the two planes")?;
        let runs_engine = settings.subprocess.is_some();
        let monitor = Monitor::start(settings.ebpf, runs_engine, data_side.clone())?;
        let mut data_config = configs::data(settings, keypair);
        data_config.auth = secrets.clients.auth;
        data_config.auth.admin_token_sha256 = Some(Sha256::digest(&secrets.admin_token).into());
        let mesh_secret = secrets.security.mesh_secrets.first();
        data_config.prefix_key = mesh_secret.map(|secret| configs::prefix_key(secret));
        let access = data_config.auth.access.clone();
        config.serves_wallet = Arc::new(move |wallet| access.admits(wallet));
        if let Some(keys) = secrets.clients.keys {
            tokio::spawn(keys.follow(crate::signals::hangups()?));
        }
        let data = DataPlane::start(data_config, data_side, inboxes)?;
        if config.role == Role::Relay {
            // Its replacement needs the port, and may start while it drains.
            data.close_port_on_drain();
        }
        config.http_port = data.addr().port();
        config.admin_token = Some(secrets.admin_token);
        config.security = secrets.security;
        config.store = secrets.clients.store;
        let control = otela_controlplane::start(config, control_side).await?;

        let overridden = match settings.weighted_routing {
            true => " (replaced by scalability.weighted_routing)",
            false => "",
        };
        info!("Load balancing policy: {}{overridden}", settings.policy.0);
        info!("I/O driver: {}, threads: {threads}", data.driver());
        info!("HTTP listening on {}", data.addr());
        Ok(Self {
            id,
            data,
            control,
            monitor,
            grace,
            drain_timeout: settings.drain_timeout,
            end: Cell::new(None),
        })
    }

    /// Logs the last line of start-up, once the first dials have ended or `patience` has.
    pub(crate) async fn announce(&self, patience: Duration) {
        let connected = self.control.bootstrap_connected(patience).await;
        info!(
            "Server started: id={} bootstrap_connected={connected}",
            self.id
        );
    }

    pub(crate) fn set_end(&self, end: Option<SystemTime>) {
        self.end.set(end);
        self.control.set_end(end);
    }

    pub(crate) fn id(&self) -> PeerId {
        self.id
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub(crate) fn http_addr(&self) -> SocketAddr {
        self.data.addr()
    }

    pub(crate) fn join_addr(&self) -> String {
        self.control.join_addr()
    }

    /// Takes up a new HTTPS certificate, and opens the access log anew.
    pub(crate) fn reload(&self) {
        self.data.reload();
    }

    /// Returns if a data-plane thread dies. Its share of new connections would go unanswered.
    pub(crate) async fn failed(&self) {
        while !self.data.has_failed() {
            sleep(FAILURE_POLL).await;
        }
    }

    /// Leaves the mesh, and returns when no request or circuit is open, or their time is up.
    pub(crate) async fn drain(&self) {
        self.control.leave().await;
        let finish = async {
            sleep(self.grace).await;
            self.data.drain();
            let began = Instant::now();
            let drained = async {
                while !self.data.is_drained() || !self.control.is_drained() {
                    if self.is_nearly_out_of_time(began.elapsed()) {
                        self.data.hand_back();
                    }
                    sleep(DRAIN_POLL).await;
                }
            };
            if timeout(self.drain_timeout, drained).await.is_err() {
                let waited = humantime::format_duration(self.drain_timeout);
                warn!(
                    "Cutting off the requests still open after {waited} (shutdown.drain_timeout)"
                );
            }
        };
        tokio::select! {
            () = finish => {}
            () = self.failed() => {}
        }
    }

    /// Whether the drain's time or the job will soon end, after draining for `spent`.
    fn is_nearly_out_of_time(&self, spent: Duration) -> bool {
        let until = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let of_job = self.end.get().map_or(Duration::MAX, until);
        of_job.min(self.drain_timeout.saturating_sub(spent)) <= HAND_BACK_LEAD.min(spent)
    }

    /// Closes the mesh and the HTTP port, and cuts off whatever is still open.
    pub(crate) async fn stop(self) {
        self.control.stop().await;
    }
}
