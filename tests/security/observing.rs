//! Engines' metrics, probes and the API's document, on nodes that are guarded.

use serde_json::json;

use super::trust::Wallet;
use crate::observe::aggregation::gathering;
use crate::observe::openapi::{document, operations};
use crate::support::{ADMIN_TOKEN, Engine, Keys, Request, Setup};

#[test]
fn a_guarded_worker_gives_its_engines_metrics_only_to_those_whom_it_serves() {
    let (keys, wallet, engine) = (Keys::new(), Wallet::new(), Engine::new("m"));
    keys.create("app");
    engine.script(|call| call.reply(200, "waiting 3\n"));
    let gathering = gathering(Setup::head());
    let listed = wallet.vouching()(gathering.clone()).start();
    let setup = wallet.vouching()(keys.guarding(Setup::worker(engine.port)));
    let worker = setup
        .set("security.access_control.policy", "self")
        .serve(&listed);
    worker.get("/metrics").expect(401);
    let provider = format!("otela-{:.12}", wallet.account);
    listed.wait_for_metric("otela_node_waiting", &[("provider_id", &provider)], 3);

    let mut nameless = gathering.joining(&listed).start();
    nameless.process.wait_for_log("its access control refuses");
    assert_eq!(nameless.metric("otela_node_waiting", &[]), 0.0);
    for (head, kind, is_served) in [
        (&listed, "throughput", true),
        (&nameless, "throughput", false),
        (&nameless, "latency", true),
    ] {
        let body = json!({"target": worker.id, "kind": kind, "count": 1, "bytes": 1});
        let reply = head.try_admin("POST /v1/probe/run", body);
        assert_eq!(reply.json()["ok"], is_served, "{reply:?}");
    }
}

#[test]
fn with_keys_each_operation_takes_exactly_the_credentials_that_the_document_names() {
    let keys = Keys::new();
    let key = keys.create("app");
    let head = keys.guarding(Setup::head()).start();
    for (method, path, operation) in operations(&document(&head)) {
        let target = path.replace("{peer}", &head.id).replace(['{', '}'], "");
        let request = Request::new(&method, &target).body("{}");
        let schemes = operation["security"].as_array().unwrap();
        for (scheme, request) in [
            ("none", request.clone()),
            ("apiKey", request.clone().bearer(&key)),
            ("apiKeyHeader", request.clone().header("X-Api-Key", &key)),
            ("adminToken", request.bearer(ADMIN_TOKEN)),
        ] {
            let is_named = schemes.iter().any(|it| it.get(scheme).is_some());
            let is_let_in = head.begin(&request).head().status != 401;
            assert_eq!(
                is_let_in,
                is_named || schemes.is_empty(),
                "{method} {path} with {scheme}"
            );
        }
    }
}
