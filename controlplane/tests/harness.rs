//! A node whose data plane is the test.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use otela_common::{DataSide, Handover, Inbox, Keypair, PeerId, bridge};
use otela_controlplane::{BootstrapSource, Config, ControlPlane, Role, ServiceConfig, StartError};
use serde_json::Value;

/// Long enough for a loaded machine, and shorter than a lease, so that no expiry passes a test.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

pub(crate) struct Node {
    pub(crate) id: PeerId,
    pub(crate) plane: ControlPlane,
    pub(crate) data: DataSide,
    inbox: Inbox,
}

pub(crate) fn config(role: Role, bootstraps: &[&str]) -> Config {
    let mut config = Config::new(Keypair::generate_ed25519());
    config.bind = Ipv4Addr::LOCALHOST.into();
    (config.tcp_port, config.udp_port) = (0, 0);
    config.role = role;
    config.admin_token = Some("sesame".into());
    config.bootstraps = BootstrapSource::parse_list(&bootstraps.join(",")).unwrap();
    config
}

pub(crate) fn worker_config(engine_port: u16, bootstraps: &[&str]) -> Config {
    let mut config = config(Role::Worker, bootstraps);
    config.services = vec![ServiceConfig::new("llm", engine_port)];
    config
}

pub(crate) async fn until<T>(what: &str, mut test: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = test().await {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The data plane's end of a socket pair, and the end to pass in a call.
pub(crate) fn socket_pair() -> (tokio::net::UnixStream, UnixStream) {
    let (ours, theirs) = tokio::net::UnixStream::pair().unwrap();
    (ours, theirs.into_std().unwrap())
}

impl Node {
    pub(crate) async fn try_start(config: Config) -> Result<Self, StartError> {
        let id = config.keypair.public().to_peer_id();
        let (control, data, mut inboxes) = bridge(id, 1).unwrap();
        Ok(Self {
            id,
            plane: otela_controlplane::start(config, control).await?,
            data,
            inbox: inboxes.remove(0),
        })
    }

    pub(crate) async fn start(config: Config) -> Self {
        Self::try_start(config).await.unwrap()
    }

    pub(crate) async fn head(bootstraps: &[&str]) -> Self {
        Self::start(config(Role::Head, bootstraps)).await
    }

    pub(crate) async fn worker(engine_port: u16, bootstrap: &str) -> Self {
        Self::start(worker_config(engine_port, &[bootstrap])).await
    }

    pub(crate) fn addr(&self) -> String {
        self.plane.join_addr()
    }

    /// Each `llm` model that a request could be sent to now, with its worker, sorted.
    pub(crate) fn routes(&self) -> Vec<(String, PeerId)> {
        let snapshot = self.data.snapshot();
        let by_key = snapshot.services.get("llm").map(|llm| &llm.by_key);
        let pools = by_key.into_iter().flatten().flat_map(|key| &key.exact);
        let mut routes: Vec<_> = pools
            .flat_map(|(model, pool)| pool.connected.iter().map(|it| (model.clone(), it.peer.id)))
            .collect();
        routes.sort();
        routes
    }

    pub(crate) async fn until_routes(&self, expected: &[(&str, PeerId)]) {
        let mut expected: Vec<_> = expected
            .iter()
            .map(|(m, id)| (m.to_string(), *id))
            .collect();
        expected.sort();
        let what = format!("the routes are {expected:?}");
        until(&what, async || (self.routes() == expected).then_some(())).await;
    }

    pub(crate) async fn until_ready(&self) {
        let is_ready = async || self.api().send("GET /v1/ready", "").await.status == 200;
        until("it is ready", async || is_ready().await.then_some(())).await;
    }

    pub(crate) async fn row(&self, peer: PeerId) -> Option<Value> {
        let table = self.api().get("/v1/dnt/table").await;
        table.get(format!("/{peer}")).cloned()
    }

    pub(crate) async fn handover(&self) -> Handover {
        until("a handover comes", async || self.inbox.queue.pop()).await
    }
}
