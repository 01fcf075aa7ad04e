//! Changing a node's own record.

use std::time::Duration;

use otela_controlplane::Role;
use serde_json::json;

use crate::engine::Engine;
use crate::harness::{Node, config, until, worker_config};

const UPDATE: &str = "POST /v1/dnt/_node";

#[tokio::test]
async fn services_labels_and_hardware_are_added_to_the_receiving_nodes_record() {
    let head = Node::head(&[]).await;
    let (first, second) = (Engine::start("a").await, Engine::start("b").await);
    let worker = Node::worker(first.port, &head.addr()).await;
    // An entry without a health path needs no more than an open port.
    second.with(|script| script.unhealthy = true);
    let gpus = json!([{"name": "TPU v5e", "total_memory": 16384, "used_memory": 0}]);
    let record = json!({
        "id": head.id.to_base58(),
        "service": [{"name": "llm", "host": "localhost", "port": second.port.to_string()}],
        "labels": {"site": "north", "rack": "7"},
        "hardware": {"gpus": gpus},
    });
    worker.api().send(UPDATE, record).await.ok();
    let repeat = json!({
        "service": [{"name": "llm", "port": second.port, "identity_group": ["model=alias"]}],
        "labels": {"rack": null},
    });
    worker.api().send(UPDATE, repeat).await.ok();
    let id = worker.id;
    head.until_routes(&[("a", id), ("b", id), ("alias", id)])
        .await;
    let record = head.row(id).await.unwrap();
    assert_eq!(record["labels"], json!({"site": "north"}));
    assert_eq!(record["hardware"]["gpus"], gpus);
    assert_eq!(record["service_name_counts"], json!({"llm": 2}));

    let own = worker.api().get("/v1/self").await;
    worker.api().send(UPDATE, &own).await.ok();
    let again = worker.api().get("/v1/self").await;
    assert_eq!(again["service"], own["service"]);
}

#[tokio::test]
async fn a_record_that_is_sent_back_does_not_pin_its_discovered_models() {
    let engine = Engine::start("a").await;
    let mut config = worker_config(engine.port, &[]);
    config.services[0].health_interval = Duration::from_millis(100);
    let node = Node::start(config).await;
    let own = until("it offers the model", async || {
        let own = node.api().get("/v1/self").await;
        (own["service"][0]["identity_group"] == json!(["model=a"])).then_some(own)
    })
    .await;
    node.api().send(UPDATE, &own).await.ok();
    engine.with(|script| script.models = vec!["b"]);
    node.until_routes(&[("b", node.id)]).await;
}

#[tokio::test]
async fn a_record_with_any_fault_changes_nothing() {
    let (engine, data_plane) = (Engine::start("a").await, Engine::start("b").await);
    let mut config = config(Role::Head, &[]);
    config.http_port = data_plane.port;
    let node = Node::start(config).await;
    engine.with(|script| script.unhealthy = true);
    let port = engine.port;
    let service = |key: &str, value| {
        let mut entry = json!({"name": "x", "port": port, "health_path": "/health"});
        entry[key] = value;
        json!({"service": [{"name": "good", "port": port}, entry]})
    };
    let long_groups = (0..100).map(|number| format!("n={number:01000}"));
    for (mut record, error) in [
        (json!({"services": [{}]}), "cannot set \"services\""),
        (json!({"role": ["relay"]}), "cannot set \"role\""),
        (json!({"service": {"name": "x"}}), "invalid service"),
        (
            service("name", json!("a/b")),
            "invalid service name \"a/b\"",
        ),
        (service("port", json!("0")), "invalid service.port"),
        (
            service("port", json!(data_plane.port)),
            "invalid service.port",
        ),
        (service("host", json!("http://x")), "invalid service.host"),
        (
            service("api_key", json!("a\r\nb")),
            "invalid service.api_key",
        ),
        (
            service("group", json!("all")),
            "cannot set \"service.group\"",
        ),
        (
            service("identity_group", json!(["x"])),
            "invalid identity group \"x\"",
        ),
        (
            service("identity_group", long_groups.collect()),
            "record too large",
        ),
    ] {
        record["labels"] = json!({"a": "b"});
        assert_eq!(node.api().send(UPDATE, record).await.refusal(400), error);
    }
    let own = node.api().get("/v1/self").await;
    assert_eq!((&own["labels"], &own["service"]), (&json!({}), &json!([])));
}

#[tokio::test]
async fn a_deleted_node_is_out_of_the_mesh_and_still_answers() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;
    for body in ["", "{}"] {
        worker.api().send("DELETE /v1/dnt/_node", body).await.ok();
    }
    head.until_routes(&[]).await;
    let is_gone = async || head.row(worker.id).await.is_none().then_some(());
    until("it is not listed", is_gone).await;
    worker.api().send("GET /v1/ready", "").await.refusal(503);
    let refused = worker.api().send(UPDATE, "{}").await;
    assert_eq!(refused.refusal(409), "node has left");
}
