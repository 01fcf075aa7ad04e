//! Links over a long path. Bytes in flight are counted, and nothing is timed.

use std::time::Duration;

use otela_controlplane::Role;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::joining::tcp_port;
use super::links::open;
use super::relays::{hidden, way_in};
use crate::engine::Engine;
use crate::harness::{Node, PATIENCE, config, worker_config};

const DELAY: Duration = Duration::from_millis(150);
const PROMPT: usize = 400 << 10;
const UPLOAD: usize = 10_000_000;

/// A direction delivers nothing until this many more bytes have entered it.
type Awaited = watch::Sender<usize>;

/// A proxy in front of a head that delays each direction.
struct LongPath {
    addr: String,
    /// From the head, and to it.
    awaited: [Awaited; 2],
}

impl LongPath {
    async fn to(head: &str) -> Self {
        let (listener, port) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            tcp_port(head),
        );
        let own_port = listener.local_addr().unwrap().port();
        let path = Self {
            addr: head.replace(&format!("/tcp/{port}/"), &format!("/tcp/{own_port}/")),
            awaited: Default::default(),
        };
        let awaited = path.awaited.clone();
        tokio::spawn(async move {
            while let Ok((far, _)) = listener.accept().await {
                let near = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let ((from_head, to_head), (from_far, to_far)) =
                    (near.into_split(), far.into_split());
                tokio::spawn(delay(from_head, to_far, awaited[0].clone()));
                tokio::spawn(delay(from_far, to_head, awaited[1].clone()));
            }
        });
        path
    }
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, awaited: Awaited) {
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let mut holding = awaited.subscribe();
    let take = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            awaited.send_modify(|bytes| *bytes = bytes.saturating_sub(count));
            let _ = sender.send((Instant::now() + DELAY, buffer[..count].to_vec()));
        }
    };
    let give = async move {
        while let Some((due, piece)) = pieces.recv().await {
            sleep_until(due).await;
            let _ = holding.wait_for(|bytes| *bytes == 0).await;
            let _ = to.write_all(&piece).await;
        }
    };
    tokio::join!(take, give);
}

async fn send(ends: &mut [UnixStream; 2], direction: usize, bytes: usize) {
    let [from, to] = ends.get_disjoint_mut([direction, 1 - direction]).unwrap();
    let (sent, mut received) = (vec![7; bytes], vec![0; bytes]);
    let both = async { tokio::try_join!(from.write_all(&sent), to.read_exact(&mut received)) };
    timeout(PATIENCE, both).await.unwrap().unwrap();
    assert!(sent == received);
}

async fn windows_grow(transport: &str, is_relayed: bool) {
    let (head, engine) = (
        hidden(config(Role::Head, &[])).await,
        Engine::start("a").await,
    );
    let mut addrs = head.plane.listen_addrs().into_iter();
    let path = LongPath::to(&addrs.find(|addr| addr.contains(transport)).unwrap()).await;
    let relay = match is_relayed {
        true => Some(hidden(config(Role::Relay, &[&path.addr])).await),
        false => None,
    };
    let bootstrap = relay.as_ref().map_or(path.addr.clone(), way_in);
    let worker: Node = hidden(worker_config(engine.port, &[&bootstrap])).await;
    head.until_routes(&[("a", worker.id)]).await;
    let mut ends = open(&head, &worker).await.into();
    for direction in [0, 1] {
        send(&mut ends, direction, UPLOAD).await;
        // Nothing arrives until all of it has left, so it cannot wait for credit. A window that
        // stayed as it began would let 256 KiB leave.
        path.awaited[direction].send_replace(PROMPT);
        send(&mut ends, direction, PROMPT).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_grow_over_tcp() {
    windows_grow("/tcp/", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_grow_over_a_websocket() {
    windows_grow("/ws/", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_grow_through_a_relay() {
    windows_grow("/tcp/", true).await;
}
