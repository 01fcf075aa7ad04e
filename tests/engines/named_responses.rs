//! Responses that their clients have named with `request_id`.

use serde_json::json;

use super::replay::Recording;
use super::store::{Store, cancel, create, id_of, read, tokens};
use crate::support::{
    Connection, Engine, Keys, Node, Request, Setup, Worker, create_key, in_turn, status, wait_until,
};

fn named(name: &str) -> Request {
    create(json!({"request_id": name}))
}

fn uses_of(name: &str) -> [Request; 4] {
    [
        read(name),
        cancel(name),
        create(json!({"previous_response_id": name})),
        delete(name),
    ]
}

fn delete(name: &str) -> Request {
    Request::new("DELETE", &format!("/v1/responses/{name}"))
}

fn unstored(name: &str) -> Request {
    create(json!({"request_id": name, "store": false}))
}

fn streamed(name: &str) -> Request {
    create(json!({"request_id": name, "stream": true}))
}

/// Two keys, and their file.
fn keys() -> ([String; 2], Keys) {
    let keys = Keys::new();
    (["owner --model m", "other"].map(|it| keys.create(it)), keys)
}

/// A head with two keys, and a worker with a store.
fn guarded_mesh() -> ([String; 2], Node, Worker, Store) {
    let (head, [worker]) = Setup::head().with_workers();
    let keys = ["owner --model m", "other"].map(|it| create_key(&head, it));
    let store = Store::behind(&worker.engine);
    (keys, head, worker, store)
}

#[test]
fn a_named_response_is_found_through_any_head_and_an_unknown_name_gets_404() {
    let (first, workers) = in_turn().with_workers::<2>();
    let second = first.add_head(in_turn(), &workers);
    for worker in &workers {
        Store::behind(&worker.engine);
    }
    for (head, name) in [(&first, "job-91"), (&second, "job-92")] {
        let maker = first.send(&named(name)).worker();
        for request in uses_of(name) {
            assert_eq!(head.send(&request).expect(200).worker(), maker);
        }
        for request in uses_of("job-93").into_iter().chain([read("compact")]) {
            let error = &head.send(&request).expect(404).json()["error"];
            assert_eq!(error["code"], "response_not_found");
        }
    }
}

#[test]
fn an_engines_error_is_not_filed_as_a_response() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let with_id = r#"{"id":"resp_1","error":{"message":"no"}}"#;
    for (status, body) in [
        (400, with_id),
        (200, r#"{"error":{"id":"resp_1","code":400}}"#),
    ] {
        let mut client = head.begin(&create(json!({})));
        worker.engine.next_call().reply(status, body);
        client.response();
        head.send(&read("resp_1")).expect(404);
    }
    let mut client = head.begin(&named("job-92"));
    Recording::of_vllm("too-long-chat").send(worker.engine.next_call());
    client.response().expect(400);
    head.send(&read("job-92")).expect(404);
    assert_eq!(worker.engine.call_count(), 3);
}

