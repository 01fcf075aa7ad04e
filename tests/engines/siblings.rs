//! What a worker does itself when an engine lacks a model, or the room for a prompt.

use std::time::{Duration, Instant};

use super::replay::Recording;
use crate::support::{Engine, Node, Request, Setup, wait_until};

/// One worker with all `engines`, each of which has the settings in `more`.
fn worker_of(head: &Node, engines: &[Engine], more: &str) -> Node {
    let entry = |it: &Engine| format!("{{name: llm, port: {}, {more}}},", it.port);
    let entries = String::from_iter(engines.iter().map(entry));
    let config = format!("services: [{entries}]");
    let worker = Setup::new("worker").config(&config).serve(head);
    wait_until("all are offered", || {
        head.record(&worker)["service"][engines.len() - 1].is_object()
    });
    worker
}

fn replay(engine: &Engine, name: &str) {
    let recording = Recording::of_vllm(name);
    engine.script(move |call| recording.send(call));
}

#[test]
fn a_dropped_model_is_withdrawn_at_the_first_refusal() {
    let router =
        r#"{"error":{"code":400,"message":"model 'm' not found","type":"invalid_request_error"}}"#;
    let vllm = Recording::of_vllm("unknown-model-chat").body();
    let head = Setup::head().start();
    for (status, error) in [(404, vllm), (400, router.to_owned())] {
        let engine = Engine::new("m");
        let mut worker = Setup::worker(engine.port).serve(&head);
        engine.set_models(Some(&["other"]));
        engine.script(move |call| call.reply(status, &error));
        let dropped = Instant::now();
        assert_ne!(head.chat("m").second_word(), "200");
        wait_until("it is withdrawn", || head.models() == ["other"]);
        // The next health check is 30 s away.
        assert!(dropped.elapsed() < Duration::from_secs(15));
        worker.process.kill();
    }
}

#[test]
fn a_flood_of_404s_costs_one_listing_a_second_and_no_health_check() {
    let head = Setup::head().start();
    let worker = head.add_worker("m");
    let (engine, started) = (&worker.engine, Instant::now());
    replay(engine, "no-route");
    wait_until("it has listed a few times", || {
        for _ in 0..10 {
            head.send(&Request::chat_at("/v1/service/llm/nothing", "m"))
                .expect(404);
        }
        engine.probes("/v1/models").len() > 3
    });
    let lists = engine.probes("/v1/models").len() as u64;
    let seconds = started.elapsed().as_secs();
    assert!(lists <= 2 + seconds, "{lists} in {seconds} s");
    assert!(engine.probes("/health").len() as u64 <= 1 + seconds / 25);
}

#[test]
fn a_worker_tries_its_other_engine_when_one_is_down() {
    let (head, mut engines) = (Setup::head().start(), ["m"; 2].map(Engine::new));
    let _worker = worker_of(&head, &engines, "");
    engines[0].stop();
    (0..20).for_each(|_| drop(head.chat("m").expect(200)));
}

#[test]
fn a_worker_tries_its_other_engine_after_a_404() {
    let (head, engines) = (Setup::head().start(), ["m"; 2].map(Engine::new));
    let _worker = worker_of(&head, &engines, "");
    replay(&engines[0], "unknown-model-chat");
    wait_until("both have been tried first", || {
        head.chat("m").expect(200);
        engines[0].call_count() > 3
    });

    replay(&engines[1], "unknown-model-chat");
    let error = Recording::of_vllm("unknown-model-chat").body();
    assert_eq!(head.chat("m").expect(404).text(), error);
}

#[test]
fn a_worker_gets_a_long_prompt_to_its_engine_with_the_longer_context() {
    let (head, engines) = (Setup::head().start(), ["m"; 3].map(Engine::new));
    for (engine, tokens) in engines.iter().zip([4096, 4096, 32_768]) {
        engine.set_context("m", tokens);
    }
    let _worker = worker_of(&head, &engines, "");
    let [short, twin, long] = &engines;
    let ask = |words: usize| {
        let body = format!(r#"{{"model":"m","prompt":"{}"}}"#, "word ".repeat(words));
        head.send(&Request::post("/v1/completions", body))
    };
    for _ in 0..10 {
        ask(10_000).expect(200);
    }
    assert_eq!(long.call_count(), 10);

    // Its length does not show that this one is too long. The error comes in pieces.
    let error = Recording::of_vllm("too-many-tokens-chat").body();
    for engine in [short, twin] {
        let error = error.clone();
        engine.script(move |call| {
            call.write("HTTP/1.1 400 Mock\r\nTransfer-Encoding: chunked\r\n\r\n");
            (error.as_bytes().chunks(7)).for_each(|piece| _ = call.chunk(piece));
            call.end_stream();
        });
    }
    let refusals = || short.call_count() + twin.call_count();
    wait_until("short engines have been tried first", || {
        let before = refusals();
        ask(1).expect(200);
        assert!(refusals() <= before + 1, "an equal context was tried too");
        refusals() > 5
    });

    replay(long, "too-long-chat");
    let error = Recording::of_vllm("too-long-chat").body();
    assert_eq!(ask(1).expect(400).text(), error);

    // Any other error of the client's is final.
    let calls = || engines.iter().map(Engine::call_count).sum::<usize>();
    let before = calls();
    (engines.iter()).for_each(|it| it.script(|call| call.reply(400, r#"{"error":"bad"}"#)));
    assert_eq!(ask(1).expect(400).text(), r#"{"error":"bad"}"#);
    assert_eq!(calls(), before + 1);
}

#[test]
fn a_long_prompt_waits_for_the_workers_engine_with_room() {
    let (head, engines) = (Setup::head().start(), ["m"; 2].map(Engine::holding));
    let [short, long] = &engines;
    short.set_context("m", 4096);
    long.set_context("m", 32_768);
    let _worker = worker_of(&head, &engines, "max_concurrency: 1");
    let request = super::pool::ask_with("chat", false, &"word ".repeat(10_000));
    let (clients, first) = ([(); 2].map(|()| head.begin(&request)), long.next_call());
    wait_until("the other waits", || head.events("busy") > 0);
    first.ok();
    long.next_call().ok();
    clients
        .into_iter()
        .for_each(|mut it| drop(it.response().expect(200)));
    assert_eq!(short.call_count(), 0);
}
