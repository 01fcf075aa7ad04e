//! `GET /v1/overview`, and the dashboard's files.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Call, Node, Request, Setup, wait_until};

/// How long a step is made to take. It is the input of a test, not a wait for something.
const DELAY: Duration = Duration::from_millis(400);

fn overview(node: &Node) -> Value {
    node.get("/v1/overview").expect(200).json()
}

#[test]
fn a_request_that_is_slow_to_reach_its_worker_is_put_down_to_the_network() {
    let (head, [mut worker]) = Setup::head().with_workers();
    worker.engine.script(Call::stream_one_token);
    // The request lies in the kernel, as it would lie on the wire.
    worker.node.process.signal(libc::SIGSTOP);
    let mut client = head.begin(&Request::streamed("m"));
    head.wait_for_in_flight(1);
    std::thread::sleep(DELAY * 3);
    worker.node.process.signal(libc::SIGCONT);
    client.response().expect(200);
    let recent = overview(&head)["recent"].take();
    let verdict = recent["verdict"].as_str().unwrap();
    assert!(verdict.contains("is the network"), "{recent}");
}

#[test]
fn a_slow_engine_and_a_long_queue_are_told_apart() {
    let head = Setup::head().start();
    let worker = head.add_limited_worker(1);
    assert_eq!(overview(&head)["recent"]["first_token"], Value::Null);

    let sent = Instant::now();
    let (mut client, call) = (
        head.begin(&Request::streamed("m")),
        worker.engine.next_call(),
    );
    std::thread::sleep(DELAY);
    call.stream_one_token();
    client.response().expect(200);
    let (took, recent) = (sent.elapsed(), overview(&head)["recent"].take());
    let engine =
        Duration::from_secs_f64(recent["first_token"]["engine_ms"].as_f64().unwrap() / 1e3);
    assert!(engine > DELAY / 2 && engine < took, "{recent}");
    assert_eq!(recent["first_token"]["queue_ms"], 0.0);

    // One stream has had its first token and keeps the only slot, while four requests wait for it.
    let (_holder, call) = (
        head.begin(&Request::streamed("m")),
        worker.engine.next_call(),
    );
    call.begin_stream();
    call.say("Wait");
    let waiting = [(); 4].map(|()| head.begin(&Request::streamed("m")));
    wait_until("they queue", || overview(&head)["recent"]["queued"] == 4);
    let now = overview(&head);
    let model = ["replicas", "running", "slots", "queued"].map(|it| &now["models"][0][it]);
    assert_eq!(model, [1, 1, 1, 4]);
    assert_eq!(now["nodes"][1]["state"], "full");
    std::thread::sleep(took * 2);
    worker.engine.script(Call::stream_one_token);
    call.end_stream();
    for mut client in waiting {
        client.response().expect(200);
    }
    let recent = overview(&head)["recent"].take();
    let verdict = recent["verdict"].as_str().unwrap();
    assert!(verdict.contains("is the queue"), "{recent}");
}

#[test]
fn failures_and_refusals_count_as_errors_and_the_worker_in_trouble_is_named() {
    let head = Setup::head().start();
    let worker = head.add_worker_with("m", |setup| setup.set("labels.name", "shaky"));
    head.chat("m").expect(200);
    head.chat("absent").expect(503);
    worker.engine.script(|call| call.reply(500, "{}"));
    for client in 2..7 {
        head.connect_as(client)
            .send(&Request::chat("m"))
            .expect(500);
    }
    head.wait_for_counted(500, 5);
    let now = overview(&head);
    assert_eq!(
        [&now["recent"]["errors"], &now["recent"]["requests"]],
        [6, 7]
    );
    assert_eq!(now["nodes"][1]["state"], "ejected");
    assert_eq!(now["notices"][0], "Ejected for failing: shaky");
    assert_eq!(now["notices"][1], "Asked for, but not served: absent");

    wait_until("the history has them", || {
        let steps = overview(&head)["history"]["steps"].take();
        let errors = steps
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["errors"].as_u64());
        errors.sum::<Option<u64>>() == Some(6)
    });
    wait_until("the round trip is measured", || {
        overview(&head)["nodes"][1]["rtt_ms"].as_f64() > Some(0.0)
    });
}

#[test]
fn the_page_is_served_under_a_strict_policy_and_nothing_beside_it_is() {
    let head = Setup::head().start();
    let page = head.get("/ui/").expect(200);
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    assert_eq!(head.get("/ui").expect(307).header("location"), Some("ui/"));
    for name in ["tsconfig.json", "absent.js", "%2Fetc%2Fpasswd", "%ff"] {
        head.get(&format!("/ui/{name}")).expect(404);
    }
}

#[test]
fn first_tokens_are_of_each_models_own_streams_and_a_worker_that_fails_is_noticed() {
    let head = Setup::head().start();
    let mut worker = head.add_worker_with("m", |setup| {
        let setup = setup
            .flag("service.health_interval", "100ms")
            .flag("labels", "name=only,cluster=alps");
        setup.flag("service.identity_group", "model=unused")
    });
    let first_tokens = || {
        let now = overview(&head);
        [&now["models"][0], &now["models"][1], &now["nodes"][1]]
            .map(|row| row["first_token_ms"].is_number())
    };
    head.chat("m").expect(200);
    assert_eq!(first_tokens(), [false; 3]);
    worker.engine.script(Call::stream_one_token);
    head.send(&Request::streamed("m")).expect(200);
    assert_eq!(first_tokens(), [true, false, true]);
    assert_eq!(
        head.metric("otela_peer_info", &[("name", "only"), ("cluster", "alps")]),
        1.0
    );

    let noticed = |text: &str| wait_until(text, || overview(&head)["notices"][0] == text);
    worker.engine.set_healthy(false);
    noticed("No healthy engine: only");
    worker.engine.set_healthy(true);
    head.wait_for_worker(&worker);
    worker.node.process.kill();
    noticed("Not answering: only");
}