#[test]
fn a_key_neither_reaches_nor_replaces_the_response_that_another_has_named() {
    let ([owner, other], file) = keys();
    let (first, [worker]) = file.guarding(Setup::head()).with_workers();
    let second = first.add_head(file.guarding(Setup::head()), [&worker]);
    Store::behind(&worker.engine);
    // The engine has not stored this one yet.
    let mut running = first.begin(&streamed("job-93").bearer(&owner));
    running.wait_for_text("Hello");
    let calls_but_questions = || {
        let calls = worker.engine.calls();
        calls.iter().filter(|it| it.header("via").is_some()).count()
    };
    for head in [&first, &second] {
        assert_eq!(status(&first, named("job-92"), &owner), 200);
        let calls = calls_but_questions();
        let escaped = |field: &str| {
            let body = format!(r#"{{"model":"m","{field}":"\u006aob-92"}}"#);
            Request::post("/v1/responses", body)
        };
        for request in [
            named("job-92"),
            unstored("job-92"),
            named("job-93"),
            escaped("request_id"),
        ] {
            let refusal = head.send(&request.bearer(&other)).expect(409);
            assert_eq!(refusal.json()["error"]["code"], "response_id_taken");
        }
        let direct = format!("/v1/p2p-service/{}/llm/v1/responses/job-92", worker.id);
        let disguised = [
            escaped("previous_response_id"),
            read("%6aob-92"),
            Request::get(&direct),
        ];
        for request in uses_of("job-92").into_iter().chain(disguised) {
            assert_eq!(status(head, request, &other), 404);
        }
        assert_eq!(calls_but_questions(), calls);
        assert_eq!(status(head, named("job-92"), &owner), 200);
        assert_eq!(
            uses_of("job-92").map(|it| status(head, it, &owner)),
            [200; 4]
        );
    }
}

#[test]
fn a_name_stays_taken_when_its_worker_restarts() {
    let engine = Engine::new("m");
    let ([owner, other], file) = keys();
    Store::behind(&engine);
    let start = || {
        let node = file.guarding(Setup::worker(engine.port)).start();
        node.wait_for_status(&Request::chat("m").bearer(&owner), 200);
        node
    };
    assert_eq!(status(&start(), named("job-92"), &owner), 200);
    let node = start();
    assert_eq!(status(&node, unstored("job-92"), &other), 409);
    assert_eq!(status(&node, read("job-92"), &other), 404);
}

#[test]
fn a_background_response_needs_a_name_that_can_be_read_and_keeps_it_while_it_runs() {
    let ([key, _], head, _worker, store) = guarded_mesh();
    let background = |name: &str| create(json!({"request_id": name, "background": true}));
    assert_eq!(status(&head, background("a/b"), &key), 400);
    assert_eq!(
        id_of(head.send(&background("job-92").bearer(&key))),
        "job-92"
    );
    assert_eq!(status(&head, named("job-92"), &key), 409);
    store.finish("job-92");
    wait_until("it is counted", || tokens(&head) == [33.0, 8.0]);
}

#[test]
fn a_request_that_stored_nothing_does_not_let_its_key_read_what_is_stored_another_way() {
    let ([key, _], head, worker, _) = guarded_mesh();
    let spellings = [
        r#""store":false"#,
        r#""store":null"#,
        r#""store":"no""#,
        r#""store":true,"st\u006fre":0"#,
    ];
    for (at, store) in spellings.iter().enumerate() {
        let body = format!(r#"{{"model":"m","request_id":"job-{at}",{store}}}"#);
        let request = Request::post("/v1/responses", body);
        assert_eq!(status(&head, request, &key), 200);
    }
    let mut left = head.begin(&streamed("job-4").bearer(&key));
    left.wait_for_text("Hello");
    drop(left);
    assert_eq!(status(&head, named("job-5"), &key), 200);
    assert_eq!(status(&head, delete("job-5"), &key), 200);

    for name in (0..6).map(|at| format!("job-{at}")) {
        let mut direct = Connection::open(([127, 0, 0, 1], worker.engine.port).into());
        direct.write(named(&name).bytes());
        direct.response().expect(200);
        let statuses = uses_of(&name).map(|it| status(&head, it, &key));
        assert_eq!(statuses, [404; 4], "{name}");
    }
}

#[test]
fn a_named_stream_is_its_keys_once_it_has_ended() {
    let ([owner, other], head, _worker, store) = guarded_mesh();
    let mut client = head.begin(&streamed("job-92").bearer(&owner));
    client.wait_for_text("Hello");
    store.finish("job-92");
    client.response().expect(200);
    assert_eq!(status(&head, read("job-92"), &owner), 200);
    assert_eq!(status(&head, named("job-92"), &other), 409);
}

#[test]
fn a_name_is_free_again_when_nothing_is_stored_under_it() {
    let ([first, second], head, worker, _) = guarded_mesh();
    assert_eq!(status(&head, named("lost"), &first), 200);
    worker
        .engine
        .script(|call| match call.line.starts_with("GET ") {
            true => Recording::of_vllm("stored-unknown").send(call),
            false => call.reply(400, r#"{"error":{"message":"no"}}"#),
        });
    assert_eq!(status(&head, named("failed"), &first), 400);
    Store::behind(&worker.engine);
    assert_eq!(status(&head, unstored("unstored"), &first), 200);
    assert_eq!(status(&head, named("deleted"), &first), 200);
    assert_eq!(status(&head, delete("deleted"), &first), 200);
    let mut left = head.begin(&streamed("left").bearer(&first));
    left.wait_for_text("Hello");
    drop(left);
    head.wait_for_status(&named("left").bearer(&second), 200);
    for name in ["lost", "failed", "unstored", "deleted"] {
        assert_eq!(status(&head, named(name), &second), 200, "{name}");
        assert_eq!(status(&head, read(name), &second), 200, "{name}");
        assert_eq!(status(&head, read(name), &first), 404, "{name}");
    }
}

#[test]
fn a_request_whose_name_cannot_be_checked_is_not_sent_and_moves_on_without_a_retry() {
    let ([key, _], file) = keys();
    let setup = file.guarding(in_turn()).set("routing.max_retries", 0);
    let (head, [failing]) = setup.with_workers();
    failing.engine.script(|call| call.reply(500, "{}"));
    let refusal = head.send(&named("job-0").bearer(&key)).expect(503);
    assert_eq!(refusal.header("retry-after"), Some("1"));
    let sound = head.add_worker("m");
    Store::behind(&sound.engine);
    let (asked, mut count) = (failing.engine.call_count(), 0);
    wait_until("the failing worker has been tried again", || {
        count += 1;
        assert_eq!(status(&head, named(&format!("job-{count}")), &key), 200);
        failing.engine.call_count() > asked
    });
    let calls = failing.engine.calls();
    assert!(calls.iter().all(|call| call.line.starts_with("GET ")));
}

#[test]
fn a_name_of_over_1024_bytes_gets_400() {
    let ([key, _], head, worker, _) = guarded_mesh();
    let refusal = head.send(&named(&"j".repeat(1025)).bearer(&key));
    assert!(refusal.expect(400).text().contains("at most 1024 bytes"));
    assert_eq!(worker.engine.call_count(), 0);
    assert_eq!(status(&head, named(&"j".repeat(1024)), &key), 200);
    let unnamed = create(json!({"request_id": null}));
    assert_eq!(status(&head, unnamed, &key), 200);
}

#[test]
fn a_service_that_nobody_offers_has_no_responses() {
    let (head, [worker]) = Setup::head().with_workers();
    Store::behind(&worker.engine);
    let id = id_of(head.send(&create(json!({}))));
    let under = |service: &str| Request::get(&format!("/v1/service/{service}/v1/responses/{id}"));
    head.send(&under("zz")).expect(404);
    head.send(&under("llm")).expect(200);
}
