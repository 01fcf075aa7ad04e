//! Several heads have one view of the caches, and see them as engines keep them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::undisturbed::{nodes, undisturbed};
use super::{CHAT, words};
use crate::support::sites::{Cluster, HEAD, head_at, on_the_head_host, worker_on};
use crate::support::{Keys, Node, Request, Setup, Worker, wait_until};

const CONVERSATIONS: u64 = 32;

pub(super) fn cache_aware() -> Setup {
    Setup::head().flag("lb-policy", "cache-aware")
}

/// A conversation's request after so many turns.
pub(super) fn chat(seed: u64, turn: usize) -> Value {
    let opening = [json!({"role": "user", "content": words(seed, 2000)})].into_iter();
    let later = (0..2 * turn).map(|it| json!({"role": "user", "content": it.to_string()}));
    json!({"model": "m", "messages": Value::from_iter(opening.chain(later))})
}

fn heard(head: &Node) -> u64 {
    head.metric("otela_routing_prompts_heard_total", &[]) as u64
}

/// It has the head follow the pool, and is too short to be told to other heads.
fn greeting() -> Request {
    Request::post("/v1/completions", r#"{"model":"m","prompt":"Hi"}"#)
}

/// Where the first turns of some conversations go through one head, and the second through another.
pub(super) fn two_turns<T>(
    [first, second]: [&Node; 2],
    workers: &[Worker],
    seed: u64,
    send: impl Fn(&Node, u64, usize) -> T,
) -> [Vec<T>; 2] {
    undisturbed(&[first, second], &nodes(workers), |trial| {
        let seeds = (0..CONVERSATIONS).map(|number| seed + trial + number);
        let before = heard(second);
        let firsts = Vec::from_iter(seeds.clone().map(|seed| send(first, seed, 0)));
        wait_until("the second head has heard of them", || {
            second.send_as_admin(&greeting()).expect(200);
            heard(second) >= before + CONVERSATIONS
        });
        [firsts, seeds.map(|seed| send(second, seed, 1)).collect()]
    })
}

/// The worker that answers a conversation's request.
fn home_of(head: &Node, seed: u64, turn: usize) -> String {
    let request = Request::post(CHAT, chat(seed, turn).to_string());
    head.send(&request).worker()
}

#[track_caller]
fn assert_all_find_their_cache(what: &str, [firsts, seconds]: [Vec<String>; 2]) {
    assert_eq!(firsts, seconds, "{what}");
    assert!(BTreeSet::from_iter(firsts).len() > 1, "{what} all met");
}

#[test]
fn a_second_turn_finds_its_cache_through_another_head_in_every_api() {
    let (first, workers) = cache_aware().with_workers::<4>();
    let second = first.add_head(cache_aware(), &workers);
    type Body = fn(u64, usize) -> Value;
    let cases: [(&str, &str, Body); 7] = [
        ("chats", CHAT, chat),
        (
            "one prompt under many salts",
            CHAT,
            |seed, _| json!({"model": "m", "messages": chat(0, 0)["messages"], "cache_salt": seed.to_string()}),
        ),
        (
            "one prompt under many adapters",
            CHAT,
            |seed, _| json!({"model": "m", "messages": chat(0, 0)["messages"], "lora_path": seed.to_string()}),
        ),
        ("Claude Code's requests", "/v1/messages", |seed, turn| {
            let first = format!("x-anthropic-billing-header: cc_version=2; cch={seed}{turn};");
            let system = [first, words(seed, 2000)].map(|it| json!({"type": "text", "text": it}));
            json!({"model": "m", "system": system, "messages": [{"content": turn}]})
        }),
        (
            "responses",
            "/v1/responses",
            |seed, turn| json!({"model": "m", "input": chat(seed, turn)["messages"], "text": {"format": {}}}),
        ),
        (
            "SGLang's texts",
            "/v1/service/llm/generate",
            |seed, turn| json!({"model": "m", "text": words(seed, 2000 + 100 * turn)}),
        ),
        (
            "SGLang's tokens",
            "/v1/service/llm/generate",
            |seed, turn| json!({"model": "m", "input_ids": vec![seed; 2000 + 100 * turn]}),
        ),
    ];
    for ((what, path, body), number) in cases.into_iter().zip(1..) {
        let send = |head: &Node, seed, turn| {
            let request = Request::post(path, body(seed, turn).to_string());
            head.send(&request).expect(200).worker()
        };
        let homes = two_turns([&first, &second], &workers, number * 10_000, send);
        assert_all_find_their_cache(what, homes);
        wait_until("the first head has heard of the second turns", || {
            heard(&first) >= number * CONVERSATIONS
        });
    }
}

#[test]
fn the_first_requests_of_a_new_head_find_what_a_lone_head_has_sent() {
    let (first, workers) = cache_aware().with_workers::<4>();

    let mut seeds = 0..;
    // A new head waits for its workers' answers, but not for as long as a starved machine may take.
    wait_until("a new head has found every cache", || {
        let seeds = Vec::from_iter(seeds.by_ref().take(CONVERSATIONS as usize));
        let homes = Vec::from_iter(seeds.iter().map(|it| home_of(&first, *it, 0)));
        let new = first.add_head(cache_aware(), &workers);
        let found = seeds.iter().map(|seed| home_of(&new, *seed, 1));
        Vec::from_iter(found) == homes
    });
}

#[test]
fn a_lone_head_is_told_of_no_prompt() {
    let (head, workers) = cache_aware().with_workers::<2>();
    let (other, mut seeds) = (head.add_head(cache_aware(), &workers), 1000..);
    wait_until("it follows its workers", || {
        head.send(&greeting()).expect(200);
        home_of(&other, seeds.next().unwrap(), 0);
        heard(&head) > 0
    });
    drop(other);
    // Only a worker's first answer, which may be late, holds what the head has sent itself.
    wait_until("many prompts have brought no news", || {
        let before = heard(&head);
        for seed in 0..CONVERSATIONS {
            home_of(&head, seed, 0);
        }
        heard(&head) == before
    });
}

#[test]
fn keys_have_their_own_prefixes_on_every_head_also_over_the_mesh() {
    let keys = Keys::new();
    let [limited, other] = ["limited --model m", "other"].map(|it| keys.create(it));
    let setup = keys.guarding(cache_aware().without_env("OF_SECURITY_ALLOW_ANONYMOUS"));
    let (first, workers) = setup.with_workers::<3>();
    let second = first.add_head(setup.set("link.transport", "mesh"), &workers);
    second.send(&greeting()).expect(401);
    let [of_limited, of_other] = [limited, other].map(|key| {
        let homes = two_turns([&first, &second], &workers, 0, |head, seed, turn| {
            let request = Request::post(CHAT, chat(seed, turn).to_string());
            head.send(&request.bearer(&key)).expect(200).worker()
        });
        assert_all_find_their_cache("a key's chats", homes.clone());
        homes
    });
    assert_ne!(of_limited, of_other);
}

#[test]
fn a_head_with_an_engine_of_its_own_hears_what_others_have_sent_there() {
    let first = cache_aware().start();
    let workers =
        [(); 2].map(|()| first.add_worker_with("m", |it| it.flag("lb-policy", "cache-aware")));
    wait_until("a worker dispatches to both", || {
        workers[0].send(&greeting()).worker() == workers[1].id
    });
    let homes = two_turns([&first, &workers[0]], &workers[1..], 0, home_of);
    assert_all_find_their_cache("chats", homes);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn workers_behind_a_relay_tell_every_head() {
    on_the_head_host(|public, _| {
        let head = |address| head_at(address).flag("lb-policy", "cache-aware");
        let (first, cluster) = (head(HEAD).start(), Cluster::new(public));
        let (relay, hosts) = (
            cluster.relay(&first),
            [1, 2].map(|it| cluster.compute_node(it)),
        );
        let workers = (hosts.each_ref()).map(|it| worker_on(it, "m", |it| it.joining(&relay)));
        let other_host = public.host("203.0.113.11");
        let mut second = other_host.run(|| head("203.0.113.11").joining(&first).start());
        second.addr.set_ip([203, 0, 113, 11].into());
        let homes = two_turns([&first, &second], &workers, 0, home_of);
        assert_all_find_their_cache("chats", homes);
    });
}
