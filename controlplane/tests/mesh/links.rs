//! Link streams and dial-back messages, on every path.

use otela_common::{Call, Handover, Ticket};
use otela_controlplane::Role;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::engine::Engine;
use crate::harness::{Node, PATIENCE, config, socket_pair};

/// Both data planes' ends of a new link stream.
pub(crate) async fn open(from: &Node, to: &Node) -> (UnixStream, UnixStream) {
    let (near, theirs) = socket_pair();
    assert!(from.data.call(Call::OpenMeshLink(to.id, theirs)));
    match to.handover().await {
        Handover::MeshLink(peer, far) if peer == from.id => {
            (near, UnixStream::from_std(far).unwrap())
        }
        other => panic!("{other:?}"),
    }
}

/// Sends far more than a default relay circuit allows, and closes straight after the reply.
pub(crate) async fn exchange((mut near, mut far): (UnixStream, UnixStream)) {
    let mut upload = vec![0; 2 * 1024 * 1024];
    fastrand::Rng::with_seed(1).fill(&mut upload);
    let echo = async move {
        let mut received = vec![0; 2 * 1024 * 1024];
        far.read_exact(&mut received).await.unwrap();
        far.write_all(&received).await.unwrap();
    };
    let mut reply = Vec::new();
    let ask = async {
        near.write_all(&upload).await.unwrap();
        near.read_to_end(&mut reply).await.unwrap();
    };
    let both = async { tokio::join!(echo, ask) };
    tokio::time::timeout(PATIENCE, both).await.unwrap();
    assert!(reply == upload, "{} bytes came back", reply.len());
}

async fn joins_and_carries_links(bind: &str, transport: &str) {
    let mut config = config(Role::Head, &[]);
    (config.bind, config.ws_port) = (bind.parse().unwrap(), Some(0));
    let (head, engine) = (Node::start(config).await, Engine::start("a").await);
    let addrs = head.plane.listen_addrs();
    let addr = addrs.iter().find(|addr| addr.contains(transport)).unwrap();
    let worker = Node::worker(engine.port, addr).await;
    head.until_routes(&[("a", worker.id)]).await;
    exchange(open(&head, &worker).await).await;
}

#[tokio::test]
async fn every_transport_carries_links() {
    for transport in ["/tcp/", "/quic-v1/", "/ws/"] {
        joins_and_carries_links("127.0.0.1", transport).await;
    }
}

#[tokio::test]
#[ignore = "needs IPv6 on loopback"]
async fn ipv6_carries_links() {
    joins_and_carries_links("::1", "/tcp/").await;
    joins_and_carries_links("::1", "/quic-v1/").await;
}

#[tokio::test]
async fn a_link_to_an_unknown_peer_or_a_crashed_one_is_closed() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let (mut unknown, theirs) = socket_pair();
    let stranger = otela_common::PeerId::random();
    assert!(head.data.call(Call::OpenMeshLink(stranger, theirs)));
    assert_eq!(unknown.read(&mut [0]).await.unwrap(), 0);

    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;
    let (mut near, _far) = open(&head, &worker).await;
    drop(worker);
    let closed = tokio::time::timeout(PATIENCE, near.read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_worker_is_asked_to_dial_back_to_the_heads_http_port() {
    let mut config = config(Role::Head, &[]);
    config.http_port = 1234;
    let (head, engine) = (Node::start(config).await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;

    assert!(head.data.call(Call::AskDialBack(worker.id, Ticket(7))));
    let Handover::DialBack(peer, ticket, addrs) = worker.handover().await else {
        panic!("no dial-back");
    };
    assert_eq!((peer, ticket), (head.id, Ticket(7)));
    assert_eq!(addrs, [([127, 0, 0, 1], 1234).into()]);
}
