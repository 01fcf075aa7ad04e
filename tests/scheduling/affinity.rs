//! The policies that send related requests to the same worker.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::caches::cache_aware;
use super::undisturbed::{nodes, undisturbed};
use super::{CHAT, streamed, words};
use crate::support::{
    Call, Message, Node, Request, Setup, Sim, add_llama_worker, next_call, wait_until,
};

const CONVERSATIONS: u64 = 8;

#[test]
fn every_head_sends_a_session_to_the_same_worker() {
    let setup = Setup::head().flag("lb-policy", "session");
    let (first, workers) = setup.with_workers::<3>();
    let second = first.add_head(setup, &workers);
    let homes = |name: String| {
        let named = |header| Request::chat("m").header(header, &name);
        let post = |body: Value| Request::post(CHAT, body.to_string());
        let mut homes = BTreeSet::from([first.send(&named("X-Session-Id")).worker()]);
        let requests = [
            post(json!({"model": "m", "prompt_cache_key": name})),
            post(json!({"model": "m", "user": name})),
            post(json!({"model": "m", "metadata": {"user_id": name}})),
            named("X-Claude-Code-Session-Id"),
            named("x-session-affinity"),
            named("X-Session-Id").header("X-Claude-Code-Session-Id", "x"),
            named("X-Session-Id").header("x-session-affinity", "x"),
        ];
        homes.extend(requests.map(|request| second.send(&request).worker()));
        homes
    };
    let sessions = undisturbed(&[&first, &second], &nodes(&workers), |_| {
        Vec::from_iter((0..40).map(|number| homes(format!("session-{number}"))))
    });
    assert!(sessions.iter().all(|it| it.len() == 1), "{sessions:?}");
    assert_eq!(BTreeSet::from_iter(sessions).len(), 3);
    let has_header = |call: &Message| call.header("x-claude-code-session-id").is_some();
    assert!(workers[0].engine.calls().iter().any(has_header));
}

#[test]
fn a_shared_system_prompt_does_not_pile_chats_on_one_worker() {
    let (head, workers) = cache_aware().with_holding_workers::<8>();
    let shares = |path, seed| -> [usize; 8] {
        let system = words(seed, 300);
        let chat = |number| json!({"model": "m", "messages": [{"content": system}, {"content": words(seed + number, 60)}]});
        // The prompts are equally long, so the system prompt counts as popular, and an idle worker
        // is charged only a share of reading it afresh.
        let mut clients: Vec<_> = (1..=96)
            .map(|n| head.begin(&Request::post(path, chat(n).to_string())))
            .collect();
        let mut shares = [0; 8];
        let calls: Vec<_> = clients.iter().map(|_| next_call(&workers)).collect();
        for (worker, call) in calls {
            shares[worker] += 1;
            call.ok();
        }
        // A request whose worker dropped out has been sent again.
        wait_until("all are answered", || {
            let late = workers.iter().filter_map(|it| it.engine.try_next_call());
            late.for_each(Call::ok);
            clients.retain(|client| !client.is_answered());
            clients.is_empty()
        });
        head.wait_for_in_flight(0);
        shares
    };
    let paths = [CHAT, "/v1/service/llm/a/path/of/its/own"];
    let shares = undisturbed(&[&head], &nodes(&workers), |seed| {
        paths.map(|path| shares(path, seed))
    });
    let is_fair = |share| (1..=24).contains(share);
    assert!(shares.as_flattened().iter().all(is_fair), "{shares:?}");
}

#[test]
fn a_second_turn_follows_the_first_whenever_the_engine_sends_its_headers() {
    for headers in ["early", "first-token"] {
        let head = cache_aware().start();
        let workers = [(); 3].map(|()| {
            // No reply ends, so each request stays a load, however late the next one comes.
            let engine = Sim::start(&format!("--decode-rate=0.001 --headers {headers}"));
            (Setup::worker(engine.port).serve(&head), engine)
        });
        let workers = workers.each_ref().map(|(node, _)| node);
        let (homes, next) = undisturbed(&[&head], &workers, |seed| {
            head.wait_for_in_flight(0);
            let system = words(seed, 20);
            let questions = [1, 2, 3, 4, 5, 6].map(|number| words(seed + number, 3000));
            let ask = |turns: &[&str]| head.begin(&streamed(turns));
            let mut clients = questions.each_ref().map(|it| ask(&[&system, it]));
            let homes = clients.each_mut().map(|client| client.head().worker());
            let next = questions.map(|it| ask(&[&system, &it, "An answer.", "And?"]).head());
            (homes, next.map(|reply| reply.worker()))
        });
        assert_eq!(BTreeSet::from_iter(&homes).len(), 3);
        assert_eq!(next, homes);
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
    let head = cache_aware().start();
    let workers = [(); 2].map(|()| add_llama_worker(&head, "m"));
    let aware = undisturbed(&[&head], &[&workers[0].0, &workers[1].0], |seed| {
        cached_in_follow_ups(&head, seed + 100)
    });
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
