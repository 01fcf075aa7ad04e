//! Heads come and go, and workers follow without being told.

use std::time::Duration;

use otela_controlplane::Role;

use super::joining::tcp_port;
use crate::engine::Engine;
use crate::harness::{Node, config, until};

#[tokio::test]
async fn a_worker_returns_to_a_restarted_head_over_tcp() {
    let (first, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &first.addr()).await;
    let mut settings = config(Role::Head, &[&first.addr()]);
    // An address of its own, so that no other test takes the ports in between.
    (settings.bind, settings.udp_port) = ([127, 0, 7, 9].into(), 29820);
    let second = Node::start(settings.clone()).await;
    second.until_routes(&[("a", worker.id)]).await;
    (settings.tcp_port, settings.bootstraps) = (tcp_port(&second.addr()), Vec::new());
    drop(second);

    // Long enough for a first dial to be refused, and for another to begin.
    tokio::time::sleep(Duration::from_millis(700)).await;
    let restart = async || Node::try_start(settings.clone()).await.ok();
    let second = until("its ports are free", restart).await;
    second.until_routes(&[("a", worker.id)]).await;
    let peers = second.api().get("/v1/dnt/peers_status").await.to_string();
    assert!(
        peers.contains(r#""tcp""#) && !peers.contains("quic"),
        "{peers}"
    );
}

#[tokio::test]
async fn a_worker_holds_the_table_only_once_it_is_polled_and_dials_others_only_to_dispatch() {
    let (head, a, b) = (
        Node::head(&[]).await,
        Engine::start("a").await,
        Engine::start("b").await,
    );
    let first = Node::worker(a.port, &head.addr()).await;
    let second = Node::worker(b.port, &head.addr()).await;
    let both = [("a", first.id), ("b", second.id)];
    head.until_routes(&both).await;
    assert!(first.data.snapshot().catching_up);

    until("it lists the other", async || first.row(second.id).await).await;
    assert_eq!(first.routes(), [("a".to_owned(), first.id)]);

    assert!(first.data.call(otela_common::Call::Dispatching));
    first.until_routes(&both).await;
    assert!(!first.data.snapshot().catching_up);
}
