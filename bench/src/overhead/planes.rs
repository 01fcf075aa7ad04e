//! Data planes without a mesh, so that a head can choose among more workers than a machine could run as nodes.
//!
//! `workers` prints a line for each of its planes and then a last one. `head` takes those as its arguments.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use otela_common::{
    ControlSide, Keypair, LocalService, Offer, PeerId, PeerView, Routing, View, bridge,
};
use otela_dataplane::{Config, DataPlane, Driver, LinkTransport};

use crate::error::{Context, Result};
use crate::traffic::MODEL;

pub(super) const WORKER_LINE: &str = "Worker: ";
pub(super) const READY_LINE: &str = "Ready: ";
const SERVICE: &str = "llm";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Planes {
    Workers {
        count: usize,
        engine: SocketAddr,
    },
    Head {
        policy: String,
        #[arg(value_name = "ID@ADDR", value_parser = worker)]
        workers: Vec<PeerView>,
    },
}

/// Serves until the process is killed.
pub(crate) fn serve_planes(planes: Planes) -> Result<ExitCode> {
    let mut running = Vec::new();
    match planes {
        Planes::Workers { count, engine } => {
            for _ in 0..count {
                // Their cost is not what is judged, and a ring for each would pin much kernel memory.
                let plane = Plane::start(Driver::Epoll, worker_view(engine))?;
                println!("{WORKER_LINE}{}@{}", plane.id, plane.data.addr());
                running.push(plane);
            }
            println!("{READY_LINE}{count}");
        }
        Planes::Head { policy, workers } => {
            let view = View {
                peers: workers,
                routing: Routing {
                    policy,
                    ..Routing::default()
                },
                ..View::default()
            };
            let plane = Plane::start(Driver::Auto, view)?;
            println!("{READY_LINE}{}", plane.data.addr());
            running.push(plane);
        }
    }
    loop {
        std::thread::park();
    }
}

struct Plane {
    id: PeerId,
    data: DataPlane,
    _control: ControlSide,
}

impl Plane {
    fn start(driver: Driver, view: View) -> Result<Self> {
        let keypair = Keypair::generate_ed25519();
        let id = keypair.public().to_peer_id();
        let (control, data, inboxes) = bridge(id, 1).context("cannot start a data plane")?;
        control.publish(view);
        let mut config = Config::new(keypair, (Ipv4Addr::LOCALHOST, 0).into());
        config.driver = driver;
        config.link_transport = LinkTransport::Direct;
        Ok(Self {
            id,
            data: DataPlane::start(config, data, inboxes).context("cannot start a data plane")?,
            _control: control,
        })
    }
}

fn groups() -> Vec<String> {
    vec![format!("model={MODEL}")]
}

fn worker_view(engine: SocketAddr) -> View {
    View {
        local: vec![LocalService {
            name: SERVICE.to_owned(),
            groups: groups(),
            contexts: Vec::new(),
            sent_as: Default::default(),
            hides_origin: false,
            unversioned: &[],
            figure_paths: &[],
            signs: Default::default(),
            addrs: vec![otela_common::Endpoint::Tcp(engine)],
            accounts: otela_common::Accounts::Own,
            authority: engine.to_string(),
            cache: Default::default(),
            api_key: None,
            max_concurrency: 0,
        }],
        ..View::default()
    }
}

fn worker(text: &str) -> Result<PeerView, &'static str> {
    let parsed = text
        .split_once('@')
        .and_then(|(id, addr)| id.parse().ok().zip(addr.parse().ok()));
    let (id, addr) = parsed.ok_or("expected a peer ID, @ and an address")?;
    Ok(PeerView {
        direct: vec![addr],
        ..PeerView::connected(id, vec![Offer::new(SERVICE, &groups())])
    })
}
