//! Workers decide how much they take, and tell the heads.

use super::{BUSY, demand, limited};
use crate::support::{Call, Engine, Request, Setup, in_turn, next_call, wait_until};

#[test]
fn a_burst_through_four_heads_overfills_no_worker_and_is_all_served() {
    let first = Setup::head().start();
    let workers = limited::<4>(&first, 8);
    let others = [(); 3].map(|()| first.add_head(Setup::head(), &workers));
    let heads: Vec<_> = others.iter().chain([&first]).collect();
    let mut clients: Vec<_> = (0..40)
        .map(|n| heads[n % 4].begin(&Request::chat("m")))
        .collect();

    let calls: Vec<_> = (0..32).map(|_| next_call(&workers).1).collect();
    let queued = || {
        heads
            .iter()
            .map(|head| demand(head)["models"][0]["queued"].as_u64().unwrap())
    };
    wait_until("the others wait", || queued().sum::<u64>() == 8);
    assert_eq!(
        workers.each_ref().map(|worker| worker.engine.call_count()),
        [8; 4]
    );

    calls.into_iter().for_each(|call| call.ok());
    (0..8).for_each(|_| next_call(&workers).1.ok());
    clients
        .iter_mut()
        .for_each(|client| drop(client.response().expect(200)));
    for head in heads {
        assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
    }
}

#[test]
fn a_head_learns_of_another_heads_requests_without_asking() {
    let setup = Setup::head()
        .flag("lb-policy", "shortest-queue")
        .set("dataplane.threads", 1);
    let (first, workers) = setup.with_workers::<2>();
    let second = first.add_head(setup, &workers);
    let only = |index: usize| Request::chat("m").only(&workers[index].id);
    (0..2).for_each(|index| drop(second.send(&only(index)).expect(200)));

    workers[0].engine.hold_calls();
    let _held = (first.begin(&only(0)), workers[0].engine.next_call());
    workers[0].engine.script(Call::ok);
    // By chance alone, forty in a row would take longer than this test is given.
    wait_until("it avoids the loaded worker", || {
        (0..40).all(|_| second.chat("m").worker() == workers[1].id)
    });
}

#[test]
fn a_head_whose_requests_all_wait_hears_when_a_slot_comes_free() {
    let first = Setup::head().start();
    let workers = limited::<1>(&first, 1);
    let second = first.add_head(Setup::head().set("dataplane.threads", 1), &workers);
    let (_client, call) = (
        first.begin(&Request::chat("m")),
        workers[0].engine.next_call(),
    );
    let mut waiting = second.begin(&Request::chat("m"));
    second.wait_for_queued(1);
    call.ok();
    workers[0].engine.next_call().ok();
    waiting.response().expect(200);
    assert_eq!(second.events("busy"), 1, "it did not ask again and again");
}

#[test]
fn an_engines_own_overload_is_busy_and_brings_no_cool_down() {
    let setup = in_turn().set("routing.max_retries", 0);
    let (head, workers) = setup.with_workers::<2>();
    for (status, text) in [
        (429, "{}"),
        (503, r#"{"message":"The request queue is full."}"#),
    ] {
        workers[0]
            .engine
            .script(move |call| call.reply(status, text));
        (0..20).for_each(|_| assert_eq!(head.chat("m").worker(), workers[1].id));
        workers[0].engine.script(Call::ok);
        assert!((0..2).any(|_| head.chat("m").worker() == workers[0].id));
    }
    assert!(head.events("busy") >= 20);
    assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
}

#[test]
fn a_request_waits_until_its_only_engine_stops_saying_429() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| call.reply(429, "{}"));
    let mut client = head.begin(&Request::chat("m"));
    wait_until("it is tried again", || worker.engine.call_count() >= 3);
    worker.engine.script(Call::ok);
    client.response().expect(200);
}

#[test]
fn a_node_keeps_to_its_limit_for_its_own_clients_too() {
    let engine = Engine::holding("m");
    let setup = Setup::worker(engine.port).flag("service.max_concurrency", 1);
    let node = setup.set("routing.queue_limit", 1).start();
    wait_until("it serves", || !node.models().is_empty());
    let (_first, call) = (node.begin(&Request::chat("m")), engine.next_call());
    let mut second = node.begin(&Request::chat("m"));
    node.wait_for_queued(1);
    assert_eq!(node.chat("m").refusal(503), BUSY);
    node.get("/v1/_service/llm/direct").refusal(503);
    call.ok();
    engine.next_call().ok();
    second.response().expect(200);
}

#[test]
fn requests_that_engines_keep_refusing_hold_up_no_others_and_do_not_spin() {
    let head = Setup::head().set("routing.queue_timeout", "5m").start();
    let worker = head.add_limited_worker(64);
    worker.engine.script(|call| match call.header("x-refused") {
        Some(_) => call.reply(429, "{}"),
        None => call.ok(),
    });
    let started = std::time::Instant::now();
    let refused = Request::chat("m").header("X-Refused", "always");
    let _refused: Vec<_> = (0..20).map(|_| head.begin(&refused)).collect();
    wait_until("they are asked again", || head.events("busy") > 40);
    (0..20).for_each(|_| drop(head.chat("m").expect(200)));
    // One each to begin with, one for each that ends, and a recall every 50 ms on each thread.
    let threads = std::thread::available_parallelism().unwrap().get();
    let busy = head.events("busy");
    assert!(
        busy <= 100 + threads * started.elapsed().as_millis() as usize / 50,
        "{busy}"
    );
}

#[test]
fn a_503_is_not_sent_again_where_retries_are_kept_to_unsent_requests() {
    let (head, [worker]) = Setup::head()
        .set("routing.retry_after_send", false)
        .with_workers();
    worker
        .engine
        .script(|call| call.reply(503, r#"{"message":"busy"}"#));
    assert_eq!(head.chat("m").expect(503).json()["message"], "busy");
}

#[test]
fn watching_a_workers_table_takes_no_slot_and_does_not_delay_its_exit() {
    let head = Setup::head().set("routing.queue_limit", 0).start();
    let mut worker = head.add_limited_worker(1);
    worker.engine.script(Call::ok);
    let mut watch = head.begin(&Request::get(&format!(
        "/v1/p2p/{}/v1/dnt/watch",
        worker.id
    )));
    watch.wait_for_text("snapshot");
    head.chat("m").expect(200);
    worker.node.process.stop();
}
