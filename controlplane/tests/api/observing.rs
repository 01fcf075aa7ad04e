//! The routes that only read.

use otela_common::PeerId;
use otela_controlplane::Role;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::harness::{Node, config, until, worker_config};

#[tokio::test]
async fn a_head_that_cannot_reach_its_bootstrap_is_not_ready() {
    let (engine, id) = (Engine::start("a").await, PeerId::random());
    let not_a_node = format!("/ip4/127.0.0.1/tcp/{}/p2p/{id}", engine.port);
    let lost = Node::head(&[&not_a_node]).await;
    let reply = lost.api().send("GET /v1/ready", "").await;
    assert_eq!(reply.status, 503);
    let body: Value = serde_json::from_str(&reply.text).unwrap();
    assert_eq!(body["id"], lost.id.to_base58());
    assert_eq!(body["status"], "joining");
}

#[tokio::test]
async fn a_node_shows_the_path_to_each_peer() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let addrs = head.plane.listen_addrs();
    let quic = addrs.iter().find(|addr| addr.contains("quic")).unwrap();
    let worker = Node::worker(engine.port, quic).await;
    head.until_routes(&[("a", worker.id)]).await;
    worker.until_ready().await;

    let (id, address) = (head.id.to_base58(), quic.split("/p2p/").next().unwrap());
    let direct = json!([{"ID": id, "Addrs": [address]}]);
    let known = json!([
        {"id": id, "connectedness": "Connected", "path": "quic", "address": address},
        {"id": worker.id.to_base58(), "connectedness": "NotConnected", "path": "self"},
    ]);
    let api = worker.api();
    assert_eq!(api.get("/v1/dnt/peers").await["peers"], direct);
    assert_eq!(api.get("/v1/dnt/peers_status").await["peers"], known);
    let stats = json!({
        "connected_peers": 1,
        "total_peers_known": 2,
        "connected_peer_details": direct,
        "all_peer_details": known,
        "message": "",
    });
    assert_eq!(api.get("/v1/dnt/stats").await, stats);
}

#[tokio::test]
async fn bootstraps_are_the_public_nodes_that_have_not_left() {
    let public = |addr: &str, bootstraps: &[&str]| {
        let mut config = config(Role::Head, bootstraps);
        config.public_addr = Some(addr.to_owned());
        config
    };
    let list = async |node: &Node| node.api().get("/v1/dnt/bootstraps").await;
    let private = Node::head(&[]).await;
    assert_eq!(list(&private).await, json!({"bootstraps": []}));
    let second = Node::start(public("127.0.0.1", &[&private.addr()])).await;
    let expected = json!({"bootstraps": [second.addr()]});
    until("it is listed", async || {
        (list(&private).await == expected).then_some(())
    })
    .await;
    second.plane.leave().await;
    assert_eq!(list(&second).await, json!({"bootstraps": []}));
    until("it is gone", async || {
        (list(&private).await != expected).then_some(())
    })
    .await;

    // Nobody joins this one, so its names are never looked up.
    let mut config = public("head.example.org", &[]);
    (config.ws_port, config.ws_domain) = (Some(0), Some("wss.example.org".into()));
    let named = Node::start(config).await;
    assert!(named.addr().starts_with("/dns/head.example.org/tcp/"));
    let wss = format!("/dns4/wss.example.org/tcp/443/wss/p2p/{}", named.id);
    assert_eq!(list(&named).await["bootstraps"], json!([named.addr(), wss]));
}

#[tokio::test]
async fn a_watcher_of_any_node_sees_a_worker_come_change_and_go() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let bystander = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", bystander.id)]).await;
    let mut watchers = [head.api().watch().await, bystander.api().watch().await];
    for events in &mut watchers {
        let (name, table) = events.next().await;
        assert_eq!(name, "snapshot");
        let record = &table[format!("/{}", bystander.id)];
        assert_eq!(record["service"][0]["identity_group"], json!(["model=a"]));
    }

    let worker = Node::start(worker_config(engine.port, &[&head.addr()])).await;
    let id = worker.id.to_base58();
    let mut expect = async |name: &str, label: Value| {
        for events in &mut watchers {
            loop {
                let (kind, data) = events.next().await;
                if data["id"] == id && kind == name && data["labels"]["note"] == label {
                    break;
                }
                assert_eq!(kind, "update", "{data}");
            }
        }
    };
    expect("add", Value::Null).await;
    let text = "two\n\nevent: lines";
    let labels = json!({"labels": {"note": text}});
    worker.api().send("POST /v1/dnt/_node", labels).await.ok();
    expect("update", json!(text)).await;
    worker.plane.leave().await;
    expect("remove", Value::Null).await;
}

#[tokio::test]
async fn watchers_are_limited_and_one_that_goes_frees_its_place() {
    let node = Node::head(&[]).await;
    let mut watchers = Vec::new();
    for _ in 0..128 {
        watchers.push(node.api().watch().await);
    }
    let refused = node.api().send("GET /v1/dnt/watch", "").await;
    assert_eq!(refused.refusal(503), "too many watchers");
    node.api().get("/v1/dnt/table").await;
    watchers.pop();
    until("a place is free", async || {
        let reply = node.api().open("GET /v1/dnt/watch", String::new()).await;
        reply.status().is_success().then_some(())
    })
    .await;
}
