//! Streams that move, for each cause.

use std::time::Duration;

use serde_json::json;

use super::pool::*;
use crate::mesh::hidden;
use crate::support::{Call, Engine, Keys, Request, Setup, wait_until};

#[test]
fn a_killed_workers_stream_goes_on_and_counts_as_one_request() {
    let mut pool = Pool::of(resuming().with_access_log(), 2);
    let (client, first) = pool.open(&plain().header("Accept-Encoding", "gzip"));
    assert_eq!(first.call.header("accept-encoding"), Some("identity"));
    first
        .call
        .chunk(b"data: {\"choices\":[{\"delta\":{\"content\":\"half");
    pool.workers[first.worker].node.process.kill();
    let second = pool.expect_resumed(client);

    let line = &pool.head.wait_for_logged(1, |it| !it["resumed"].is_null())[0];
    assert_eq!(line["worker"], pool.workers[second].id);
    let fields = ["status", "resumed", "prompt_tokens", "completion_tokens"];
    assert_eq!(fields.map(|it| line[it].clone()), [200, 1, 10, 6]);
    assert!(line["resume_pause_ms"].is_f64() && line["not_resumed"].is_null());
    pool.expect_counted("resumed", ("cause", "worker_lost"), 1);
    pool.expect_counted("tokens", ("kind", "completion"), 6);
    pool.expect_counted("tokens", ("kind", "prompt"), PROMPT_TOKENS);
    pool.expect_counted("requests", ("service", "llm"), 1);
    assert_eq!(pool.head.metric("otela_group_requests_total", &[]), 1.0);
    pool.head.wait_for_in_flight(0);
    let resuming = &pool.head.read("/v1/overview").json()["recent"]["resuming"];
    assert!(resuming["resumed"] == 1 && resuming["pause_ms"].is_f64());
}

#[test]
fn a_limited_keys_stream_leaves_a_dead_relay_through_a_second_head() {
    let (first_head, keys) = (hidden::start(Setup::head()), Keys::new());
    let key = keys.create("app --model m --concurrency 1");
    let setup = keys.guarding(resuming().joining(&first_head));
    let mut pool = Pool::new(hidden::start(
        setup.without_env("OF_SECURITY_ALLOW_ANONYMOUS"),
    ));
    let mut relay = hidden::start(hidden::relay_of(&first_head));
    pool.add_with(Template::Continues, |setup| {
        hidden::start(setup.set("reachability", "private").joining(&relay))
    });
    pool.head.send(&plain()).expect(401);
    let (mut client, first) = pool.open(&plain().bearer(&key));
    pool.add(Template::Continues, |setup| setup);
    relay.process.kill();

    let second = pool.next_leg();
    let id = "x-otela-request-id";
    assert_eq!(second.call.header(id), first.call.header(id));
    assert_eq!(
        (second.worker, second.call.header("authorization")),
        (1, None)
    );
    pool.head.send(&plain().bearer(&key)).expect(429);
    second.finish();
    expect_whole(&client.response());
    pool.open(&plain().bearer(&key));
}

