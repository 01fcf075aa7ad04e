//! Two heads on PostgreSQL as one service, with a worker behind a relay.

use serde_json::{Value, json};

use super::{Key, Site, answer, assert_answers};
use crate::mesh::hidden;
use crate::support::{Load, Node, Request, Stream, assert_has, status, wait_until};

fn chat(model: &str, key: &Key) -> Request {
    let body = json!({"model": model, "max_tokens": 70, "messages": [{"role": "user", "content": "Hello"}]});
    Request::post("/v1/chat/completions", body.to_string()).bearer(&key.secret)
}

fn send(head: &Node, key: &Key, count: usize) {
    for _ in 0..count {
        head.send(&chat("m", key)).expect(200);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_that_one_head_revokes_ends_on_the_other_with_its_stream_and_stays_so_after_a_restart() {
    let mut site = Site::start();
    let [key, other] = ["app", "other"].map(|name| site.heads[0].new_key(json!({"name": name})));
    site.wait_for_key(&other);
    let [first, second] = &site.heads;
    assert_eq!(second.record(&site.worker)["relay_peer"], site.relay.id);
    site.worker.engine.hold_calls();
    let open = |key: &Key| {
        Stream::begin(
            second.begin(&Request::chat("m").bearer(&key.secret)),
            site.worker.engine.next_call(),
        )
    };
    let (mut revoked, kept) = (open(&key), open(&other));

    first.admin("DELETE /v1/admin/keys/app", Value::Null);
    revoked.call.expect_close();
    assert!(!first.takes(&key.secret) && !second.takes(&key.secret));
    kept.finish();

    site.restart(1);
    assert!(!site.heads[1].takes(&key.secret) && site.heads[1].takes(&other.secret));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn usage_is_exact_although_the_database_stops_and_a_head_is_killed_meanwhile() {
    let mut site = Site::start();
    let [key, revoked] =
        ["app", "revoked"].map(|name| site.heads[0].new_key(json!({"name": name})));
    site.heads[0].admin("DELETE /v1/admin/keys/revoked", Value::Null);
    site.wait_for_key(&key);
    site.heads.iter().for_each(|head| send(head, &key, 10));
    assert_answers(&site.heads[1].wait_for_usage("app", 20), 20);

    site.database.stop();
    site.heads.iter().for_each(|head| send(head, &key, 10));
    let refusal = site.heads[1]
        .try_admin("POST /v1/admin/keys", json!({"name": "new"}))
        .refusal(503);
    assert_has(&refusal, "Connection refused");
    let on_disk = "SELECT (SELECT COALESCE(SUM(requests), 0) FROM usage) + \
        (SELECT COALESCE(SUM(json_extract(value, '$[1].requests')), 0) FROM outbox, json_each(body))";
    wait_until("the head has it on disk", || {
        site.heads[0].copy_sql(on_disk)[0] >= 10
    });
    site.restart(0);
    assert_has(&site.heads[0].process.log(), "serves from its last copy");
    assert!(!site.heads[0].takes(&revoked.secret));
    send(&site.heads[0], &key, 10);

    site.database.resume();
    assert_answers(&site.heads[1].wait_for_usage("app", 50), 50);
    site.restart(1);
    for head in &site.heads {
        let rows = head.usage("site,worker");
        assert_eq!(
            json!([rows[0]["site"], rows[0]["worker"], rows.len()]),
            json!(["north", site.worker.id, 1])
        );
        assert_answers(&rows[0], 50);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_teams_budget_holds_under_parallel_load_on_both_heads_and_after_a_restart() {
    let mut site = Site::start();
    let budget = json!({"tokens": 10_000, "per": "month"});
    site.heads[0].admin(
        "POST /v1/admin/teams",
        json!({"name": "red", "token_budget": budget}),
    );
    let keys = ["a", "b"].map(|name| site.heads[0].new_key(json!({"name": name, "team": "red"})));
    site.wait_for_key(&keys[1]);
    let own = |head: &Node| head.own_usage(&keys[0])["team_limits"].take();
    let end = own(&site.heads[0])["resets_at"].take();

    // Each client goes on until it is told to wait for the next month.
    std::thread::scope(|scope| {
        for client in 0..12 {
            let (head, request) = (&site.heads[client % 2], chat("m", &keys[client / 2 % 2]));
            scope.spawn(move || {
                wait_until("the budget is spent", || {
                    let reply = head.send(&request);
                    reply.status != 200 && reply.expect(429).header("retry-after").unwrap() != "1"
                });
            });
        }
    });
    let used = site.worker.engine.call_count() * 100;
    site.restart(0);
    let refused = status(&site.heads[0], Request::chat("m"), &keys[0].secret);
    // A month that has ended meanwhile allows as much again.
    let months = if own(&site.heads[0])["resets_at"] == end {
        1
    } else {
        2
    };
    assert!((9000..=11_500 * months).contains(&used), "{used}");
    assert!(refused == 429 || months == 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_alias_moves_under_load_on_both_heads_without_a_failed_request() {
    let site = Site::start();
    let next = hidden::worker("next", &[&site.relay], |setup| setup);
    next.engine.script(answer);
    site.heads
        .iter()
        .for_each(|head| head.wait_for_worker(&next));
    let point_at = |targets: Value| {
        site.heads[0].admin("PUT /v1/admin/models/chat", json!({"targets": targets}))
    };
    point_at(json!([{"model": "m"}]));
    let key = site.heads[0].new_key(json!({"name": "app"}));
    site.wait_for_key(&key);

    let loads = site
        .heads
        .each_ref()
        .map(|head| Load::start(head.addr, 2, &chat("chat", &key)));
    loads.iter().for_each(|load| load.wait_for_answers(10));
    assert_eq!(next.engine.call_count(), 0);
    point_at(json!([{"model": "m", "weight": 1}, {"model": "next", "weight": 1}]));
    wait_until("the canary is asked", || next.engine.call_count() > 0);
    point_at(json!([{"model": "next"}]));
    wait_until("the old model gets no more", || {
        let before = site.worker.engine.call_count();
        loads.iter().for_each(|load| load.wait_for_answers(25));
        site.worker.engine.call_count() == before
    });
    loads.into_iter().for_each(Load::expect_no_failure);
    assert_eq!(next.engine.last_call().json()["model"], "next");
}
