//! Why a request went where it did: `GET /v1/admin/requests`, and the dry run of an alias.

use serde_json::{Value, json};

use crate::support::{Node, Request, Response, Setup, in_turn, wait_for};
use crate::teams::answer;

/// A request is traced when it has ended, which may be just after its client has its reply.
fn trace(head: &Node, reply: &Response) -> Value {
    let id = reply.header("x-otela-request-id").unwrap();
    wait_for("it is traced", || {
        let found = head.read(&format!("/v1/admin/requests?search={id}")).json();
        found["requests"].get(0).cloned()
    })
}

#[test]
fn a_trace_has_the_key_the_alias_the_failed_attempt_and_the_choice_and_a_refusal_its_cause() {
    let (head, [good, bad]) = in_turn().with_workers();
    good.engine.script(answer);
    bad.engine.script(|call| call.reply(500, "{}"));
    head.admin("POST /v1/admin/teams", json!({"name": "red"}));
    head.admin(
        "PUT /v1/admin/models/chat",
        json!({"targets": [{"model": "m"}]}),
    );
    let key = head.new_key(json!({"name": "app", "team": "red"}));
    let send = |model| head.send(&Request::chat(model).bearer(&key.secret));

    let reply = wait_for("the one that fails is tried", || {
        Some(send("chat").expect(200)).filter(|_| bad.engine.call_count() > 0)
    });
    let retried = trace(&head, &reply);
    let fields = [
        "status",
        "key",
        "team",
        "alias",
        "group",
        "worker",
        "completion_tokens",
    ];
    assert_eq!(
        json!(fields.map(|it| &retried[it])),
        json!([200, "app", "red", "chat", "model=m", good.id, 70])
    );
    assert_eq!(retried["setbacks"][0]["worker"], bad.id);
    assert_eq!(
        retried["decision"],
        json!({"policy": "round-robin", "workers": 2, "running": 0, "uncached_bytes": null})
    );

    let refused = trace(&head, &send("absent"));
    assert_eq!(
        json!([refused["key"], refused["worker"]]),
        json!(["app", null])
    );
    assert!(refused["refusal"]["code"].is_string(), "{refused}");
    let stranger = trace(&head, &head.chat("m").expect(401));
    assert_eq!(
        json!([stranger["status"], stranger["key"]]),
        json!([401, null])
    );

    let listed = head
        .read("/v1/admin/requests?only=failed&search=app")
        .json();
    assert_eq!(listed["requests"], json!([refused, retried]));
    assert!(!listed.to_string().contains(&key.secret));
    head.send(&Request::get("/v1/admin/requests").bearer(&key.secret))
        .expect(401);
    assert_eq!(
        good.read("/v1/admin/requests").json()["requests"],
        json!([])
    );
}

#[test]
fn the_dry_run_of_an_alias_leads_where_the_request_then_goes() {
    let head = Setup::head().start();
    let first = head.add_limited_worker(1);
    let others = ["a", "b"].map(|model| head.add_worker(model));
    let put = |rules| head.admin("PUT /v1/admin/models/chat", rules);
    let ask = |target, session: &str| {
        head.send_as_admin(&Request::chat_at(target, "chat").header("X-Session-Id", session))
    };
    let explain = |session: &str| ask("/v1/admin/explain", session).expect(200).json();
    let agrees = |session: &str| {
        let expected = explain(session)["candidates"][0]["id"].take();
        assert_eq!(expected, ask("/v1/chat/completions", session).worker());
    };

    put(json!({"targets": [{"model": "a"}, {"model": "b"}]}));
    (0..12).for_each(|session| agrees(&session.to_string()));
    assert!(others.iter().all(|it| it.engine.call_count() > 0));

    put(json!({"targets": [{"model": "m", "weight": 3}], "fallbacks": ["absent", "b"]}));
    assert_eq!(explain("")["alias"]["model"], "m");
    let _running = (head.begin(&Request::chat("m")), first.engine.next_call());
    let explained = wait_for("the head has heard that it is full", || {
        Some(explain("")).filter(|it| it["alias"]["model"] == "b")
    });
    let plan = [
        ("m", 3, "queued"),
        ("absent", 0, "refused"),
        ("b", 0, "sent"),
    ];
    let plan = plan.map(|(a, b, c)| json!({"model": a, "weight": b, "outcome": c}));
    assert_eq!(explained["alias"]["models"], json!(plan));
    agrees("");
}
