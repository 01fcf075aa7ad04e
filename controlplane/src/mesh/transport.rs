//! TCP, QUIC, WebSocket and relay circuits, as one libp2p transport.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use libp2p::core::muxing::{
    StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox,
};
use libp2p::core::transport::Boxed;
use libp2p::core::upgrade::Version;
use libp2p::futures::{AsyncRead, AsyncWrite};
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::{PeerId, Transport, noise, quic, relay, tcp, websocket};
use otela_common::{Observed, Observer};
use tokio::sync::Mutex;
use tokio::time::Sleep;

use super::backlog::{Backlog, MAX_BACKLOG_BYTES};
use super::gate::Gate;
use super::muxer::{MAX_STREAMS, Yamux};
use super::observe::{Observing, note_quic, note_tcp};
use super::quic::{Buffers, Quic};
use super::read_to_end::ReadToEnd;
use super::resolve::{CONNECT_TIMEOUT, Resolving};
use crate::fetch::SYSTEM_ROOTS;
use crate::net::Permits;

const HANDSHAKE_TIMEOUT: Duration = CONNECT_TIMEOUT.saturating_add(Duration::from_secs(4));
/// A handshake may wait for its turn behind thousands. Giving up would only add a dearer one.
const QUEUED_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// About the number of messages in a handshake.
const YIELDS_A_HANDSHAKE: usize = 8;
/// Noise messages are at most 64 KiB.
const MAX_WEBSOCKET_MESSAGE: usize = 1024 * 1024;
/// What the kernel holds unsent. Heartbeats and other streams wait behind no more than this.
const MAX_UNSENT_BYTES: u32 = 128 * 1024;

pub(super) type Mesh = Boxed<(PeerId, StreamMuxerBox)>;

static WSS_TRUST: LazyLock<websocket::tls::Config> = LazyLock::new(|| {
    let mut trust = websocket::tls::Config::builder();
    for root in SYSTEM_ROOTS.iter() {
        // A system store can hold certificates that rustls does not read. The others still count.
        let _ = trust.add_trust(&websocket::tls::Certificate::new(root.to_vec()));
    }
    trust.finish()
});

pub(super) fn build(
    keypair: &Keypair,
    circuits: relay::client::Transport,
    permits: &Permits,
    gate: Arc<Gate>,
    observer: Observer,
) -> Result<Mesh, noise::Error> {
    let noise = noise::Config::new(keypair)?;
    let yamux = Yamux(Backlog::new(MAX_BACKLOG_BYTES));
    let tcp = || {
        let config = tcp::Config::new().nodelay(true).listen_backlog(4096);
        let is_tcp = |part: &Protocol<'_>| matches!(part, Protocol::Tcp(_));
        Resolving::new(tcp::tokio::Transport::new(config), is_tcp, permits).map(
            |stream, endpoint| {
                let _ = socket2::SockRef::from(&stream.0).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
                note_tcp(stream, endpoint)
            },
        )
    };

    let mut websocket = websocket::Config::new(tcp());
    websocket.set_max_data_size(MAX_WEBSOCKET_MESSAGE);
    websocket.set_tls_config(WSS_TRUST.clone());

    let mut quic = quic::Config::new(keypair);
    quic.max_concurrent_stream_limit = MAX_STREAMS;
    quic.handshake_timeout = HANDSHAKE_TIMEOUT;
    let is_quic = |part: &Protocol<'_>| *part == Protocol::QuicV1;
    let buffers = Arc::new(Buffers::default());
    let quic = Quic::new(quic).map(move |connection, endpoint| {
        buffers.enlarge_for(&endpoint);
        note_quic(connection, endpoint)
    });
    let quic = Resolving::new(quic, is_quic, permits)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .boxed();

    // The first that recognises an address takes it, so those that build on TCP come before it.
    let in_order = [
        secure(circuits, &noise, &yamux),
        secure(websocket, &noise, &yamux),
        secure(tcp(), &noise, &yamux),
    ];
    let any = in_order.into_iter().rfold(quic, |rest, first| {
        let either = first.or_transport(rest);
        either.map(|output, _| output.into_inner()).boxed()
    });
    let admitted = any.and_then(|connection, endpoint| gate.pass(connection, endpoint));
    let inner = admitted.boxed();
    Ok(Observing { inner, observer }.boxed())
}

fn secure<T>(transport: T, noise: &noise::Config, yamux: &Yamux) -> Mesh
where
    T: Transport + Send + Unpin + 'static,
    T::Output: AsyncRead + AsyncWrite + Send + Unpin,
    T::Error: Send + Sync,
    T::Dial: Send,
    T::ListenerUpgrade: Send,
{
    let line = Arc::new(Mutex::new(()));
    transport
        .and_then(move |connection, endpoint| {
            Box::pin(async move {
                if endpoint.is_listener() {
                    take_turn(&line).await;
                }
                Ok::<_, Infallible>(ReadToEnd(connection))
            })
        })
        .upgrade(Version::V1)
        .authenticate(noise.clone())
        .multiplex(yamux.clone())
        .timeout(QUEUED_HANDSHAKE_TIMEOUT)
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .boxed()
}

/// Lets inbound handshakes start one by one, each after the tasks that are ready have run. So the
/// thousands that greet a fresh head cannot starve its heartbeats. A turn never waits for a peer.
async fn take_turn(line: &Mutex<()>) {
    let _turn = line.lock().await;
    for _ in 0..YIELDS_A_HANDSHAKE {
        tokio::task::yield_now().await;
    }
}

/// Bounds a close. libp2p would wait for a dead peer to take what is buffered, and until then
/// its relay client would go on using that connection instead of a new one.
pub(super) struct PromptClose {
    muxer: StreamMuxerBox,
    deadline: Option<Pin<Box<Sleep>>>,
    /// Here because it has to end with the muxer.
    _observed: Option<Observed>,
}

impl PromptClose {
    pub(super) fn boxed(muxer: StreamMuxerBox, observed: Option<Observed>) -> StreamMuxerBox {
        StreamMuxerBox::new(Self {
            muxer,
            deadline: None,
            _observed: observed,
        })
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl StreamMuxer for PromptClose {
    type Substream = SubstreamBox;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<SubstreamBox> {
        self.muxer.poll_inbound_unpin(cx)
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<SubstreamBox> {
        self.muxer.poll_outbound_unpin(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<StreamMuxerEvent> {
        self.muxer.poll_unpin(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<()> {
        if let Poll::Ready(closed) = self.muxer.poll_close_unpin(cx) {
            return Poll::Ready(closed);
        }
        let start = || Box::pin(tokio::time::sleep(CLOSE_TIMEOUT));
        let deadline = self.deadline.get_or_insert_with(start);
        deadline.as_mut().poll(cx).map(Ok)
    }
}
