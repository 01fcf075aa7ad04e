//! Engines' data-parallel ranks, and their own figures of their load.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::CHAT;
use super::caches::{cache_aware, chat, two_turns};
use super::undisturbed::{nodes, undisturbed};
use crate::support::{Engine, Message, Node, Request, Setup, Worker, wait_until};

/// For each rank, the requests that wait and the share of its memory that is held.
type Load<'a> = &'a [(u32, f64)];

fn engine_of(make: &str, load: Load<'_>) -> Engine {
    let engine = Engine::new("m");
    let list = json!({"data": [{"id": "m", "owned_by": make}]});
    engine.set_page("/v1/models", 200, list);
    for path in ["/is_sleeping", "/ready"] {
        engine.set_page(path, 404, "");
    }
    set_load(&engine, load);
    engine
}

fn add_worker(head: &Node, make: &str, load: Load<'_>) -> Worker {
    let engine = engine_of(make, load);
    let node = Setup::worker(engine.port).serve(head);
    Worker { node, engine }
}

/// Each make is asked for its own page only.
fn set_load(engine: &Engine, load: Load<'_>) {
    let vllm = load.iter().zip(0..).map(|((waiting, memory), rank)| {
        let labels = format!(r#"{{engine="{rank}",model_name="m"}}"#);
        format!("vllm:num_requests_waiting{labels} {waiting}.0\nvllm:kv_cache_usage_perc{labels} {memory}\n")
    });
    engine.set_page("/metrics", 200, vllm.collect::<String>());
    let sglang = load.iter().zip(0..).map(|((waiting, memory), rank)| {
        json!({"dp_rank": rank, "num_waiting_reqs": waiting, "token_usage": memory})
    });
    let loads = json!({"loads": Vec::from_iter(sglang)});
    engine.set_page("/v1/loads?include=core", 200, loads);
}

fn rank_of(call: &Message) -> Option<String> {
    call.header("x-data-parallel-rank").map(str::to_owned)
}

fn ask(seed: u64, turn: usize) -> Request {
    Request::post(CHAT, chat(seed, turn).to_string())
}

#[test]
fn a_conversation_keeps_its_rank_through_any_head_within_a_bound() {
    // For a moment after one link has replaced another, a head may leave the rank to the engine.
    let setup = cache_aware().set("link.transport", "direct");
    let first = setup.start();
    let workers = [add_worker(&first, "vllm", &[(0, 0.0); 4])];
    let (second, engine) = (first.add_head(setup, &workers), &workers[0].engine);
    let rank = |head: &Node, request: &Request| {
        head.send(request).expect(200);
        rank_of(&engine.last_call())
    };
    let greeting = Request::post(CHAT, r#"{"model":"m","prompt":"Hi","user":"u"}"#);
    for head in [&first, &second] {
        wait_until("it picks ranks", || rank(head, &greeting).is_some());
    }
    let [firsts, seconds] = two_turns([&first, &second], &workers, 0, |head, seed, turn| {
        rank(head, &ask(seed, turn))
    });
    assert_eq!(firsts, seconds);
    let used = BTreeSet::from_iter(firsts.into_iter().map(Option::unwrap));
    assert!(used.len() > 1 && used.iter().all(|it| ["0", "1", "2", "3"].contains(&&**it)));
    let steered = greeting.clone().header("X-Data-Parallel-Rank", "9");
    first.send_as_admin(&steered).expect(200);
    assert_eq!(rank_of(&engine.last_call()).unwrap(), "9");

    (first.patch_routing(json!({"lb-policy": "session"}))).expect(200);
    wait_until("a session keeps a rank", || {
        let ranks = BTreeSet::from_iter((0..16).map(|_| rank(&first, &greeting)));
        ranks.len() == 1 && !ranks.contains(&None)
    });
    engine.hold_calls();
    let counts = undisturbed(&[&first], &nodes(&workers), |_| {
        first.wait_for_in_flight(0);
        let held = Vec::from_iter((0..24).map(|_| (first.begin(&greeting), engine.next_call())));
        let mut counts = BTreeMap::<_, u32>::new();
        (held.iter()).for_each(|(_, call)| *counts.entry(rank_of(call)).or_default() += 1);
        counts
    });
    // The bound is 10, and a report that crosses a request can be one behind.
    assert!(matches!(counts.values().max(), Some(9..=11)), "{counts:?}");

    engine.script(|call| call.ok());
    (first.patch_routing(json!({"lb-policy": "random"}))).expect(200);
    wait_until("the engine picks", || rank(&first, &greeting).is_none());
}

#[test]
fn ranks_outlast_a_failing_page_and_sglangs_own_route_has_them_in_its_body() {
    const PAGE: &str = "/v1/loads?include=core";
    let head = cache_aware().set("link.transport", "direct").start();
    let worker = add_worker(&head, "sglang", &[(0, 0.0); 4]);
    let generate = Request::post("/v1/service/llm/generate", r#"{"model":"m","text":"Hi"}"#);
    let has_rank = || {
        head.send(&generate).expect(200);
        let call = worker.engine.last_call();
        rank_of(&call)
            .inspect(|it| assert_eq!(*it, call.json()["routed_dp_rank"].to_string()))
            .is_some()
    };
    wait_until("it picks ranks", has_rank);
    let before = worker.engine.probes(PAGE).len();
    worker.engine.set_page(PAGE, 503, "");
    wait_until("the page has failed twice", || {
        worker.engine.probes(PAGE).len() > before + 2
    });
    wait_until("it still picks ranks", has_rank);
    assert!(worker.engine.probes("/metrics").is_empty());
}

#[test]
fn engines_with_the_same_models_beside_one_worker_are_its_ranks() {
    let (head, engines) = (cache_aware().start(), [(); 2].map(|()| Engine::new("m")));
    let services = engines
        .each_ref()
        .map(|it| json!({"name": "llm", "port": it.port}));
    let config = json!({ "services": services }).to_string();
    let _worker = Setup::new("worker").config(&config).serve(&head);
    let home = |seed, turn| {
        let before = engines[0].call_count();
        head.send(&ask(seed, turn)).expect(200);
        engines[0].call_count() - before
    };
    let mut seeds = 0..;
    wait_until("second turns follow the first on both engines", || {
        let homes = seeds
            .by_ref()
            .take(24)
            .map(|seed| [0, 1].map(|turn| home(seed, turn)));
        BTreeSet::from_iter(homes) == BTreeSet::from([[0, 0], [1, 1]])
    });
}

#[test]
fn load_that_did_not_come_through_otela_is_avoided() {
    const IDLE: Load<'_> = &[(0, 0.0)];
    let head = cache_aware().start();
    let workers = ["vllm", "sglang"].map(|make| add_worker(&head, make, IDLE));
    let mut seeds = 0..;
    for load in [(50, 0.0), (0, 0.97)] {
        for (busy, idle) in [(0, 1), (1, 0)] {
            set_load(&workers[busy].engine, &[load]);
            set_load(&workers[idle].engine, IDLE);
            wait_until("new chats all go to the idle one", || {
                let mut seeds = seeds.by_ref().take(20);
                seeds.all(|seed| head.send(&ask(seed, 0)).worker() == workers[idle].id)
            });
        }
    }
    assert_eq!(rank_of(&workers[0].engine.last_call()), None);
    assert!(workers[1].engine.probes("/metrics").is_empty());
}
