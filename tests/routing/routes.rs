//! The forwarding routes, their errors, and what a node says about itself.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Call, Engine, Request, Setup, assert_has, wait_until};

#[test]
fn the_service_prefix_is_removed_and_the_rest_is_untouched() {
    let (head, [worker]) = Setup::head().with_workers();
    for rest in ["/v1/chat/completions", "/", "/a%2Fb//c/?x=%20&y=a+b&x"] {
        for prefix in [
            "/v1/service/llm".to_owned(),
            format!("/v1/p2p-service/{}/llm", worker.id),
        ] {
            head.send(&Request::chat_at(&format!("{prefix}{rest}"), "m"))
                .expect(200);
            assert_eq!(worker.engine.last_call().second_word(), rest);
        }
    }
}

#[test]
fn the_model_list_merges_the_whole_mesh() {
    let head = Setup::head().start();
    assert!(head.models().is_empty());
    let _workers = [
        head.add_worker("org/\"b\""),
        head.add_worker("a"),
        head.add_worker_with("a", |setup| setup.flag("service.identity_group", "model=*")),
    ];
    assert_eq!(head.models(), ["a", "org/\"b\""]);
    let list = head.get("/v1/service/llm/v1/models").expect(200).json();
    assert_eq!(list, head.get("/v1/models").json());
    assert_eq!(list["object"], "list");
    let one = head.get("/v1/models/org%2F%22b%22").expect(200).json();
    assert_eq!(one["id"], "org/\"b\"");
    assert_eq!(head.get("/v1/models/org/%22b%22").json(), one);
    let missing = head.get("/v1/models/c").expect(404).json();
    assert_eq!(missing["error"]["code"], "model_not_found");
    assert_eq!(list["data"][0]["object"], "model");
    assert!(list["data"][0]["created"].is_u64() && list["data"][0]["owned_by"].is_string());
}

#[test]
fn refusals_keep_opentelas_statuses_and_texts_and_add_a_hint() {
    let head = Setup::head().start();
    assert_eq!(head.chat("m").refusal(400), "no providers found");
    let _worker = head.add_worker("served-model");
    assert_eq!(
        head.get("/v1/service/other/x").refusal(400),
        "no providers found"
    );
    assert_eq!(
        head.get("/v1/service/-bad/x").refusal(400),
        "invalid service name \"-bad\""
    );

    let response = head.chat("m");
    assert_has(&response.hint(), "served-model");
    assert_eq!(
        response.refusal(503),
        "No provider found for the requested service."
    );
    assert_eq!(
        head.get("/nowhere").expect(404).text().trim(),
        "404 page not found"
    );
}

#[test]
fn a_worker_serves_its_own_engine_on_the_local_route() {
    let (_head, [mut worker]) = Setup::head().with_workers();
    worker.get("/v1/_service/llm/slots?id=1").expect(200);
    assert_eq!(worker.engine.last_call().second_word(), "/slots?id=1");
    assert_eq!(
        worker.get("/v1/_service/other/x").refusal(403),
        "local service not found"
    );
    worker.engine.stop();
    worker.get("/v1/_service/llm/slots").refusal(502);
}

#[test]
fn a_named_peer_gets_the_request_whatever_it_holds() {
    let (head, [_other, named]) = Setup::head().with_workers();
    let p2p = |path: &str| head.get(&format!("/v1/p2p/{}{path}", named.id));

    for _ in 0..5 {
        p2p("/v1/_service/llm/slots").expect(200);
    }
    assert_eq!(named.engine.call_count(), 5);
    assert_eq!(
        p2p("/v1/_service/other/x").refusal(403),
        "local service not found"
    );
}

