//! A further leg is its request's: it has that key, and goes only where the request may go.

use serde_json::{Value, json};

use super::pool::*;
use crate::security::trust::Wallet;
use crate::support::{Request, Setup};

#[test]
fn an_aliass_answer_stays_with_its_model_and_is_charged_once_to_the_workers_that_made_it() {
    let pool = Pool::of(resuming(), 2);
    let point_at = |model| {
        let targets = json!({"targets": [{"model": model}]});
        pool.head.admin("PUT /v1/admin/models/chat", targets)
    };
    point_at("m");
    let key = pool
        .head
        .new_key(json!({"name": "app", "models": ["chat"]}));
    let request = chat(json!({"model": "chat", "stream_options": null}));
    let (mut client, first) = pool.open(&request.bearer(&key.secret));
    let left = &pool.workers[first.worker].id;
    point_at("another");
    drop(first);
    let second = pool.next_leg();
    assert_eq!(second.call.json()["model"], "m");
    second.finish();
    let text = client.response().text();
    assert!(
        text.ends_with("[DONE]\n\n") && !text.contains("usage"),
        "{text}"
    );
    let names = [
        "requests",
        "estimated_requests",
        "prompt_tokens",
        "completion_tokens",
    ];
    let counts = |row: &Value| names.map(|it| row[it].clone());
    assert_eq!(counts(&pool.head.wait_for_usage("app", 1)), [1, 0, 10, 6]);
    let mut workers = pool.head.usage("worker");
    workers.sort_by_key(|row| row["worker"] != *left);
    let workers = Vec::from_iter(workers.iter().map(counts));
    assert_eq!(workers, [[0, 0, 0, 2], [1, 0, 10, 4]]);
}

#[test]
fn a_stream_moves_within_its_trust_level_and_allowed_peers_and_is_cut_rather_than_leave_them() {
    let own = Wallet::new();
    let mut pool = Pool::of(own.vouching()(resuming()), 1);
    (0..2).for_each(|_| pool.add(Template::Continues, own.vouching()));
    let allowed = [&*pool.workers[1].id, &pool.workers[2].id].join(",");
    let fields = [("X-Otela-Trust", "2"), ("X-Otela-Allowed-Peers", &allowed)];
    for (round, (name, value)) in fields.into_iter().enumerate() {
        let (mut client, first) = pool.open(&plain().header(name, value));
        let other = 3 - first.worker;
        drop(first);
        let mut second = pool.next_leg();
        assert_eq!(second.worker, other);
        second.tell(1, &mut client);
        drop(second);
        client.broken_response();
        pool.expect_counted("not_resumed", ("reason", "no_worker"), round + 1);
    }
    // Not even to be counted has the text gone there.
    let calls = pool.workers[0].engine.calls();
    assert!(
        calls
            .iter()
            .all(|it| it.header("user-agent") == Some("otela"))
    );
}

#[test]
fn a_teams_private_model_moves_with_the_teams_salt_until_its_key_is_revoked() {
    let mut pool = Pool::of(resuming(), 0);
    let vllm = |it: Setup| it.flag("service.engine", "vllm");
    (0..2).for_each(|_| pool.add(Template::Continues, vllm));
    let head = &pool.head;
    head.admin("POST /v1/admin/teams", json!({"name": "red"}));
    head.admin("PUT /v1/admin/models/m", json!({"teams": ["red"]}));
    let key = head.new_key(json!({"name": "ana", "team": "red"})).secret;
    let stranger = head.new_key(json!({"name": "bob"})).secret;
    assert_ne!(head.send(&plain().bearer(&stranger)).status, 200);

    let request = chat(json!({"cache_salt": "own"})).bearer(&key);
    let (mut client, first) = pool.open(&request);
    let salt = first.call.json()["cache_salt"].clone();
    assert!(salt.is_string() && salt != "own");
    drop(first);
    let second = pool.next_leg();
    assert_eq!(second.call.json()["cache_salt"], salt);
    second.finish();
    expect_whole(&client.response());

    // One stream has moved, and the other is on its way.
    let (mut moved, first) = pool.open(&request);
    drop(first);
    let mut flowing = pool.next_leg();
    flowing.tell(1, &mut moved);
    let (moving, first) = pool.open(&request);
    drop(first);
    let opening = pool.next_leg();
    head.admin("DELETE /v1/admin/keys/ana", Value::Null);
    for (mut client, mut leg) in [(moved, flowing), (moving, opening)] {
        client.broken_response();
        leg.call.expect_close();
    }
    head.wait_for_in_flight(0);
    assert!(pool.has_no_call());
}

#[test]
fn no_client_can_give_a_worker_a_tally() {
    let pool = Pool::of(resuming(), 1);
    let body = r#"{"model":"m","max_tokens":6,"otela_tally":{"text":"é","least":0,"likely":1}}"#;
    let request = Request::post("/v1/completions", body).header("X-Otela-Tally", "?");
    let _client = pool.head.begin(&request);
    let (_, call) = pool.next_call();
    // The field has reached the worker, as it does through a head of any version.
    assert_eq!(
        (call.text(), call.header("x-otela-tally")),
        (body.into(), Some("?"))
    );
}
