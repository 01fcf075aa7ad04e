//! Starts the hosts and processes of one measurement afresh, so that no window or estimate is left from another.
//!
//! The clients and the head or nginx are on the near host. The engine and its worker are on the far
//! one, or on a third that only a relay on the far host can reach.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::net::TcpStream;

use super::plan::{HTTP_PORT, TCP_PORT, Trial, UDP_PORT, WSS_PORT, Way};
use crate::error::{Context, Error, Result};
use crate::local::{Client, Process, WITHOUT_KEYS, node_command, peer_id, retry, serving};
use crate::net::{self, FAR, LOGIN_NODE, NEAR, Namespace, Shape};
use crate::peers::Peer;
use crate::tls::{self, CERT_FILE, KEY_FILE};
use crate::traffic::{Backend, Driver, Front, MODEL, probe};

const FRONT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), HTTP_PORT);
const WS_PORT: u16 = 8443;

pub(super) struct Rig {
    pub(super) shape: Shape,
    pub(super) otela: PathBuf,
    /// Each is given to every node as `--set`.
    pub(super) settings: Vec<String>,
    pub(super) nginx: Option<Peer>,
}

/// A way to an engine that has carried no request yet. Dropping it ends its processes and hosts.
pub(super) struct Deployment {
    way: Way,
    dir: PathBuf,
    processes: Vec<Process>,
    /// The worker's peer ID.
    worker: String,
    pub(super) front: Front,
    pub(super) engine: Backend,
    pub(super) path: net::Path,
}

impl Rig {
    /// Moves this thread to the near host. The files go into `dir`.
    pub(super) async fn deploy(&self, way: Way, dir: &Path) -> Result<Deployment> {
        let path = net::Path::new(&self.shape, way.open_ports())?;
        path.near.enter()?;
        let inner = way.is_relayed().then(|| path.add_cluster()).transpose()?;
        let host = if way == Way::Nginx {
            FAR
        } else {
            Ipv4Addr::LOCALHOST
        };
        let engine =
            (inner.as_ref().unwrap_or(&path.far)).run(|| Backend::start(host, 0..1, None))?;
        let mut running = Deployment {
            way,
            dir: dir.to_owned(),
            processes: Vec::new(),
            worker: String::new(),
            front: FRONT.into(),
            engine,
            path,
        };
        if way == Way::Nginx {
            // With room for the most connections and the largest body of any trial.
            let mut work = Trial::Upload.work();
            work.connections += Trial::EventsUpload.work().connections;
            let engines = &running.engine.addrs;
            let command = (self.nginx()?).command(&running.front, engines, None, &work, dir)?;
            running
                .processes
                .push(Process::spawn(command, dir.join("nginx.log"))?);
            let listens = async || TcpStream::connect(FRONT).await.map(drop).context(FRONT);
            retry("nginx listens", || running.check_alive(), listens).await?;
        } else {
            self.start_mesh(&mut running, inner.as_ref()).await?;
        }
        Ok(running)
    }

    fn nginx(&self) -> Result<&Peer> {
        self.nginx.as_ref().context("nginx is not installed")
    }