#[test]
fn a_stream_moves_when_its_engine_gives_it_up_in_any_way() {
    let pool = Pool::of(resuming().set("routing.stream_keep_alive", "50ms"), 2);
    let endings: [fn(Leg); 5] = [
        |leg| leg.call.reset(),
        |leg| leg.call.end_stream(),
        |leg| leg.send(json!({"content": "lost"}), Some("abort")),
        |leg| _ = leg.call.event(r#"{"error":{"message":"dead","code":500}}"#),
        // Only the token counts are missing.
        |mut leg| leg.say_rest(),
    ];
    for end in endings {
        let (client, first) = pool.open(&plain());
        let worker = first.worker;
        end(first);
        assert_ne!(pool.expect_resumed(client), worker);
    }
    pool.expect_counted("resumed", ("cause", "engine_failed"), 5);
    pool.expect_counted("requests", ("status", "200"), 5);
}

#[test]
fn reasoning_goes_on_only_where_the_template_keeps_it() {
    let mut pool = Pool::of(resuming(), 1);
    let (mut client, mut leg) = (pool.head.begin(&plain()), pool.next_leg());
    leg.speak_in("reasoning");
    leg.say(1);
    client.head().expect(200);
    for template in [Template::DropsReasoning, Template::Continues] {
        pool.add(template, |setup| setup);
    }
    let abilities = |pool: &Pool, n: usize| {
        pool.head.record(&pool.workers[n])["service"][0]["continues"]["model=m"].take()
    };
    assert_eq!(abilities(&pool, 1), json!(["chat", "tokenize"]));
    let all = json!(["chat", "reasoning", "after_reasoning", "tokenize"]);
    assert_eq!(abilities(&pool, 2), all);
    drop(leg);

    let mut leg = pool.next_leg();
    leg.say(1);
    leg.speak_in("content");
    leg.tell(1, &mut client);
    assert_eq!(leg.worker, 2);
    pool.add(Template::Continues, |setup| setup);
    drop(leg);
    assert_eq!(pool.expect_resumed(client), 3);
}

#[test]
fn a_stalled_stream_waits_until_there_is_a_worker_to_move_to() {
    let mut pool = Pool::of(resuming(), 1);
    let (mut client, mut first) = pool.open(&plain());
    let stall_after = |pool: &Pool, time| {
        let changed = pool.head.patch_routing(json!({"stall_timeout": time}));
        changed.expect(200);
    };
    stall_after(&pool, "2s");
    assert!(!first.call.closes_within(Duration::from_secs(5)));
    first.tell(1, &mut client);
    pool.add(Template::Continues, |setup| setup);
    let (worker, call) = pool.next_call();
    stall_after(&pool, "1m");
    Leg::begin(worker, call).finish();
    expect_whole(&client.response());
    first.call.expect_close();
    pool.expect_counted("resumed", ("cause", "stalled"), 1);
}

#[test]
fn a_silent_leg_that_goes_on_calls_its_move_off() {
    let mut pool = Pool::of(resuming(), 1);
    let (mut client, mut first) = pool.open(&plain());
    pool.add(Template::Continues, |setup| setup);
    let stall_after = |time| pool.head.patch_routing(json!({"stall_timeout": time}));
    stall_after("2s").expect(200);
    let (_, mut second) = pool.next_call();
    stall_after("1h").expect(200);
    first.tell(1, &mut client);
    second.expect_close();
    first.finish();
    expect_whole(&client.response());
    assert_eq!(pool.head.metric("otela_routing_resumed_total", &[]), 0.0);
}

#[test]
fn a_stream_that_has_lost_its_only_worker_waits_for_one_that_can_continue() {
    let mut pool = Pool::of(resuming().set("routing.queue_timeout", "5m"), 1);
    let (client, _first) = pool.open(&plain());
    pool.add(Template::Closes, |setup| setup);
    pool.workers[0].node.process.kill();
    wait_until("the worker is gone", || {
        !pool.head.lists(&pool.workers[0].node)
    });
    pool.add(Template::Continues, |setup| setup);
    assert_eq!(pool.expect_resumed(client), 2);
}

#[test]
fn in_a_full_queue_a_further_leg_goes_first_and_has_its_tokens_counted() {
    let head = resuming().set("routing.queue_timeout", "5m");
    // Each thread has a queue of its own.
    let head = head.set("dataplane.threads", 1);
    let mut pool = Pool::of(head.set("routing.queue_limit", 1), 0);
    let one_slot = |setup: Setup| setup.set("service.max_concurrency", 1);
    pool.add(Template::Continues, one_slot);
    let (_other, running) = pool.open(&plain());
    pool.add(Template::Continues, one_slot);
    let (mut client, mut first) = pool.open(&plain());
    first.tell(2, &mut client);
    let _new = pool.head.begin(&plain());
    pool.head.wait_for_queued(1);
    pool.workers[1].node.process.kill();
    pool.head.wait_for_queued(2);
    running.finish();
    let second = pool.next_leg();
    assert_eq!(second.start, 4);
    second.finish();
    expect_whole(&client.response());
}

#[test]
fn a_stream_leaves_an_engine_that_has_closed_its_port_and_ends_nothing() {
    let mut pool = Pool::of(resuming().set("routing.stall_timeout", "1h"), 0);
    pool.add(Template::Continues, |it| {
        it.set("service.health_interval", "1h")
    });
    let (client, mut first) = pool.open(&plain());
    pool.add(Template::Continues, |setup| setup);
    pool.workers[0].engine.stop();
    assert_eq!(pool.expect_resumed(client), 1);
    first.call.expect_close();
}

#[test]
fn a_worker_that_runs_out_of_time_hands_back_what_can_move_and_finishes_the_rest() {
    let mut pool = Pool::of(resuming(), 0);
    pool.add(Template::Continues, |it| {
        it.set("shutdown.drain_timeout", "20s")
    });
    let (moving, mut first) = pool.open(&plain());
    let (mut staying, seeded) = pool.open(&chat(json!({"seed": 1})));
    pool.add(Template::Continues, |setup| setup);
    pool.workers[0].node.process.terminate();
    let second = pool.next_leg();
    seeded.finish();
    expect_whole(&staying.response());
    second.finish();
    expect_whole(&{ moving }.response());
    first.call.expect_close();
    pool.expect_counted("resumed", ("cause", "handed_back"), 1);
    assert!(pool.workers[0].node.process.wait().success());
}

#[test]
fn a_client_that_leaves_during_a_move_frees_the_next_worker() {
    let pool = Pool::of(resuming(), 2);
    let (client, first) = pool.open(&plain());
    drop(first);
    let mut second = pool.next_leg();
    drop(client);
    second.call.expect_close();
    pool.head.wait_for_counted(499, 1);
    pool.head.wait_for_in_flight(0);
    assert_eq!(
        pool.head.metric("otela_routing_not_resumed_total", &[]),
        0.0
    );
}

#[test]
fn engines_are_tried_only_once_a_head_resumes_and_their_worker_allows_it() {
    let (head, [willing]) = Setup::head().with_workers();
    let unwilling = head.add_worker_with("m", |it| it.set("service.resume", false));
    // Trials would begin when a worker learns of the head, so before that could send it a request.
    let request = Request::chat("m").only(&willing.id);
    head.send(&request).expect(200);
    assert_eq!(willing.engine.call_count(), 1);
    head.patch_routing(json!({"resume": true})).expect(200);
    wait_until("the trials are over", || {
        (willing.process.log()).contains("Model \"m\" cannot continue a cut answer")
    });
    // One that joins later has learnt of the setting later, and still has had all its trials.
    let mut late = head.add_worker_with("m", |it| it);
    late.node
        .process
        .wait_for_log("cannot continue a cut answer");
    assert_eq!(unwilling.engine.call_count(), 0);
}

#[test]
fn a_model_whose_trials_fail_is_tried_again_and_holds_up_no_other() {
    let (head, engine) = (resuming().start(), Engine::new("a"));
    engine.set_models(Some(&["a", "b"]));
    engine.script(|call| match call.json()["model"] == "a" {
        true => call.reply(500, "{}"),
        false => call.ok(),
    });
    let mut worker = Setup::worker(engine.port).serve(&head);
    worker.process.wait_for_log("Model \"b\" cannot continue");
    assert!(!worker.process.log().contains("Model \"a\""));
    engine.script(Call::ok);
    worker.process.wait_for_log("Model \"a\" cannot continue");
}
