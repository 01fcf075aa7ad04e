//! QUIC with one socket for all the dials that must not come from the listening port, and with
//! room in the kernel for a burst of packets.
//!
//! libp2p would bind a socket for each dial, with 3 MiB of receive buffers. A dial to a lost worker
//! lasts until its timeout and is repeated, so a few dozen of them cost a head over 100 MiB.

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use libp2p::core::transport::{DialOpts, ListenerId, PortUse, TransportEvent};
use libp2p::core::{ConnectedPoint, Endpoint};
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, Transport, TransportError, quic};
use socket2::{SockRef, Type};

use crate::sync::lock;

/// The usual 208 KiB last about a millisecond at 1 Gbit/s, and what overflows counts as congestion.
/// The kernel gives at most `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;

type Inner = quic::tokio::Transport;

pub(super) struct Quic {
    listening: Inner,
    /// Has no listener, so the port that it reuses is one of its own for each address family.
    dialling: Inner,
}

impl Quic {
    pub(super) fn new(config: quic::Config) -> Self {
        Self {
            listening: Inner::new(config.clone()),
            dialling: Inner::new(config),
        }
    }
}

/// Enlarges the buffer of each socket that gets a connection. Finding it means a look at every open
/// file, so that is done once for each: by whether it listens, and whether it is of IPv6.
#[derive(Default)]
pub(super) struct Buffers(Mutex<HashSet<(bool, bool)>>);

impl Buffers {
    pub(super) fn enlarge_for(&self, endpoint: &ConnectedPoint) {
        let listens = match endpoint {
            ConnectedPoint::Dialer {
                role_override,
                port_use,
                ..
            } => is_from_listener(*role_override, *port_use),
            ConnectedPoint::Listener { .. } => true,
        };
        let ipv6 = matches!(
            endpoint.get_remote_address().iter().next(),
            Some(Protocol::Ip6(_))
        );
        if lock(&self.0).insert((listens, ipv6)) {
            udp_sockets(|socket| drop(socket.set_recv_buffer_size(RECEIVE_BUFFER)));
        }
    }
}

/// The end of a hole punch that plays the listener needs the listening port, whatever it asks.
fn is_from_listener(role: Endpoint, port_use: PortUse) -> bool {
    role.is_listener() || port_use == PortUse::Reuse
}

/// Visits this process's UDP sockets. libp2p has no setting for its own, and does not show them.
#[allow(unsafe_code)]
fn udp_sockets(mut visit: impl FnMut(SockRef<'_>)) {
    let files = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    for number in files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()) {
        // SAFETY: the number is not -1, and only socket options are read or set through it. If
        // another thread has closed it by now, those calls fail or size another socket's buffer.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        let socket = SockRef::from(&file);
        let is_ip = || socket.local_addr().is_ok_and(|it| it.as_socket().is_some());
        if socket.r#type().is_ok_and(|it| it == Type::DGRAM) && is_ip() {
            visit(socket);
        }
    }
}

impl Transport for Quic {
    type Output = <Inner as Transport>::Output;
    type Error = quic::Error;
    type ListenerUpgrade = <Inner as Transport>::ListenerUpgrade;
    type Dial = <Inner as Transport>::Dial;

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<quic::Error>> {
        self.listening.listen_on(id, addr)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.listening.remove_listener(id)
    }

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<Self::Dial, TransportError<quic::Error>> {
        let port_use = PortUse::Reuse;
        match is_from_listener(opts.role, opts.port_use) {
            true => self.listening.dial(addr, opts),
            false => self.dialling.dial(addr, DialOpts { port_use, ..opts }),
        }
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, quic::Error>> {
        Pin::new(&mut self.listening).poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use otela_common::Keypair;
    use tokio::net::UdpSocket;

    use super::*;

    fn addr(port: u16) -> Multiaddr {
        format!("/ip4/127.0.0.1/udp/{port}/quic-v1")
            .parse()
            .unwrap()
    }

    #[tokio::test]
    async fn dials_from_a_new_port_share_one_beside_the_listening_port_and_both_have_large_buffers()
    {
        let mut quic = Quic::new(quic::Config::new(&Keypair::generate_ed25519()));
        quic.listen_on(ListenerId::next(), addr(0)).unwrap();
        let listening = poll_fn(|cx| Pin::new(&mut quic).poll(cx)).await;
        let listening = listening.into_new_address().unwrap();

        let (mut sources, mut silent_peers) = (Vec::new(), Vec::new());
        for port_use in [PortUse::New, PortUse::New, PortUse::Reuse] {
            let peer = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let (to, role) = (addr(peer.local_addr().unwrap().port()), Endpoint::Dialer);
            tokio::spawn(quic.dial(to, DialOpts { role, port_use }).unwrap());
            let (_, source) = peer.recv_from(&mut [0; 2048]).await.unwrap();
            sources.push(Protocol::Udp(source.port()));
            silent_peers.push(peer);
        }
        assert_eq!(sources[0], sources[1]);
        assert_ne!(sources[0], sources[2]);
        assert_eq!(listening.iter().nth(1).unwrap(), sources[2]);

        Buffers::default().enlarge_for(&ConnectedPoint::Listener {
            local_addr: listening,
            send_back_addr: addr(1),
        });
        // The kernel doubles what it grants.
        let most = std::fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap();
        let granted = 2 * RECEIVE_BUFFER.min(most.trim().parse().unwrap());
        let mut sizes = Vec::new();
        udp_sockets(|socket| {
            let addr = socket.local_addr().ok().and_then(|it| it.as_socket());
            if addr.is_some_and(|it| sources.contains(&Protocol::Udp(it.port()))) {
                sizes.push(socket.recv_buffer_size().unwrap());
            }
        });
        assert!(
            sizes.len() >= 2 && sizes.iter().all(|size| *size == granted),
            "{sizes:?}"
        );
    }
}
