//! `GET /v1/overview`, and the console's files.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Call, Node, Process, Request, Setup, assert_has, column, wait_for, wait_until,
};

/// How long a step is made to take. It is the input of a test, not a wait for something.
const DELAY: Duration = Duration::from_millis(400);

fn overview(node: &Node) -> Value {
    node.get("/v1/overview").expect(200).json()
}

fn notices(node: &Node) -> Vec<String> {
    let all = overview(node)["attention"].take();
    let texts = all.as_array().unwrap().iter().map(|it| it["text"].as_str());
    texts.map(|it| it.unwrap().to_owned()).collect()
}

#[test]
fn long_replies_that_keep_others_in_the_queue_are_put_down_to_the_queue_of_their_model() {
    let head = Setup::head().start();
    let (worker, _idle) = (head.add_limited_worker(2), head.add_worker("unused"));
    let _holders = [(); 2].map(|()| {
        let client = head.begin(&Request::streamed("m"));
        let call = worker.engine.next_call();
        call.begin_stream();
        call.say("A long");
        (client, call)
    });
    head.patch_routing(r#"{"queue_timeout":"1h"}"#).expect(200);
    let waiting = [(); 4].map(|()| head.begin(&Request::streamed("m")));
    head.wait_for_queued(4);
    let blames_the_queue = || {
        let verdict = overview(&head)["recent"]["verdict"].to_string();
        verdict.contains("is the queue: requests for m wait")
    };
    wait_until("the queue is named", blames_the_queue);
    assert_eq!(
        notices(&head),
        ["Waiting in the queue for: m (4 now, 0 refused)"]
    );

    drop(waiting);
    head.wait_for_queued(0);
    head.patch_routing(r#"{"queue_timeout":"10ms"}"#)
        .expect(200);
    head.send(&Request::streamed("m")).expect(503);
    assert!(blames_the_queue());
    let status = Process::run(&mut head.command(&["status"]));
    assert_has(
        &status,
        "queue for: m (0 now, 1 refused). Its workers have no free slot.",
    );
}

#[test]
fn a_models_first_token_leaves_out_the_queue_as_its_workers_does() {
    let head = Setup::head().start();
    let worker = head.add_limited_worker(1);
    let (_holder, held) = (head.begin(&Request::chat("m")), worker.engine.next_call());
    let mut client = head.begin(&Request::streamed("m"));
    head.wait_for_queued(1);
    std::thread::sleep(DELAY);
    held.ok();
    worker.engine.next_call().stream_one_token();
    client.response().expect(200);
    let now = overview(&head);
    assert!(now["models"][0]["first_token_ms"].is_number());
    assert_eq!(
        now["models"][0]["first_token_ms"],
        now["nodes"][1]["first_token_ms"]
    );
}

#[test]
fn a_worker_that_is_killed_and_its_model_stay_in_view_and_one_that_leaves_needs_no_attention() {
    let head = Setup::head().start();
    let named = |name: &str, model| head.add_worker_with(model, |it| it.set("labels.name", name));
    let (mut killed, mut leaving, _stays) = (named("a", "m"), named("b", "n"), named("c", "n"));
    overview(&head);
    killed.node.process.kill();
    leaving.node.process.terminate();
    // Nobody looks while it says goodbye.
    leaving.node.process.wait();
    let state_of = |name: &str| {
        let nodes = overview(&head)["nodes"].take();
        let node = nodes.as_array()?.iter().find(|it| it["name"] == name)?;
        node["gone_seconds"].as_u64()?;
        Some(json!([node["state"], node["troubled"]]))
    };
    assert_eq!(
        wait_for("a is gone", || state_of("a")),
        json!(["lost", true])
    );
    wait_until("b has left", || {
        state_of("b") == Some(json!(["left", false]))
    });
    let expected = ["No worker is left for: m", "Not answering: a"];
    wait_until("both are named", || notices(&head) == expected);
    let model = overview(&head)["models"][0].take();
    assert_eq!(json!([model["name"], model["replicas"]]), json!(["m", 0]));
    let status = Process::run(&mut head.command(&["status"]));
    assert_has(&status, "1 lost, 1 serving, 1 left");
    assert_has(&status, "Not answering: a. It did not say goodbye");

    let _again = named("d", "m");
    assert_eq!(notices(&head), ["Not answering: a"]);
    let brief = head.get("/v1/overview?nodes=none").json();
    assert_eq!(brief["nodes"], json!([]));
    assert_eq!(
        column(&brief["attention"], "text"),
        json!(["Not answering: a"])
    );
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
    assert_eq!(
        [&now["nodes"][1]["errors"], &now["models"][0]["errors"]],
        [5, 5]
    );
    assert_eq!(now["attention"][0]["text"], "Ejected for failing: shaky");
    assert_eq!(
        now["attention"][1]["text"],
        "Asked for, but not served: absent"
    );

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
    for name in [
        "tsconfig.json",
        "lib/types.ts",
        "absent.js",
        "%2Fetc%2Fpasswd",
        "%ff",
    ] {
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

    let noticed = |text: &str| wait_until(text, || notices(&head).contains(&text.to_owned()));
    worker.engine.set_healthy(false);
    noticed("No healthy engine: only");
    worker.engine.set_healthy(true);
    head.wait_for_worker(&worker);
    worker.node.process.kill();
    noticed("Not answering: only");
}
