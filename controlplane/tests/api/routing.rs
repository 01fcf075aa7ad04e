//! Changing how a running node routes.

use otela_common::{Admission, PeerId, Routing};
use otela_controlplane::Role;
use serde_json::json;

use crate::engine::Engine;
use crate::harness::{Node, config};

const PATCH: &str = "PATCH /v1/admin/routing";

async fn head() -> Node {
    let mut config = config(Role::Head, &[]);
    config.policies.push("round-robin".into());
    config.routing.max_retries = 5;
    Node::start(config).await
}

#[tokio::test]
async fn a_patch_is_in_force_when_it_is_answered_and_null_takes_it_back() {
    let head = head().await;
    let initial = head.data.snapshot().routing.clone();
    let patch = json!({
        "lb-policy": "round-robin",
        "routing": {"max_retries": "1", "retry_enabled": false},
        "routing.retry_after_send": false,
        "weighted_routing": true,
        "scalability": {
            "admission_control": true,
            "expected_workers": 4,
            "expected_workers_by_group": {"model=Qwen2.5-7B": 2},
        },
    });
    let mut shown = head.api().send(PATCH, patch).await.ok();
    let expected = Routing {
        policy: "round-robin".into(),
        weighted: true,
        retry_enabled: false,
        max_retries: 1,
        retry_after_send: false,
        admission: Admission {
            enabled: true,
            expected_workers: 4,
            expected_by_group: [("model=Qwen2.5-7B".into(), 2)].into(),
        },
        ..Routing::default()
    };
    assert_eq!(head.data.snapshot().routing, expected);
    assert_eq!(head.api().get("/v1/admin/routing").await, shown);

    let twin = self::head().await;
    twin.api().send(PATCH, &shown).await.ok();
    assert_eq!(twin.data.snapshot().routing, expected);

    let values = shown.as_object_mut().unwrap().values_mut();
    values.for_each(|value| drop(value.take()));
    head.api().send(PATCH, shown).await.ok();
    assert_eq!(head.data.snapshot().routing, initial);
}

#[tokio::test]
async fn a_patch_with_any_fault_changes_nothing() {
    let head = head().await;
    let before = head.api().get("/v1/admin/routing").await;
    let many = (0..5000).map(|number| (format!("n={number}"), 1));
    for (key, value, error) in [
        ("lb-policy", json!("best"), "unknown lb-policy \"best\""),
        ("port", json!(1), "unknown setting \"port\""),
        ("routing", json!({"x": 1}), "unknown setting \"routing.x\""),
        ("max_retries", json!(-1), "invalid max_retries"),
        ("retry_enabled", json!("maybe"), "invalid retry_enabled"),
        ("weights", json!({"w": 1}), "unknown peer \"w\""),
        ("drained", json!(["w"]), "unknown peer \"w\""),
        (
            "expected_workers_by_group",
            json!({"m": 1}),
            "invalid identity group \"m\"",
        ),
        (
            "expected_workers_by_group",
            many.collect(),
            "too many entries in expected_workers_by_group",
        ),
    ] {
        let patch = json!({"admission_control": true, "weighted_routing": true, key: value});
        assert_eq!(head.api().send(PATCH, patch).await.refusal(400), error);
    }
    assert_eq!(head.api().get("/v1/admin/routing").await, before);
}

#[tokio::test]
async fn a_weight_replaces_the_workers_own_until_it_is_removed() {
    let (head, engine) = (head().await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;
    for (given, expected) in [(json!(7), 7), (json!(0), 0), (json!(null), 1)] {
        let patch = json!({"weights": {worker.id.to_base58(): given}});
        head.api().send(PATCH, patch).await.ok();
        let snapshot = head.data.snapshot();
        let pool = &snapshot.services["llm"].by_key[0].exact["a"];
        assert_eq!(pool.connected[0].weight, expected);
    }
}

#[tokio::test]
async fn a_head_drains_a_worker_for_itself_and_a_worker_drains_itself_for_all() {
    let (first, engine) = (head().await, Engine::start("a").await);
    let second = Node::head(&[&first.addr()]).await;
    let worker = Node::worker(engine.port, &first.addr()).await;
    let (id, served) = (worker.id.to_base58(), [("a", worker.id)]);
    let (drain, undrain) = (
        format!("POST /v1/admin/peers/{id}/drain"),
        format!("POST /v1/admin/peers/{id}/undrain"),
    );
    first.until_routes(&served).await;
    second.until_routes(&served).await;

    first.data.snapshot().peers[&worker.id].load.begin(1);
    let report = first.api().send(&drain, "").await.ok();
    assert_eq!(report, json!({"id": id, "drained": true, "in_flight": 1}));
    assert_eq!((first.routes().len(), second.routes().len()), (0, 1));
    assert_eq!(first.row(worker.id).await.unwrap()["drained"], true);
    first.api().send(&undrain, "").await.ok();
    assert_eq!(first.routes().len(), 1);

    for (route, expected) in [(drain, &[][..]), (undrain, &served)] {
        worker.api().send(&route, "").await.ok();
        first.until_routes(expected).await;
        second.until_routes(expected).await;
    }

    let stranger = format!("POST /v1/admin/peers/{}/drain", PeerId::random());
    first.api().send(&stranger, "").await.refusal(404);
    let malformed = first.api().send("POST /v1/admin/peers/w/drain", "").await;
    malformed.refusal(400);
}