    async fn start_mesh(&self, running: &mut Deployment, inner: Option<&Namespace>) -> Result<()> {
        let (way, dir) = (running.way, &running.dir.clone());
        let mut head = vec![
            "role=head".to_owned(),
            format!("public-addr={NEAR}"),
            WITHOUT_KEYS.to_owned(),
            // Each thread has its own link, so with more the figures would depend on this machine's cores.
            "dataplane.threads=1".to_owned(),
        ];
        if way == Way::MeshWss {
            head.extend([format!("wsport={WS_PORT}"), format!("ws_domain={NEAR}")]);
            tls::write_pair(dir, &NEAR.to_string())?;
            let command = self.nginx()?.nginx(&wss_proxy(), 64, dir)?;
            running
                .processes
                .push(Process::spawn(command, dir.join("nginx.log"))?);
        }
        let head = running.adopt(self.node(dir, "head", &head)?).await?;
        let transport = match way {
            Way::MeshQuic | Way::RelayedQuic => format!("udp/{UDP_PORT}/quic-v1"),
            Way::MeshWss => format!("tcp/{WSS_PORT}/wss"),
            _ => format!("tcp/{TCP_PORT}"),
        };
        let mut join = format!("bootstrap.addr=/ip4/{NEAR}/{transport}/p2p/{head}");
        if way.is_relayed() {
            let relay = [
                "role=relay".to_owned(),
                format!("public-addr={LOGIN_NODE}"),
                join,
            ];
            let relay = running.path.far.run(|| self.node(dir, "relay", &relay))?;
            let relay = running.adopt(relay).await?;
            join = format!("bootstrap.addr=/ip4/{LOGIN_NODE}/tcp/{TCP_PORT}/p2p/{relay}");
        }
        let worker = [vec![join], serving(running.engine.addrs[0])].concat();
        let worker =
            (inner.unwrap_or(&running.path.far)).run(|| self.node(dir, "worker", &worker))?;
        running.worker = running.adopt(worker).await?;

        let id = running.worker.clone();
        let is_routable = async || {
            let models = Client(FRONT).get("/v1/models").await?;
            let is_listed = String::from_utf8_lossy(&models).contains(MODEL);
            let has_path = connection_to(&id).await?["path"].is_string();
            (is_listed && has_path).then_some(()).context("not listed")
        };
        retry("the worker serves", || running.check_alive(), is_routable).await
    }

    fn node(&self, dir: &Path, name: &str, settings: &[String]) -> Result<Process> {
        let (home, ports) = (dir.join(name), [HTTP_PORT, TCP_PORT, UDP_PORT]);
        let settings = [settings, &self.settings].concat();
        let mut command = node_command(&self.otela, &home, Ipv4Addr::UNSPECIFIED, ports, &settings);
        let certificate = Some(dir.join(CERT_FILE)).filter(|file| file.exists());
        command.envs(certificate.map(|file| ("SSL_CERT_FILE", file)));
        Process::spawn(command, home.with_extension("log"))
    }
}

impl Deployment {
    /// Returns the node's peer ID, once it has started.
    async fn adopt(&mut self, mut node: Process) -> Result<String> {
        let id = peer_id(&mut node).await?;
        self.processes.push(node);
        Ok(id)
    }

    /// An error that quotes the log of a process that has died, if one has.
    pub(super) fn check_alive(&mut self) -> Result<()> {
        self.processes.iter_mut().try_for_each(Process::check_alive)
    }

    /// Sends a request, and returns once the head says that further ones take the intended way.
    pub(super) async fn open_link(&mut self) -> Result<()> {
        probe(Driver::Epoll, &self.front, None).await?;
        let (way, id) = (self.way, self.worker.clone());
        let is_intended = async || {
            let seen = connection_to(&id).await?;
            let has_direct_link = seen["links"]["direct"].as_u64() > Some(0);
            let has_path = way.mesh_path().is_none_or(|path| seen["path"] == path);
            match has_path && has_direct_link == way.has_direct_link() {
                true => Ok(()),
                false => Err(Error::new(format!("the head has {seen}"))),
            }
        };
        match way {
            Way::Nginx => Ok(()),
            _ => retry("requests take that way", || self.check_alive(), is_intended).await,
        }
    }
}

/// What the head says of its connection and links to a node.
async fn connection_to(id: &str) -> Result<Value> {
    let status = Client(FRONT).get("/v1/dnt/peers_status").await?;
    let status: Value = serde_json::from_slice(&status).context("cannot read its connections")?;
    let mut peers = status["peers"].as_array().into_iter().flatten();
    Ok(peers
        .find(|peer| peer["id"] == id)
        .cloned()
        .unwrap_or_default())
}

/// The server that docs/mesh.md gives for WSS.
fn wss_proxy() -> String {
    format!(
        "server {{
           listen {WSS_PORT} ssl; ssl_certificate {CERT_FILE}; ssl_certificate_key {KEY_FILE};
           location / {{
             proxy_pass http://127.0.0.1:{WS_PORT}; proxy_http_version 1.1;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
           }}
         }}"
    )
}
