//! Nodes that can reach each other only through relays.

use otela_controlplane::{Config, Reachability, Role};

use super::links::{exchange, open};
use crate::engine::Engine;
use crate::harness::{Node, config, until, worker_config};

/// Starts a node that only those who are told its [`way_in`] can dial.
pub(crate) async fn hidden(mut config: Config) -> Node {
    // Nothing listens there. Nor does a WebSocket show an address to punch a hole to.
    config.public_addr = Some("127.0.9.9".into());
    config.ws_port = config.ws_port.or(Some(0));
    if config.role == Role::Worker {
        config.reachability = Reachability::Private;
    }
    until("its port is free", async || {
        Node::try_start(config.clone()).await.ok()
    })
    .await
}

pub(crate) fn way_in(node: &Node) -> String {
    let mut addrs = node.plane.listen_addrs().into_iter();
    addrs.find(|addr| addr.contains("/ws/")).unwrap()
}

/// A relay that has joined `head`, and a worker for `model` that knows only that relay.
async fn cluster(head: &Node, model: &'static str) -> (Node, Node, Engine) {
    let relay = hidden(config(Role::Relay, &[&way_in(head)])).await;
    let engine = Engine::start(model).await;
    let worker = hidden(worker_config(engine.port, &[&way_in(&relay)])).await;
    (relay, worker, engine)
}

#[tokio::test]
async fn a_relay_dials_a_head_that_appears_later_and_brings_it_many_workers_at_once() {
    let first = hidden(config(Role::Head, &[])).await;
    let (relay, worker, engine) = cluster(&first, "a").await;
    let mut workers = vec![worker];
    // More than libp2p's default of 16 circuits, and than the ten that it sets up at a time.
    while workers.len() < 20 {
        workers.push(hidden(worker_config(engine.port, &[&way_in(&relay)])).await);
    }
    let routes: Vec<_> = workers.iter().map(|worker| ("a", worker.id)).collect();
    first.until_routes(&routes).await;

    let later = Node::head(&[&way_in(&first)]).await;
    later.until_routes(&routes).await;
    until("the relay has dialled it", async || {
        later.row(relay.id).await
    })
    .await;
    drop(first);
    later.until_routes(&routes).await;
}

#[tokio::test]
async fn a_node_with_no_engine_and_no_role_relays_for_those_that_join_through_it() {
    let (head, engine) = (
        hidden(config(Role::Head, &[])).await,
        Engine::start("a").await,
    );
    let mut roleless = config(Role::Worker, &[&way_in(&head)]);
    roleless.ws_port = Some(0);
    let relay = Node::start(roleless).await;
    let worker = hidden(worker_config(engine.port, &[&way_in(&relay)])).await;
    head.until_routes(&[("a", worker.id)]).await;
    exchange(open(&head, &worker).await).await;
}

#[tokio::test]
async fn a_worker_dispatches_to_another_cluster_through_both_relays_and_a_head() {
    let head = hidden(config(Role::Head, &[])).await;
    let (_near_relay, near, _a) = cluster(&head, "a").await;
    let (_far_relay, far, _b) = cluster(&head, "b").await;
    let both = [("a", near.id), ("b", far.id)];
    head.until_routes(&both).await;

    assert!(near.data.call(otela_common::Call::Dispatching));
    near.until_routes(&both).await;
    exchange(open(&near, &far).await).await;

    drop(head);
    near.until_routes(&[("a", near.id)]).await;
}
