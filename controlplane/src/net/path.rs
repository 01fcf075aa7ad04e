//! The ways by which nodes reach each other.

use std::fmt;

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};

/// Where the mesh listens. Addresses have no peer ID here.
#[derive(Clone, Debug)]
pub(crate) struct Listening {
    pub(crate) tcp_port: u16,
    /// On each of this machine's addresses.
    pub(crate) local: Vec<Multiaddr>,
    /// What others should dial. It is never empty, and the first is for TCP.
    pub(crate) advertised: Vec<Multiaddr>,
}

/// How a connection travels. The API and the metrics name it in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Path {
    Tcp,
    Quic,
    WebSocket,
    /// A circuit through this relay.
    Relay(PeerId),
}

impl Path {
    pub(crate) fn of(addr: &Multiaddr) -> Self {
        let (mut path, mut last_peer) = (Self::Tcp, None);
        for part in addr {
            match (part, last_peer) {
                (Protocol::QuicV1, _) => path = Self::Quic,
                (Protocol::Ws(_) | Protocol::Wss(_), _) => path = Self::WebSocket,
                (Protocol::P2p(peer), _) => last_peer = Some(peer),
                (Protocol::P2pCircuit, Some(relay)) => return Self::Relay(relay),
                _ => {}
            }
        }
        path
    }

    pub(crate) fn is_direct(self) -> bool {
        !matches!(self, Self::Relay(_))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp => f.write_str("TCP"),
            Self::Quic => f.write_str("QUIC"),
            Self::WebSocket => f.write_str("WebSocket"),
            Self::Relay(relay) => write!(f, "relay {relay}"),
        }
    }
}
