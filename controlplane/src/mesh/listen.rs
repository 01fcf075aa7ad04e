//! Binds the mesh's ports, and works out the addresses to tell others.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, Swarm};

use super::behaviour::Behaviour;
use super::explain;
use crate::Config;
use crate::net::{Host, Listening, Path, is_ordinary};

const MAX_ADVERTISED_IPS: usize = 6;

/// Why the control plane did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A mesh port is taken, or its address is not this machine's.
    #[error("cannot listen on {addr}: {cause}; choose another --{setting} or --bind")]
    Listen {
        /// `tcpport`, `udpport` or `wsport`.
        setting: &'static str,
        /// The address that was tried.
        addr: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The key cannot be used, or the settings do not fit in a record.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone, Copy)]
enum Kind {
    Tcp,
    Quic,
    WebSocket,
}

impl Kind {
    fn addr(self, host: Multiaddr, port: u16) -> Multiaddr {
        match self {
            Self::Tcp => host.with(Protocol::Tcp(port)),
            Self::Quic => host.with(Protocol::Udp(port)).with(Protocol::QuicV1),
            Self::WebSocket => Self::Tcp.addr(host, port).with(Protocol::Ws("/".into())),
        }
    }

    /// Binds without SO_REUSEPORT, which libp2p sets and which would share a taken port.
    fn probe(self, addr: SocketAddr) -> io::Result<u16> {
        let bound = match self {
            Self::Tcp | Self::WebSocket => TcpListener::bind(addr)?.local_addr(),
            Self::Quic => UdpSocket::bind(addr)?.local_addr(),
        };
        Ok(bound?.port())
    }

    fn setting(self) -> &'static str {
        match self {
            Self::Tcp => "tcpport",
            Self::Quic => "udpport",
            Self::WebSocket => "wsport",
        }
    }
}

pub(super) type Listeners = Vec<(Path, ListenerId)>;

pub(super) fn listen(
    swarm: &mut Swarm<Behaviour>,
    config: &Config,
) -> Result<(Listening, Listeners), StartError> {
    let everywhere = config.bind.is_unspecified();
    let first_ip = if everywhere {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        config.bind
    };
    let mut wanted = vec![(Kind::Tcp, config.tcp_port), (Kind::Quic, config.udp_port)];
    wanted.extend(config.ws_port.map(|port| (Kind::WebSocket, port)));
    let (mut ports, mut listeners) = (Vec::new(), Listeners::new());
    for (kind, port) in wanted {
        let addr = SocketAddr::new(first_ip, port);
        let (port, listener) = bind(swarm, kind, addr).map_err(|cause| StartError::Listen {
            setting: kind.setting(),
            addr,
            cause,
        })?;
        let on_ipv6 = kind.addr(Ipv6Addr::UNSPECIFIED.into(), port);
        let path = Path::of(&on_ipv6);
        listeners.push((path, listener));
        // Many machines have no IPv6.
        if everywhere && let Ok(listener) = swarm.listen_on(on_ipv6) {
            listeners.push((path, listener));
        }
        ports.push((kind, port));
    }

    let on = |hosts: &[Host]| -> Vec<Multiaddr> {
        let each = |&(kind, port): &(Kind, u16)| {
            let addrs = hosts
                .iter()
                .map(|host| kind.addr(host.to_multiaddr(), port));
            addrs.collect::<Vec<_>>()
        };
        ports.iter().flat_map(each).collect()
    };
    let (outward, loopback) = own_hosts(config.bind);
    let mut advertised = match &config.public_addr {
        Some(public) => on(&[Host::parse(public)]),
        None if outward.is_empty() => on(&loopback),
        None => on(&outward),
    };
    advertised.extend(config.ws_domain.as_deref().map(wss_addr));
    let listening = Listening {
        tcp_port: ports[0].1,
        local: on(&[outward, loopback].concat()),
        advertised,
    };
    Ok((listening, listeners))
}

fn bind(
    swarm: &mut Swarm<Behaviour>,
    kind: Kind,
    addr: SocketAddr,
) -> io::Result<(u16, ListenerId)> {
    // Another process can take a free port between the probe and the real bind.
    let mut tries_left = if addr.port() == 0 { 3 } else { 0 };
    loop {
        let port = kind.probe(addr)?;
        match swarm.listen_on(kind.addr(addr.ip().into(), port)) {
            Ok(listener) => return Ok((port, listener)),
            Err(error) if tries_left == 0 => return Err(io::Error::other(explain::cause(&error))),
            Err(_) => tries_left -= 1,
        }
    }
}

/// The addresses that `bind` covers: those that other machines can dial, IPv4 first, and loopback.
fn own_hosts(bind: IpAddr) -> (Vec<Host>, Vec<Host>) {
    if !bind.is_unspecified() {
        return (vec![Host::Ip(bind)], Vec::new());
    }
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut ips: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
    ips.retain(|ip| is_ordinary(*ip));
    ips.sort_by_key(IpAddr::is_ipv6);
    let outward = ips.into_iter().take(MAX_ADVERTISED_IPS).map(Host::Ip);
    (
        outward.collect(),
        vec![Host::Ip(Ipv4Addr::LOCALHOST.into())],
    )
}

fn wss_addr(domain: &str) -> Multiaddr {
    let with_port = domain.rsplit_once(':');
    let with_port = with_port.and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((domain, 443));
    let host = match Host::parse(host) {
        Host::Name(name) => Protocol::Dns4(name.into()).into(),
        ip => ip.to_multiaddr(),
    };
    Kind::Tcp.addr(host, port).with(Protocol::Wss("/".into()))
}
