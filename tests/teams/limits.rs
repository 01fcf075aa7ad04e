//! A key's and a team's limits, their place in the queue, and what revoking a key ends.

use std::time::UNIX_EPOCH;

use otela_common::tenants::Period;
use serde_json::{Value, json};

use super::{Key, Site, answer};
use crate::support::{
    Node, PATIENCE, Request, SWITCHING, Setup, Stream, assert_has, status, stay_on_http1,
    wait_until, wait_until_within,
};

fn chat(key: &Key, max_tokens: u32) -> Request {
    let body = json!({"model": "m", "max_tokens": max_tokens, "user": key.id, "messages": [{"content": "Hello"}]});
    Request::post("/v1/chat/completions", body.to_string()).bearer(&key.secret)
}

fn team_of_two(head: &Node, mut limits: Value) -> [Key; 2] {
    limits["name"] = "red".into();
    head.admin("POST /v1/admin/teams", limits);
    ["a", "b"].map(|name| head.new_key(json!({"name": name, "team": "red"})))
}

#[test]
fn a_budget_is_reserved_while_a_stream_runs_never_cuts_it_and_then_refuses_in_the_sdks_words() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    wait_until_within(3 * PATIENCE, "the month has a while to go", || {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        Period::Month.window(now).end - now > 2 * PATIENCE.as_secs()
    });
    let budget = json!({"tokens": 100, "per": "month"});
    let [first, second] = team_of_two(&head, json!({"token_budget": budget}));
    let mut stream = Stream::begin(head.begin(&chat(&first, 60)), worker.engine.next_call());
    let crowded = head.send(&chat(&second, 60)).expect(429);
    assert_eq!(crowded.header("retry-after"), Some("1"));
    assert_eq!(crowded.header("x-ratelimit-limit-tokens"), Some("100"));
    (0..150).for_each(|_| stream.pass_event());
    stream.finish();

    let spent = head.send(&chat(&second, 1)).expect(429);
    assert_eq!(spent.json()["error"]["code"], "token_budget_exceeded");
    assert_has(
        &spent.text(),
        "this key's team may use 100 tokens each month",
    );
    assert_eq!(spent.header("x-ratelimit-remaining-tokens"), Some("0"));
    assert_eq!(spent.header("x-should-retry"), Some("false"));
    let wait = spent.header("retry-after").unwrap();
    assert_eq!(
        spent.header("x-ratelimit-reset-tokens"),
        Some(&*format!("{wait}s"))
    );
    let message =
        Request::post("/v1/messages", r#"{"model":"m"}"#).header("x-api-key", &first.secret);
    assert_eq!(
        head.send(&message).expect(429).json()["error"]["type"],
        "rate_limit_error"
    );

    head.admin(
        "PATCH /v1/admin/teams/red",
        json!({"token_budget": {"tokens": 1000, "per": "month"}}),
    );
    worker.engine.script(answer);
    head.send(&chat(&second, 70)).expect(200);
}

