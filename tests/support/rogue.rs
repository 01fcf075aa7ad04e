//! A member of the mesh with a real control plane, and links that say whatever the test likes.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use otela_common::{DataSide, Inbox, Keypair, bridge};
use otela_controlplane::{BootstrapSource, Config, ControlPlane, ServiceConfig};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use tokio::runtime::Runtime;

use crate::support::{Engine, MESH_SECRET, Node, PATIENCE, patient, wait_for, wait_until};

pub(crate) const OPEN: u8 = 1;
pub(crate) const REPLY: u8 = 2;
pub(crate) const DATA: u8 = 3;
pub(crate) const CREDIT: u8 = 4;
pub(crate) const RESET: u8 = 5;
pub(crate) const PING: u8 = 6;
pub(crate) const PONG: u8 = 7;
pub(crate) const REFUSAL: u8 = 10;
const ALPN: &[u8] = b"otela-link/1";

/// A worker that offers the model `rogue`.
pub(crate) struct Rogue {
    pub(crate) id: String,
    /// What its record names as its engine.
    pub(crate) engine: Engine,
    keypair: Keypair,
    port: TcpListener,
    _planes: (ControlPlane, DataSide, Vec<Inbox>),
    _runtime: Runtime,
}

impl Rogue {
    /// Returns once `head` lists it.
    pub(crate) fn join(head: &Node) -> Self {
        let (keypair, engine) = (Keypair::generate_ed25519(), Engine::new("rogue"));
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        port.set_nonblocking(true).unwrap();
        let mut config = Config::new(keypair.clone());
        config.bind = Ipv4Addr::LOCALHOST.into();
        (config.tcp_port, config.udp_port) = (0, 0);
        config.http_port = port.local_addr().unwrap().port();
        config.bootstraps = BootstrapSource::parse_list(&head.join_addr).unwrap();
        config.security.mesh_secrets = vec![MESH_SECRET.to_owned()];
        config.services = vec![ServiceConfig::new("llm", engine.port)];

        let id = keypair.public().to_peer_id();
        let (control, data, inboxes) = bridge(id, 1).unwrap();
        let runtime = Runtime::new().unwrap();
        let plane = runtime.block_on(otela_controlplane::start(config, control));
        wait_until("the rogue is listed", || {
            let record = &head.get("/v1/dnt/table").json()[format!("/{id}")];
            record["connected"] == true && !record["service"][0].is_null()
        });
        Self {
            id: id.to_base58(),
            engine,
            keypair,
            port,
            _planes: (plane.unwrap(), data, inboxes),
            _runtime: runtime,
        }
    }

    /// The next link that a dispatcher opens.
    pub(crate) fn accept(&self) -> Link {
        let (socket, _) = wait_for("a link is opened", || self.port.accept().ok());
        let mut config = libp2p_tls::make_server_config(&self.keypair).unwrap();
        config.alpn_protocols = vec![ALPN.to_vec()];
        let tls = ServerConnection::new(config.into()).unwrap();
        Link(Box::new(StreamOwned::new(tls, patient(socket).unwrap())))
    }
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

pub(crate) struct Link(Box<dyn Duplex>);

pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) stream: u32,
    pub(crate) payload: Vec<u8>,
}

pub(crate) fn header(kind: u8, flags: u8, stream: u32, length: u32) -> Vec<u8> {
    [
        &[kind, flags][..],
        &stream.to_be_bytes(),
        &length.to_be_bytes(),
    ]
    .concat()
}

pub(crate) fn frame(kind: u8, stream: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&header(kind, 0, stream, payload.len() as u32), payload].concat()
}

pub(crate) fn last_data(stream: u32, payload: &str) -> Vec<u8> {
    [
        header(DATA, 1, stream, payload.len() as u32),
        payload.into(),
    ]
    .concat()
}

pub(crate) fn open(stream: u32, head: &str) -> Vec<u8> {
    frame(OPEN, stream, [&[0; 10], head.as_bytes()].concat())
}

impl Link {
    /// As a dispatcher that nobody knows.
    pub(crate) fn dial(worker: SocketAddr) -> Self {
        let config = libp2p_tls::make_client_config(&Keypair::generate_ed25519(), None);
        let mut config = config.unwrap();
        config.alpn_protocols = vec![ALPN.to_vec()];
        let tls = ClientConnection::new(config.into(), worker.ip().into()).unwrap();
        let socket = TcpStream::connect(worker).and_then(patient).unwrap();
        Self(Box::new(StreamOwned::new(tls, socket)))
    }

    /// The other end may hang up in the middle, which the next read shows.
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = (self.0.write_all(bytes.as_ref())).and_then(|()| self.0.flush());
    }

    /// `None` once the other end has closed the link.
    pub(crate) fn read(&mut self) -> Option<Frame> {
        let mut header = [0; 10];
        if let Err(error) = self.0.read_exact(&mut header) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the link fell silent");
            return None;
        }
        let number = |at: usize| u32::from_be_bytes(header[at..at + 4].try_into().unwrap());
        let mut payload = vec![0; number(6) as usize];
        self.0.read_exact(&mut payload).ok()?;
        Some(Frame {
            kind: header[0],
            stream: number(2),
            payload,
        })
    }

    /// Skips to the next frame of one of these kinds.
    #[track_caller]
    pub(crate) fn next(&mut self, kinds: &[u8]) -> Frame {
        let found = std::iter::from_fn(|| self.read()).find(|frame| kinds.contains(&frame.kind));
        found.expect("the link stays open")
    }

    /// Pings are answered, so that silence is not what closes it.
    pub(crate) fn expect_close(mut self) {
        let give_up = std::time::Instant::now() + PATIENCE;
        while let Some(Frame { kind, .. }) = self.read() {
            assert!(std::time::Instant::now() < give_up, "the link stays open");
            if kind == PING {
                self.send(frame(PONG, 0, ""));
            }
        }
    }
}
