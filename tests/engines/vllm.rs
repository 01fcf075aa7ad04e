//! What a real vLLM sent when it was stopped, killed or full, replayed behind a head.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::pool::*;
use super::replay::Recording;
use crate::support::{
    Call, Node, Request, Setup, Worker, assert_has, calls, next_call, script_all, wait_until,
};

const APIS: [&str; 4] = ["chat", "completions", "messages", "responses"];

fn recording(case: &str, api: &str, stream: bool) -> Recording {
    Recording::of_vllm(&format!(
        "{case}-{api}{}",
        if stream { "-stream" } else { "" }
    ))
}

/// Checks that a request to which one engine says `case` gets another's good answer, and no more.
#[track_caller]
fn expect_moved(head: &Node, workers: &[Worker], first: Recording, api: &str, stream: bool) {
    let good = recording("good", api, stream);
    let fail = |call: Call| {
        first.begin(&call, 0);
        first.finish(call, 0);
    };
    let response = moved((head, workers), &ask(api, stream), fail, |call| {
        good.send(call)
    });
    assert_eq!(response.text(), good.body(), "{api}, {stream}");
}

#[test]
fn good_answers_pass_unchanged_and_count_as_served() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let cases = APIS.map(|api| ("good", api)).into_iter();
    let cases =
        Vec::from_iter(cases.chain(["chat", "messages", "responses"].map(|api| ("stop", api))));
    for (case, api) in &cases {
        for stream in [false, true] {
            let (mut client, reply) = (head.begin(&ask(api, stream)), recording(case, api, stream));
            let call = worker.engine.next_call();
            reply.begin(&call, 0);
            reply.finish(call, 0);
            assert_eq!(client.response().expect(200).text(), reply.body());
        }
    }
    head.wait_for_counted(200, 2 * cases.len());
}

#[test]
fn an_aborted_answer_of_which_the_client_has_nothing_is_sent_again() {
    for (case, apis, stream) in [
        ("aborted-waiting", &APIS[..], true),
        ("aborted-waiting", &APIS, false),
        // Half a response is `completed`, and looks like a whole one.
        ("aborted-midway", &APIS[..3], false),
    ] {
        let (head, workers) = Setup::head().with_holding_workers::<2>();
        for api in apis {
            expect_moved(&head, &workers, recording(case, api, stream), api, stream);
        }
    }
}

#[test]
fn half_an_answer_is_an_error_where_no_other_worker_can_give_it_whole() {
    let (head, [worker]) = Setup::head().with_workers();
    (worker.engine).script(|call| recording("aborted-midway", "chat", false).send(call));
    let error = head.send(&ask("chat", false)).expect(502).text();
    assert_has(&error, "stopped in the middle of its answer");
}

#[test]
fn a_stream_that_ends_badly_after_content_passes_unchanged_and_counts_as_a_failure() {
    for (case, apis, status) in [
        ("aborted-midway", &APIS[..3], 502),
        ("killed-midway", &["chat", "messages"], 500),
    ] {
        let (head, [worker]) = Setup::head().with_holding_workers();
        for api in apis {
            let (mut client, reply) = (head.begin(&ask(api, true)), recording(case, api, true));
            let call = worker.engine.next_call();
            reply.begin(&call, 3);
            client.head().expect(200);
            reply.finish(call, 3);
            assert_eq!(client.response().text(), reply.body());
        }
        head.wait_for_counted(status, apis.len());
    }
}

#[test]
fn the_requests_of_an_engine_that_drains_or_has_lost_its_core_move() {
    let cases = [
        ("draining", "chat", false),
        ("draining", "messages", false),
        ("killed-midway", "chat", false),
        ("killed-midway", "messages", false),
        ("killed-waiting", "chat", true),
        ("killed-waiting", "messages", true),
        ("killed-waiting", "responses", true),
    ];
    for cases in cases.chunks(4) {
        let (head, workers) = Setup::head().with_holding_workers::<2>();
        for &(case, api, stream) in cases {
            expect_moved(&head, &workers, recording(case, api, stream), api, stream);
        }
    }
}

#[test]
fn a_request_that_kills_cores_reaches_two_engines_at_most() {
    for (case, api, stream) in [
        ("killed-midway", "chat", false),
        ("killed-waiting", "responses", true),
    ] {
        let (head, workers) = Setup::head().with_workers::<4>();
        script_all(&workers, move |call| {
            recording(case, api, stream).send(call)
        });
        let response = head.send(&ask(api, stream)).expect(502);
        assert_eq!(
            (response.header("x-should-retry"), calls(&workers)),
            (Some("false"), 2)
        );
    }
}