#[test]
fn a_teams_keys_share_its_limits_and_its_refusal_costs_a_key_nothing() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let [first, second] = team_of_two(&head, json!({"concurrency": 1}));
    head.admin("PATCH /v1/admin/keys/b", json!({"rate": 0.001, "burst": 1}));
    let stream = Stream::begin(head.begin(&chat(&first, 1)), worker.engine.next_call());
    let full = head.send(&chat(&second, 1)).expect(429);
    assert_eq!(full.json()["error"]["code"], "key_concurrency_exceeded");
    stream.finish();
    worker.engine.script(answer);
    head.send(&chat(&second, 1)).expect(200);
    let spent = head.send(&chat(&second, 1)).expect(429);
    let fields = [
        "x-ratelimit-limit-requests",
        "x-ratelimit-remaining-requests",
    ];
    assert_eq!(fields.map(|name| spent.header(name)), ["1", "0"].map(Some));
    head.send(&chat(&first, 1)).expect(200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_key_has_open_or_has_sent_on_one_head_counts_on_the_other() {
    let mut site = Site::start();
    let [first, second] = &site.heads;
    let few = first.new_key(json!({"name": "few", "concurrency": 1}));
    let slow = first.new_key(json!({"name": "slow", "rate": 0.001, "burst": 1}));
    site.wait_for_key(&slow);
    let own = |key: &Key| second.own_usage(key)["limits"].take();

    first.send(&chat(&slow, 1)).expect(200);
    wait_until("the other head has heard", || {
        own(&slow)["remaining_requests"] == 0
    });
    second.send(&chat(&slow, 1)).expect(429);

    site.worker.engine.hold_calls();
    let stream = Stream::begin(first.begin(&chat(&few, 1)), site.worker.engine.next_call());
    let list = |head: &Node, key: &Key| status(head, Request::get("/v1/models"), &key.secret);
    wait_until("the other head refuses", || list(second, &few) == 429);
    stream.finish();
    wait_until("the other head lets it in", || list(second, &few) == 200);

    // What a head had open ends with it, even if it is back before it was missed.
    let lost = first.new_key(json!({"name": "lost", "concurrency": 1}));
    site.wait_for_key(&lost);
    let _stream = Stream::begin(first.begin(&chat(&lost, 1)), site.worker.engine.next_call());
    wait_until("the other head counts it", || {
        own(&lost)["open_requests"] == 1
    });
    site.restart(0);
    wait_until("the other head has seen it end", || {
        list(&site.heads[1], &lost) == 200
    });
}

#[test]
fn revoking_a_key_ends_its_silent_stream_its_websocket_and_its_queued_request_and_no_other() {
    stay_on_http1();
    let head = Setup::head().start();
    let worker = head.add_limited_worker(3);
    let [key, other] = ["app", "other"].map(|name| head.new_key(json!({"name": name})));
    let open = |key| Stream::begin(head.begin(&chat(key, 1)), worker.engine.next_call());
    let (mut stream, kept) = (open(&key), open(&other));
    let mut socket = head.begin(&Request::websocket("/v1/realtime?model=m").bearer(&key.secret));
    let mut tunnel = worker.engine.next_call();
    tunnel.write(format!("{SWITCHING}\r\n"));
    assert_eq!(socket.head().status, 101);
    let mut queued = head.begin(&chat(&key, 1));
    head.wait_for_queued(1);

    head.admin("DELETE /v1/admin/keys/app", Value::Null);
    queued.response().expect(401);
    stream.client.broken_response();
    stream.call.expect_close();
    socket.expect_close();
    tunnel.expect_close();
    kept.finish();
}

/// Queues a request for each of `waiting` behind one that holds the only slot. Returns their
/// keys' IDs in the order in which they are served.
fn served(head: &Node, waiting: &[(&Key, u32)]) -> Vec<String> {
    let worker = head.add_limited_worker(1);
    let blocker = head.new_key(json!({"name": "blocker"}));
    let (_client, held) = (head.begin(&chat(&blocker, 1)), worker.engine.next_call());
    let queue = |(index, (key, tokens)): (usize, &(&Key, u32))| {
        let client = head.begin(&chat(key, *tokens));
        head.wait_for_queued(index + 1);
        client
    };
    let _clients = Vec::from_iter(waiting.iter().enumerate().map(queue));
    held.ok();
    let serve = |_| {
        let call = worker.engine.next_call();
        let user = call.json()["user"].as_str().unwrap().to_owned();
        call.ok();
        user
    };
    waiting.iter().map(serve).collect()
}

fn patient_head() -> Node {
    Setup::head().set("routing.queue_timeout", "1h").start()
}

#[test]
fn a_higher_priority_is_served_first_and_a_key_has_its_teams() {
    let head = patient_head();
    let [high, _] = team_of_two(&head, json!({"priority": 5}));
    let [low, usual] = [("low", json!(-1)), ("usual", json!(null))]
        .map(|(name, priority)| head.new_key(json!({"name": name, "priority": priority})));
    let order = served(
        &head,
        &[&low, &usual, &high, &usual, &high].map(|key| (key, 1)),
    );
    assert_eq!(
        order,
        [&high, &high, &usual, &usual, &low].map(|key| key.id.clone())
    );
}

#[test]
fn equal_teams_get_equal_tokens_whatever_their_keys_and_sizes() {
    let head = patient_head();
    let [a, b] = team_of_two(&head, json!({}));
    let large = head.new_key(json!({"name": "large"}));
    let waiting = [[(&large, 250); 3], [(&a, 70); 3], [(&b, 70); 3]].concat();
    let order = served(&head, &waiting);
    let expected = [&large, &a, &b, &a, &large, &b, &a, &b, &large];
    assert_eq!(order, expected.map(|key| key.id.clone()));
}
