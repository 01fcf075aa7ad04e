//! Tells the telemetry which socket, address or relay each admitted connection runs over.
//!
//! The socket is known at the bottom of the transport and the peer at the top, and libp2p's layers
//! pass nothing between them. But one future runs them all, so a task-local value carries it up.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::{DialOpts, ListenerId, TransportEvent};
use libp2p::futures::FutureExt;
use libp2p::futures::future::BoxFuture;
use libp2p::multiaddr::Protocol;
use libp2p::tcp::tokio::TcpStream;
use libp2p::{Multiaddr, PeerId, Transport, TransportError};
use otela_common::{Carrier, Observer};

use super::transport::{Mesh, PromptClose};
use crate::net::{Host, Path};

type Handshake = BoxFuture<'static, io::Result<(PeerId, StreamMuxerBox)>>;

tokio::task_local! {
    static CARRIER: Cell<Option<Carrier>>;
}

fn note(carrier: Option<Carrier>) {
    let _ = CARRIER.try_with(|slot| slot.set(carrier));
}

pub(super) fn note_tcp(stream: TcpStream, _: ConnectedPoint) -> TcpStream {
    note(Carrier::tcp(stream.0.as_fd()));
    stream
}

/// It must be given the address after its name has been resolved.
pub(super) fn note_quic<T>(connection: T, endpoint: ConnectedPoint) -> T {
    let addr = endpoint.get_remote_address();
    if let (Some(Host::Ip(ip)), Some(Protocol::Udp(port))) = (Host::of(addr), addr.iter().nth(1)) {
        note(Some(Carrier::Quic(SocketAddr::new(ip, port))));
    }
    connection
}

pub(super) struct Observing {
    pub(super) inner: Mesh,
    pub(super) observer: Observer,
}

impl Observing {
    fn follow(
        &self,
        handshake: impl Future<Output = io::Result<(PeerId, StreamMuxerBox)>> + Send + 'static,
        path: Path,
        dialled: Option<PeerId>,
    ) -> Handshake {
        let observer = self.observer.clone();
        let followed = async move {
            let (peer, muxer) = handshake.await.inspect_err(|_| {
                if let (Path::Tcp | Path::WebSocket, Some(peer)) = (path, dialled) {
                    observer.failed(peer);
                }
            })?;
            let carrier = match path {
                Path::Relay(relay) => Some(Carrier::Relay(relay)),
                _ => CARRIER.with(Cell::take),
            };
            let observed = carrier.and_then(|carrier| observer.opened(peer, carrier));
            Ok((peer, PromptClose::boxed(muxer, observed)))
        };
        CARRIER.scope(Cell::new(None), followed).boxed()
    }
}

impl Transport for Observing {
    type Output = (PeerId, StreamMuxerBox);
    type Error = io::Error;
    type ListenerUpgrade = Handshake;
    type Dial = Handshake;

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        self.inner.listen_on(id, addr)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.remove_listener(id)
    }

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<Handshake, TransportError<io::Error>> {
        let dialled = match addr.iter().last() {
            Some(Protocol::P2p(peer)) => Some(peer),
            _ => None,
        };
        let path = Path::of(&addr);
        let handshake = self.inner.dial(addr, opts)?;
        Ok(self.follow(handshake, path, dialled))
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Handshake, io::Error>> {
        Pin::new(&mut self.inner).poll(cx).map(|event| {
            let path = match &event {
                TransportEvent::Incoming { local_addr, .. } => Path::of(local_addr),
                // No other event has a handshake.
                _ => Path::Tcp,
            };
            event.map_upgrade(|handshake| self.follow(handshake, path, None))
        })
    }
}