#[test]
fn a_failed_forward_to_a_named_peer_is_an_error_and_is_not_retried() {
    let (head, [other, mut named]) = Setup::head().with_workers();
    let paths = [
        format!("/v1/p2p-service/{}/llm/run?model=m", named.id),
        format!("/v1/p2p/{}/v1/_service/llm/run?model=m", named.id),
    ];
    let all_fail = || {
        paths
            .iter()
            .for_each(|path| drop(head.get(path).refusal(502)))
    };
    named.engine.script(Call::reset);
    all_fail();
    named.node.process.kill();
    all_fail();
    wait_until("the peer is unlisted", || !head.lists(&named));
    all_fail();
    assert_eq!(other.engine.call_count(), 0);
}

#[test]
fn a_request_from_another_node_is_never_dispatched_again() {
    let (head, [worker]) = Setup::head().with_workers();
    for path in [
        "/v1/service/llm/run".to_owned(),
        "/v1/chat/completions".to_owned(),
        format!("/v1/p2p-service/{}/llm/run", worker.id),
    ] {
        let response = head.send(&Request::chat_at(
            &format!("/v1/p2p/{}{path}", worker.id),
            "m",
        ));
        assert_eq!(
            response.complaint(403),
            "a request from the mesh is not forwarded again"
        );
    }
    assert_eq!(worker.engine.call_count(), 0);
}

#[test]
fn a_node_dispatches_to_its_own_service_with_no_mesh() {
    let engine = Engine::new("m");
    let node = Setup::worker(engine.port)
        .flag("mode", "standalone")
        .start();
    wait_until("the model is listed", || node.models() == ["m"]);
    assert_eq!(node.chat("m").worker(), node.id);
    crate::support::checks::leaving_cancels_the_call(&node, &engine);
}

#[test]
fn the_table_has_opentelas_shape() {
    let (head, [worker]) = Setup::head().with_workers();
    let record = head.record(&worker);
    assert_eq!(record["id"], worker.id);
    assert_eq!(record["role"], json!(["worker"]));
    assert_eq!(record["status"], "");
    assert!(record["last_seen"].as_u64().unwrap() > 1_600_000_000);
    let service = &record["service"][0];
    assert_eq!(service["name"], "llm");
    assert_eq!(service["status"], "connected");
    assert_eq!(service["host"], "localhost");
    assert_eq!(service["port"], worker.engine.port.to_string());
    assert_eq!(service["identity_group"], json!(["model=m"]));
    assert_eq!(head.record(&head)["public_address"], "127.0.0.1");
}

#[test]
fn routed_requests_are_counted_and_timed() {
    let (head, [worker]) = Setup::head().with_workers();
    head.chat("m").expect(200);
    head.send(&Request::chat_at("/v1/chat/completions", "m"))
        .expect(200);
    worker.engine.script(|call| call.reply(422, "{}"));
    head.chat("m").expect(422);
    head.wait_for_counted(200, 2);
    head.wait_for_counted(422, 1);

    let llm = ("service", "llm");
    assert_eq!(head.metric("otela_routing_requests_total", &[llm]), 3.0);
    assert_eq!(
        head.metric("otela_routing_fallback_total", &[llm, ("level", "0")]),
        3.0
    );
    let duration = "otela_routing_request_duration_seconds";
    assert_eq!(head.metric(&format!("{duration}_count"), &[llm]), 3.0);
    assert_eq!(
        head.metric(&format!("{duration}_bucket"), &[llm, ("le", "+Inf")]),
        3.0
    );
    assert!(head.metric(&format!("{duration}_sum"), &[llm]) > 0.0);
}

#[test]
fn every_listener_takes_the_bind_address() {
    let setup = Setup::head().flag("bind", "127.0.0.2").flag("wsport", 0);
    let head = setup.flag("public-addr", "127.0.0.2").start();
    let listeners = head.process.listeners();
    assert_eq!(listeners.len(), 4, "HTTP, TCP, QUIC, WS: {listeners:?}");
    let hosts: BTreeSet<_> = (listeners.iter())
        .map(|listener| listener.split([' ', ':']).nth(1).unwrap())
        .collect();
    assert_eq!(
        hosts,
        [format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 2])).as_str()].into()
    );
}
