//! Starts and stops the control plane.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use libp2p::{Multiaddr, PeerId};
use otela_common::{Call, ControlSide};
use tokio::task::JoinSet;

use crate::mesh::{Driver, StartError};
use crate::net::{Host, Permits};
use crate::node::{Command, Node, Status};
use crate::tokens::TokenDesk;
use crate::{Config, api, bootstrap, metrics, monitor};

const MAX_API_CALLS: usize = 1024;

/// A running control plane. Dropping it stops it without a word to the mesh, like a crash.
pub struct ControlPlane {
    node: Node,
    driver: JoinSet<()>,
    helpers: JoinSet<()>,
}

/// Returns once the mesh listens and the data plane has its first view. Joining goes on behind.
pub async fn start(config: Config, side: ControlSide) -> Result<ControlPlane, StartError> {
    let permits = Permits::default();
    let public_ip = config.public_addr.as_deref().map(Host::parse);
    for host in [Some(Host::Ip(config.bind)), public_ip] {
        match host {
            Some(Host::Ip(ip)) if !ip.is_unspecified() => permits.grant(ip),
            _ => {}
        }
    }
    let (mesh, node) = Driver::new(config, side, &permits)?;
    let (mut driver, mut helpers) = (JoinSet::new(), JoinSet::new());
    if let Some(head) = node.store_head().cloned() {
        let status = node.status.clone();
        let site_of = move |worker| site_of(&status.borrow(), worker);
        let _ = head.site_of.set(Box::new(site_of));
        helpers.spawn(api::follow_routing(node.clone(), &head));
        helpers.spawn(async move { head.run().await });
    }
    driver.spawn(mesh.run(node.listening.clone()));
    for (number, source) in node.config.sources().into_iter().enumerate() {
        helpers.spawn(bootstrap::follow(
            node.clone(),
            number,
            source,
            permits.clone(),
        ));
    }
    let doubts = monitor::Doubts::default();
    helpers.spawn(monitor::engines(node.clone(), doubts.clone()));
    if node.config.describe_machine {
        helpers.spawn(monitor::hardware(node.clone()));
    }
    let gathered = metrics::Gathered::default();
    if node.config.metrics.aggregate {
        helpers.spawn(metrics::gather(node.clone(), gathered.clone()));
    }
    let router = api::router(node.clone(), gathered);
    helpers.spawn(serve_calls(node.clone(), router, doubts));
    Ok(ControlPlane {
        node,
        driver,
        helpers,
    })
}

fn site_of(status: &Status, worker: PeerId) -> Option<String> {
    let own = Some(&status.own).filter(|own| own.id == worker);
    let node = own.or(status.row(worker).map(|row| &row.node))?;
    node.record.profile.site().map(str::to_owned)
}

async fn serve_calls(node: Node, router: axum::Router, doubts: monitor::Doubts) {
    let mut api_calls = JoinSet::new();
    let mut tokens = node.config.security.auth_url.as_deref().map(TokenDesk::new);
    while let Some(call) = node.side.next_call().await {
        match call {
            Call::Api(origin, socket) => {
                while api_calls.try_join_next().is_some() {}
                if api_calls.len() < MAX_API_CALLS {
                    api_calls.spawn(api::serve(router.clone(), origin, socket));
                }
            }
            Call::CheckToken(check) => {
                if let Some(desk) = &mut tokens {
                    desk.take(check);
                }
            }
            Call::Dispatching => node.command(Command::Dispatching),
            Call::OpenMeshLink(peer, socket) => node.command(Command::OpenLink(peer, socket)),
            Call::AskDialBack(peer, ticket) => node.command(Command::AskDialBack(peer, ticket)),
            Call::CheckService(name) => drop(doubts.health.send(name)),
            Call::ListModels => doubts.models.send_replace(()),
        }
    }
}

impl ControlPlane {
    /// Every multiaddr that the mesh listens on, each ending in this node's peer ID.
    pub fn listen_addrs(&self) -> Vec<String> {
        let addrs = self.node.listening.local.iter();
        addrs.map(|addr| self.with_id(addr)).collect()
    }

    /// The multiaddr that a worker should be given as `--bootstrap.addr`.
    pub fn join_addr(&self) -> String {
        self.with_id(&self.node.listening.advertised[0])
    }

    /// Whether a bootstrap is connected. It waits, `patience` at most, for the first dials to end.
    pub async fn bootstrap_connected(&self, patience: Duration) -> bool {
        let settled = self
            .node
            .wait_for(patience, |it| it.bootstrap_connected || !it.joining);
        settled.await.bootstrap_connected
    }

    /// Tells the mesh when this node's job ends, so that it is given no request that would outlast it.
    pub fn set_end(&self, end: Option<SystemTime>) {
        let seconds = end.map(|end| end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        self.node
            .local
            .send_if_modified(|local| std::mem::replace(&mut local.ends_at, seconds) != seconds);
    }

    /// Tells the mesh that this node has left, and returns once its peers know or a second has
    /// passed. From then on `/v1/ready` says 503 and the node's engines get no new work, but open
    /// streams go on and the node still dispatches. Repeatable.
    pub async fn leave(&self) {
        self.node.leave().await;
    }

    /// After [`leave`](Self::leave): whether every circuit that this node relayed has finished.
    pub fn is_drained(&self) -> bool {
        !self.node.status().has_circuits
    }

    /// Leaves and closes the mesh. Call it after the data plane has drained: links may use the mesh.
    pub async fn stop(mut self) {
        if !self.node.status().own.left {
            self.leave().await;
        }
        if self.node.commands.send(Command::Stop).await.is_ok() {
            self.driver.join_next().await;
        }
        if let Some(head) = self.node.store_head() {
            self.helpers.shutdown().await;
            head.stop().await;
        }
    }

    fn with_id(&self, addr: &Multiaddr) -> String {
        format!("{addr}/p2p/{}", self.node.id)
    }
}
