//! Joining and leaving.

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

use crate::engine::Engine;
use crate::harness::{Node, until, worker_config};

pub(crate) fn tcp_port(addr: &str) -> u16 {
    match addr.parse::<Multiaddr>().unwrap().iter().nth(1) {
        Some(Protocol::Tcp(port)) => port,
        other => panic!("{other:?} is no TCP port"),
    }
}

#[tokio::test]
async fn a_worker_that_left_gets_no_request_but_stays_addressable_until_it_stops() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;

    worker.plane.leave().await;
    head.until_routes(&[]).await;
    assert!(worker.data.snapshot().draining);
    assert!(head.data.snapshot().peers.contains_key(&worker.id));
    assert_eq!(head.row(worker.id).await, None);

    worker.plane.stop().await;
    let is_gone = async || (!head.data.snapshot().peers.contains_key(&worker.id)).then_some(());
    until("it is gone", is_gone).await;
}

#[tokio::test]
async fn a_crashed_worker_is_dropped_and_its_successor_is_routed_to() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let config = worker_config(engine.port, &[&head.addr()]);
    let worker = Node::start(config.clone()).await;
    let id = worker.id;
    head.until_routes(&[("a", id)]).await;

    drop(worker);
    head.until_routes(&[]).await;
    assert!(!head.data.snapshot().peers.contains_key(&id));
    assert_eq!(head.row(id).await, None);

    engine.with(|script| script.models = vec!["b"]);
    let _successor = Node::start(config).await;
    head.until_routes(&[("b", id)]).await;
}
