//! A request that fails on every engine is the request's fault, and ejects nobody.

use std::collections::BTreeSet;
use std::time::Duration;

use super::pool::*;
use crate::support::{
    Call, Node, Setup, Worker, calls, in_turn, next_call, script_all, wait_until,
};

/// Has each engine answer the prompt `bad` with `fail`, and serve any other.
fn failing_on_bad_prompts(workers: &[Worker], fail: impl Fn(Call) + Copy + Send + Sync + 'static) {
    script_all(workers, move |call| match call.text().contains("bad") {
        true => fail(call),
        false => call.ok(),
    });
}

#[track_caller]
fn expect_whole_pool(head: &Node, workers: &[Worker]) {
    let mut other = head.connect_as(200);
    let served = (0..workers.len()).map(|_| other.send(&ask("chat", false)).worker());
    assert_eq!(BTreeSet::from_iter(served).len(), workers.len());
    assert_eq!(head.ejections(), 0.0);
}

#[test]
fn one_clients_requests_that_every_engine_fails_leave_others_the_whole_pool() {
    for (status, max_retries) in [(500, 3), (501, 3), (500, 1), (500, 0)] {
        let setup = in_turn().set("routing.max_retries", max_retries);
        let (head, workers) = setup.with_workers::<4>();
        failing_on_bad_prompts(&workers, move |call| {
            call.reply(status, r#"{"error":"no"}"#)
        });
        for _ in 0..30 {
            let response = head.send(&ask_with("chat", false, "bad")).expect(status);
            assert_eq!(response.json()["error"], "no");
            let should_retry = response.header("x-should-retry");
            assert_eq!(should_retry, (max_retries > 0).then_some("false"));
        }
        assert_eq!(calls(&workers), 30 * (max_retries + 1));
        expect_whole_pool(&head, &workers);
    }
}

#[test]
fn one_clients_prompts_that_fail_after_content_eject_nobody() {
    let (head, workers) = in_turn().with_holding_workers::<2>();
    for _ in 0..20 {
        let (mut client, (_, call)) = (head.begin(&ask("chat", true)), next_call(&workers));
        call.begin_stream();
        call.chunk(TOKEN.as_bytes());
        client.wait_for_text("token");
        call.event(r#"{"error":{"message":"The tool call cannot be parsed.","code":500}}"#);
        call.end_stream();
        client.response().expect(200);
    }
    head.wait_for_counted(500, 20);
    script_all(&workers, Call::ok);
    expect_whole_pool(&head, &workers);
}

#[test]
fn clients_that_pin_their_bad_requests_to_a_worker_do_not_eject_it() {
    let (head, workers) = in_turn().with_workers::<2>();
    failing_on_bad_prompts(&workers, |call| call.reply(500, "{}"));
    let pinned = ask_with("chat", false, "bad").only(&workers[0].id);
    for client in 2..12 {
        head.connect_as(client).send(&pinned).expect(500);
    }
    expect_whole_pool(&head, &workers);
}

#[test]
fn a_models_only_worker_is_ejected_by_the_failures_of_several_clients_and_not_of_one() {
    let (mut head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| call.reply(500, "{}"));
    (0..10).for_each(|_| drop(head.send(&ask("chat", false)).expect(500)));
    assert_eq!(head.ejections(), 0.0);
    for client in 2..7 {
        let mut client = head.connect_as(client);
        client.send(&ask("chat", false)).expect(500);
    }
    head.process.wait_for_log("Ejected worker");
}

#[test]
fn a_request_finds_the_engine_that_has_its_route_and_the_others_are_not_blamed() {
    let (head, workers) = in_turn().with_workers::<3>();
    for (worker, status) in workers.iter().zip([501, 404]) {
        worker.engine.script(move |call| match call.second_word() {
            "/v1/embeddings" => call.reply(status, "{}"),
            _ => call.ok(),
        });
    }
    (0..20).for_each(|_| assert_eq!(head.send(&ask("embeddings", false)).worker(), workers[2].id));
    assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
    expect_whole_pool(&head, &workers);
}

#[test]
fn streams_that_are_refused_are_no_silence() {
    let (head, workers) = in_turn()
        .set("routing.stall_timeout", "1s")
        .with_workers::<2>();
    failing_on_bad_prompts(&workers, |mut call| {
        assert!(!call.closes_within(Duration::from_millis(100)));
        call.reply(400, "{}");
    });
    (0..30).for_each(|_| drop(head.send(&ask_with("chat", true, "bad")).expect(400)));
    expect_whole_pool(&head, &workers);
}

#[test]
fn a_request_that_is_silent_everywhere_moves_once_and_is_served() {
    let (head, workers) = in_turn()
        .set("routing.stall_timeout", "1s")
        .with_holding_workers::<3>();
    let think = |mut call: Call| {
        call.begin_stream();
        call.chunk(ROLE.as_bytes());
        if !call.closes_within(Duration::from_secs(3)) {
            call.chunk([TOKEN, DONE].concat().as_bytes());
            call.end_stream();
        }
    };
    let hidden = r#"{"model":"m","stream":true,"include_reasoning":false}"#;
    let mut client = head.begin(&crate::support::Request::post(
        "/v1/chat/completions",
        hidden,
    ));
    think(next_call(&workers).1);
    client.response().expect(200);
    assert_eq!((calls(&workers), head.ejections()), (1, 0.0));

    moved(
        (&head, &workers),
        &ask("chat", true),
        |mut call| call.expect_close(),
        think,
    );
    assert_eq!((calls(&workers), head.ejections()), (3, 1.0));
}

#[test]
fn counting_tokens_does_not_clear_a_broken_engine() {
    let (head, [broken, _sound]) = in_turn().with_workers();
    (broken.engine).script(|call| match call.second_word() {
        "/v1/messages" => call.reply(500, "{}"),
        _ => call.ok(),
    });
    let count = ask("messages/count_tokens", false).only(&broken.id);
    wait_until("it is ejected", || {
        (0..2).for_each(|_| drop(head.send(&count).expect(200)));
        head.send(&ask("messages", false)).expect(200);
        head.ejections() > 0.0
    });
}

#[test]
fn a_session_whose_worker_fails_it_after_content_ejects_that_worker() {
    let (head, workers) = Setup::head()
        .flag("lb-policy", "session")
        .with_holding_workers::<2>();
    let (mut broken, mut failures) = (None, 0);
    for _ in 0..20 {
        let mut client = head.begin(&ask("chat", true).header("X-Session-Id", "a"));
        let (worker, call) = next_call(&workers);
        call.begin_stream();
        call.chunk(TOKEN.as_bytes());
        client.wait_for_text("token");
        if *broken.get_or_insert(worker) == worker {
            call.event(r#"{"error":{"message":"no"}}"#);
            failures += 1;
        }
        call.end_stream();
        client.response().expect(200);
    }
    assert_eq!((failures, head.ejections()), (5, 1.0));
}

#[test]
fn two_engines_that_break_every_connection_are_ejected_although_they_stay_listed() {
    let (head, workers) = in_turn().with_workers::<2>();
    script_all(&workers, Call::reset);
    for client in 2..7 {
        let mut client = head.connect_as(client);
        client.send(&ask("chat", false)).expect(502);
    }
    assert_eq!(head.ejections(), 2.0);
    let first = [("peer_id", &*workers[0].id)];
    assert_eq!(head.metric("otela_peer_ejected", &first), 1.0);
    // Ejection never empties a pool.
    script_all(&workers, Call::ok);
    head.chat("m").expect(200);
}