#[test]
fn a_request_that_hangs_on_a_withdrawn_engine_moves_if_it_has_somewhere_to_go() {
    let head = Setup::head().start();
    let quick = |setup: Setup| setup.set("service.health_interval", "100ms");
    let lost = head.add_worker_with("m", quick);
    lost.engine.hold_calls();
    let pinned = ask("chat", false).only(&lost.id);
    let (mut staying, late) = (head.begin(&pinned), lost.engine.next_call());
    let hanging =
        [false, true].map(|stream| (head.begin(&ask("chat", stream)), lost.engine.next_call()));
    let idle = head.add_worker("m");
    lost.engine.set_healthy(false);
    for (mut client, mut call) in hanging {
        assert_eq!(client.response().worker(), idle.id);
        call.expect_close();
    }
    late.ok();
    assert_eq!(staying.response().worker(), lost.id);
}

#[test]
fn a_stream_that_hangs_is_cut_once_its_engine_is_withdrawn_and_not_before() {
    let head = Setup::head().set("routing.stall_timeout", "1s").start();
    let worker = head.add_worker_with("m", |it| it.set("service.health_interval", "100ms"));
    worker.engine.hold_calls();
    let (mut client, mut call) = (head.begin(&ask("chat", true)), worker.engine.next_call());
    recording("good", "chat", true).begin(&call, 2);
    assert!(!call.closes_within(std::time::Duration::from_secs(6)));
    worker.engine.set_healthy(false);
    client.broken_response().expect(200);
    call.expect_close();
}

#[test]
fn a_burst_that_overfills_the_queue_is_all_served_and_ejects_nobody() {
    for api in ["chat", "messages", "responses"] {
        let (head, [worker]) = Setup::head().with_workers();
        let (running, (admit, admitted)) =
            (Arc::new(AtomicUsize::new(0)), std::sync::mpsc::channel());
        worker.engine.script({
            let running = running.clone();
            move |call| match running.fetch_update(SeqCst, SeqCst, |n| (n < 2).then_some(n + 1)) {
                Ok(_) => admit.send(call).unwrap(),
                Err(_) => recording("burst", api, true).send(call),
            }
        });
        let clients = [(); 12].map(|()| head.begin(&ask(api, true)));
        wait_until("ten are refused", || head.events("busy") >= 10);
        let good = recording("good", api, true);
        for _ in &clients {
            let call = admitted.recv_timeout(crate::support::PATIENCE).unwrap();
            running.fetch_sub(1, SeqCst);
            good.send(call);
        }
        for mut client in clients {
            assert_eq!(client.response().expect(200).text(), good.body(), "{api}");
        }
        assert_eq!(head.ejections(), 0.0);
    }
}

#[test]
fn a_bad_schema_ejects_nobody_and_takes_few_attempts() {
    let (head, [worker]) = Setup::head().with_workers();
    for (count, api) in [(5, "chat"), (10, "messages")] {
        let refusal = recording("bad-schema", api, true);
        let body = refusal.body();
        worker.engine.script(move |call| refusal.send(call));
        (0..5).for_each(|_| assert_eq!(head.send(&ask(api, true)).text(), body));
        head.wait_for_counted(400, count);
    }
    (worker.engine).script(|call| recording("bad-schema", "responses", true).send(call));
    for _ in 0..5 {
        let error = head.send(&ask("responses", true)).expect(502).text();
        assert!(error.contains("invalid"), "{error}");
    }
    assert_eq!((worker.engine.call_count(), head.ejections()), (15, 0.0));
}

#[test]
fn a_bad_schema_is_not_taken_for_overload_for_long_beside_other_requests() {
    let (head, workers) = Setup::head().with_holding_workers::<1>();
    let _running = (head.begin(&Request::chat("m")), next_call(&workers));
    (workers[0].engine).script(|call| recording("bad-schema", "responses", true).send(call));
    head.send(&ask("responses", true)).expect(502);
    assert_eq!((calls(&workers), head.ejections()), (1 + 6, 0.0));
}

#[test]
fn an_idle_engine_that_refuses_is_not_busy_and_the_client_gets_its_error() {
    let (head, workers) = Setup::head().with_workers::<2>();
    let refusal = recording("three-choices", "chat", false);
    let body = refusal.body();
    script_all(&workers, move |call| refusal.send(call));
    assert_eq!(head.send(&ask("chat", false)).expect(503).text(), body);
    assert_eq!((calls(&workers), head.ejections()), (2 * 5, 0.0));
}

#[test]
fn requests_that_a_distant_idle_engine_refuses_do_not_take_each_other_for_load() {
    let (head, [worker]) = Setup::head().with_workers();
    let refusal = recording("three-choices", "chat", false);
    let body = refusal.body();
    worker.engine.script(move |mut call| {
        assert!(!call.closes_within(std::time::Duration::from_millis(80)));
        refusal.send(call);
    });
    for mut client in [(); 4].map(|()| head.begin(&ask("chat", false))) {
        assert_eq!(client.response().expect(503).text(), body);
    }
}
