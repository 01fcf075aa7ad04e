//! Replicas of one model that differ: in their contexts, or in having it still.

use super::pool::*;
use super::replay::Recording;
use crate::support::{Engine, Node, Request, Setup, Worker, calls, in_turn};

/// A worker whose engine has room for so many words, and refuses more as vLLM does.
fn replica(head: &Node, context: u32) -> Worker {
    let engine = Engine::new("m");
    engine.set_context("m", context);
    engine.script(
        move |call| match call.text().split(' ').count() > context as usize {
            true => Recording::of_vllm("too-long-chat").send(call),
            false => call.ok(),
        },
    );
    let node = Setup::worker(engine.port).serve(head);
    Worker { node, engine }
}

#[test]
fn a_long_prompt_is_served_by_the_replica_with_room() {
    let head = in_turn().start();
    let workers = [4096, 4096, 32_768].map(|context| replica(&head, context));
    assert_eq!(
        head.get("/v1/models").json()["data"][0]["max_model_len"],
        32_768
    );
    let served_by = |prompt: String| head.send(&ask_with("chat", false, &prompt)).worker();

    (0..6).for_each(|_| assert_eq!(served_by("word ".repeat(10_000)), workers[2].id));
    assert_eq!(calls(&workers), 6, "its length shows where it must go");
    let body = format!(r#"{{"model":"m","prompt":"{}"}}"#, "word ".repeat(10_000));
    let explained = head.send_as_admin(&Request::post("/v1/admin/explain", body));
    assert_eq!(
        explained
            .text()
            .matches("4096 tokens is probably too short")
            .count(),
        2
    );

    (0..6).for_each(|_| assert_eq!(served_by("a ".repeat(5000)), workers[2].id));
    let refused = calls(&workers[..2]);
    assert!(
        (1..=6).contains(&refused),
        "no context is tried twice: {refused}"
    );

    assert!((0..3).any(|_| served_by("Hi".into()) == workers[0].id));
    assert_eq!(head.ejections(), 0.0);
}

#[test]
fn a_prompt_that_no_replica_has_room_for_gets_the_engines_own_error() {
    let head = in_turn().start();
    let workers = [4096, 32_768, 32_768].map(|context| replica(&head, context));
    for words in [40_000, 400_000] {
        let before = calls(&workers);
        let response = head
            .send(&ask_with("chat", true, &"a ".repeat(words)))
            .expect(400);
        assert_eq!(response.text(), Recording::of_vllm("too-long-chat").body());
        assert!(calls(&workers) - before <= 2);
    }
}

#[test]
fn a_long_prompt_waits_for_the_replica_with_room_and_holds_up_no_short_one() {
    let head = Setup::head().start();
    let (short, engine) = (replica(&head, 4096), Engine::holding("m"));
    engine.set_context("m", 32_768);
    let setup = Setup::worker(engine.port).flag("service.max_concurrency", 1);
    let long = setup.serve(&head);
    let request = ask_with("chat", false, &"word ".repeat(10_000));
    let (_running, call) = (head.begin(&request), engine.next_call());
    let mut waiting = head.begin(&request);
    head.wait_for_queued(1);
    assert_eq!(head.send(&ask("chat", false)).worker(), short.id);
    call.ok();
    engine.next_call().ok();
    assert_eq!(waiting.response().worker(), long.id);
}

#[test]
fn requests_move_from_an_engine_that_has_dropped_the_model() {
    let (head, [dropped, kept]) = in_turn().with_workers();
    (dropped.engine).script(|call| Recording::of_vllm("unknown-model-chat").send(call));
    (0..10).for_each(|_| assert_eq!(head.send(&ask("chat", false)).worker(), kept.id));
    assert!(dropped.engine.call_count() > 0 && head.ejections() == 0.0);

    (kept.engine).script(|call| Recording::of_vllm("unknown-model-chat").send(call));
    let response = head.send(&ask("chat", false)).expect(404);
    assert_eq!(
        response.text(),
        Recording::of_vllm("unknown-model-chat").body()
    );
}
