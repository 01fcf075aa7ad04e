//! The policies that send related requests to the same worker.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CHAT, streamed};
use crate::support::{
    Message, Node, Process, Request, Setup, add_llama_worker, free_port, next_call, otela,
};

const CONVERSATIONS: u64 = 8;

fn words(seed: u64, count: usize) -> String {
    const WORDS: [&str; 8] = [
        "river", "stone", "cloud", "paper", "green", "north", "music", "table",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    Vec::from_iter((0..count).map(|_| WORDS[random.usize(..8)])).join(" ")
}

#[test]
fn every_head_sends_a_session_to_the_same_worker() {
    let setup = Setup::head().flag("lb-policy", "session");
    let (first, workers) = setup.with_workers::<3>();
    let second = first.add_head(setup, &workers);
    let mut homes = BTreeSet::new();
    for name in (0..40).map(|number| format!("session-{number}")) {
        let home = first
            .send(&Request::chat("m").header("X-Session-Id", &name))
            .worker();
        for key in ["prompt_cache_key", "user"] {
            let request = Request::post(CHAT, json!({"model": "m", key: name}).to_string());
            assert_eq!(second.send(&request).worker(), home);
        }
        for header in ["X-Claude-Code-Session-Id", "x-session-affinity"] {
            let request = Request::chat("m").header(header, &name);
            assert_eq!(second.send(&request).worker(), home);
            let overruled = Request::chat("m").header("X-Session-Id", &name);
            assert_eq!(second.send(&overruled.header(header, "x")).worker(), home);
        }
        let body = json!({"model": "m", "metadata": {"user_id": name}}).to_string();
        assert_eq!(second.send(&Request::post(CHAT, body)).worker(), home);
        homes.insert(home);
    }
    assert_eq!(homes.len(), 3);
    let has_header = |call: &Message| call.header("x-claude-code-session-id").is_some();
    assert!(workers[0].engine.calls().iter().any(has_header));
}

#[test]
fn claude_codes_changing_first_block_does_not_hide_a_cached_prompt() {
    let (head, _workers) = Setup::head()
        .flag("lb-policy", "cache-aware")
        .with_workers::<3>();
    for chat in 0..CONVERSATIONS {
        let turns = (0..4).map(|turn| {
            let first = format!("x-anthropic-billing-header: cc_version=2; cch={chat}{turn};");
            let system = [first, words(chat, 3000)].map(|it| json!({"type": "text", "text": it}));
            let body = json!({"model": "m", "system": system, "messages": [{"content": turn}]});
            head.send(&Request::post("/v1/messages", body.to_string()))
                .worker()
        });
        assert_eq!(BTreeSet::from_iter(turns).len(), 1);
    }
}

#[test]
fn a_shared_system_prompt_does_not_pile_chats_on_one_worker() {
    let (head, workers) = Setup::head()
        .flag("lb-policy", "cache-aware")
        .with_holding_workers::<8>();
    let system = words(0, 300);
    for path in [CHAT, "/v1/service/llm/a/path/of/its/own"] {
        let chat = |number| json!({"model": "m", "messages": [{"content": system}, {"content": words(number, 60)}]});
        // Enough that running requests alone outweigh reading the system prompt afresh. A backlog
        // drains with time, so relying on it would make this depend on the machine's speed.
        let clients: Vec<_> = (1..=96)
            .map(|n| head.begin(&Request::post(path, chat(n).to_string())))
            .collect();
        let calls: Vec<_> = clients.iter().map(|_| next_call(&workers)).collect();
        let shares: [_; 8] = std::array::from_fn(|index| {
            calls.iter().filter(|(worker, _)| *worker == index).count()
        });
        assert!(
            shares.iter().all(|share| (1..=24).contains(share)),
            "{path}: {shares:?}"
        );
        calls.into_iter().for_each(|(_, call)| call.ok());
        head.wait_for_in_flight(0);
    }
}

#[test]
fn a_second_turn_follows_the_first_whenever_the_engine_sends_its_headers() {
    for headers in ["early", "first-token"] {
        let (head, home) = (
            Setup::head().flag("lb-policy", "cache-aware").start(),
            tempfile::tempdir().unwrap(),
        );
        let _workers = [(); 3].map(|()| {
            let port = free_port();
            let mut engine = otela(home.path());
            engine.args([
                "sim-engine",
                "--model=m",
                "--decode-rate=0",
                "--headers",
                headers,
            ]);
            let engine = Process::spawn("engine", engine.arg(format!("--port={port}")));
            (Setup::worker(port).serve(&head), engine)
        });
        let (system, questions) = (
            words(0, 20),
            [1, 2, 3, 4, 5, 6].map(|seed| words(seed, 3000)),
        );
        let clients = questions
            .each_ref()
            .map(|question| head.begin(&streamed(&[&system, question])));
        let homes = clients.map(|mut client| client.response().worker());
        assert_eq!(BTreeSet::from_iter(&homes).len(), 3);
        for (question, home) in questions.iter().zip(homes) {
            assert_eq!(
                head.send(&streamed(&[&system, question, "An answer.", "And?"]))
                    .worker(),
                home
            );
        }
    }
}

/// The cached tokens that the engines report for the second turns of some conversations.
fn cached_in_follow_ups(head: &Node, seed: u64) -> u64 {
    let mut cached = 0;
    for conversation in 0..CONVERSATIONS {
        let mut messages =
            vec![json!({"role": "user", "content": words(seed + conversation, 120)})];
        for turn in 0..2 {
            let body = json!({"model": "m", "messages": messages, "max_tokens": 1, "stream": true, "stream_options": {"include_usage": true}});
            let reply = head
                .send(&Request::post(CHAT, body.to_string()))
                .expect(200)
                .text();
            let events = reply.lines().filter_map(|line| {
                serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok()
            });
            let mut counts = events.filter_map(|event| {
                event["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64()
            });
            cached += counts.next_back().unwrap() * turn;
            messages.extend(
                [("assistant", "Yes."), ("user", "Go on.")]
                    .map(|(role, text)| json!({"role": role, "content": text})),
            );
        }
    }
    cached
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn llama_cpp_reuses_more_of_its_cache_than_under_random() {
    let head = Setup::head().flag("lb-policy", "cache-aware").start();
    let _workers = [(); 2].map(|()| add_llama_worker(&head, "m"));
    let aware = cached_in_follow_ups(&head, 100);
    assert!(aware >= CONVERSATIONS * 120, "{aware}");
    head.patch_routing(json!({"lb-policy": "random"}))
        .expect(200);
    // Random is right by luck in one run of 256, so it gets further chances to be wrong.
    let random = (2..6)
        .map(|run| cached_in_follow_ups(&head, run * 100))
        .find(|cached| cached + 60 < aware);
    println!("cached tokens: cache-aware {aware}, random {random:?}");
    assert!(random.is_some());
}
