//! Aliases, their fallbacks, and private models.

use serde_json::{Value, json};

use super::Key;
use crate::support::{
    CHAT, Node, Request, SWITCHING, Setup, Stream, assert_has, column, script_all, stay_on_http1,
};

fn listed(head: &Node, key: &Key) -> Value {
    let list = head.send(&Request::get("/v1/models").bearer(&key.secret));
    column(&list.json()["data"], "id")
}

#[test]
fn an_alias_changes_the_model_and_no_other_byte_wherever_that_is_named() {
    stay_on_http1();
    let head = Setup::head().start();
    let worker = head.add_worker("org/m");
    head.admin(
        "PUT /v1/admin/models/chat",
        json!({"targets": [{"model": "org/m", "weight": 9}]}),
    );
    let key = head.new_key(json!({"name": "app", "models": ["chat"]}));
    assert_eq!(listed(&head, &key), json!(["chat"]));
    head.send(&Request::chat_at(CHAT, "org/m").bearer(&key.secret))
        .expect(403);

    let long = "the model chat ".repeat(40_000);
    let json = format!(
        r#"{{ "n":1.0e0, "a":{{"model":"chat"}}, "p":"{long}" ,"mod\u0065l" : "NAME", "z":"{long}" }}"#
    );
    let part = "--b\r\nContent-Disposition: form-data; name=";
    let form = format!(
        "{part}\"model\"\r\n\r\nNAME\r\n{part}\"file\"; filename=\"chat\"\r\n\r\nchat\r\n--b--\r\n"
    );
    for (path, kind, body) in [
        (CHAT, "application/json", json),
        (
            "/v1/audio/transcriptions",
            "multipart/form-data; boundary=b",
            form,
        ),
    ] {
        let request = Request::new("POST", path)
            .header("Content-Type", kind)
            .bearer(&key.secret);
        head.send(&request.body(body.replace("NAME", "chat")))
            .expect(200);
        assert!(
            worker.engine.last_call().text() == body.replace("NAME", "org/m"),
            "{path}"
        );
    }
    head.wait_for_usage("app", 2);
    assert_eq!(head.usage("model")[0]["model"], "org/m");

    worker.engine.hold_calls();
    let mut socket =
        head.begin(&Request::websocket("/v1/realtime?a=chat&model=chat").bearer(&key.secret));
    let call = worker.engine.next_call();
    assert_eq!(call.second_word(), "/v1/realtime?a=chat&model=org%2Fm");
    call.write(format!("{SWITCHING}\r\n"));
    assert_eq!(socket.head().status, 101);
}

#[test]
fn a_fallback_takes_what_no_target_has_a_worker_or_room_for_and_then_the_target_is_waited_for() {
    let head = Setup::head().start();
    let rules = json!({"targets": [{"model": "m"}], "fallbacks": ["absent", "small"]});
    head.admin("PUT /v1/admin/models/chat", rules);
    let chat = Request::chat_at(CHAT, "chat");
    let _other = head.add_worker("other");
    assert_eq!(
        head.send(&chat).expect(503).header("retry-after"),
        Some("1")
    );

    let small = head.add_worker_with("small", |it| it.flag("service.max_concurrency", 1));
    assert_eq!(head.send(&chat).expect(200).worker(), small.id);
    small.engine.hold_calls();
    let target = head.add_limited_worker(1);
    let first = Stream::begin(head.begin(&chat), target.engine.next_call());
    let second = Stream::begin(head.begin(&chat), small.engine.next_call());
    assert_eq!(
        [&first, &second].map(|it| it.call.json()["model"].take()),
        ["m", "small"]
    );

    let third = head.begin(&chat);
    head.wait_for_queued(1);
    first.finish();
    Stream::begin(third, target.engine.next_call()).finish();
    second.finish();
}

#[test]
fn a_model_without_a_worker_is_in_demand_only_for_requests_that_would_have_gone_to_it() {
    let head = Setup::head().start();
    let rules = json!({"targets": [{"model": "cold"}], "fallbacks": ["m", "spare"]});
    head.admin("PUT /v1/admin/models/chat", rules);
    let chat = Request::chat_at(CHAT, "chat");
    let asked = |model: &str| {
        let demand = head.read("/v1/demand").json();
        let mut unserved = demand["unserved"].as_array().unwrap().iter();
        let found = unserved.find(|it| it["model"] == model);
        found.map_or(0, |it| it["refused"].as_u64().unwrap())
    };
    head.send(&chat).expect(503);
    assert_eq!(["cold", "m", "spare"].map(asked), [1, 1, 1]);

    let worker = head.add_limited_worker(1);
    let first = Stream::begin(head.begin(&chat), worker.engine.next_call());
    assert_eq!(["cold", "spare"].map(asked), [2, 1]);

    let second = head.begin(&chat);
    head.wait_for_queued(1);
    let third = head.begin(&chat);
    head.wait_for_queued(2);
    assert_eq!(["cold", "spare"].map(asked), [4, 2]);
    first.finish();
    for client in [second, third] {
        Stream::begin(client, worker.engine.next_call()).finish();
    }
}

#[test]
fn a_session_keeps_to_one_target_and_an_engines_refusal_of_the_request_does_not_move_it() {
    let head = Setup::head().start();
    let workers = ["old", "new"].map(|model| head.add_worker(model));
    head.admin(
        "PUT /v1/admin/models/old",
        json!({"targets": [{"model": "old"}, {"model": "new"}]}),
    );
    for session in 0..40 {
        let chat = Request::chat_at(CHAT, "old").header("X-Session-Id", &session.to_string());
        assert_eq!(head.send(&chat).worker(), head.send(&chat).worker());
    }
    for worker in &workers {
        assert!(worker.engine.call_count() >= 16);
    }
    script_all(&workers, |call| {
        call.reply(400, r#"{"error":{"message":"No"}}"#)
    });
    head.send(&Request::chat_at(CHAT, "old")).expect(400);
    assert_eq!(crate::support::calls(&workers), 81);
}

#[test]
fn a_private_model_does_not_exist_for_other_teams_by_any_way() {
    let head = Setup::head().start();
    let engine = crate::support::Engine::new("m");
    engine.set_models(Some(&["m", "secret"]));
    let worker = Setup::worker(engine.port)
        .flag("service.identity_group", "all")
        .serve(&head);
    head.admin("POST /v1/admin/teams", json!({"name": "red"}));
    head.admin("PUT /v1/admin/models/secret", json!({"teams": ["red"]}));
    head.admin(
        "PUT /v1/admin/models/way",
        json!({"targets": [{"model": "secret"}]}),
    );
    let (member, other) = (
        head.new_key(json!({"name": "a", "team": "red"})),
        head.new_key(json!({"name": "b"})),
    );
    assert_eq!(listed(&head, &member), json!(["m", "secret", "way"]));
    assert_eq!(listed(&head, &other), json!(["m"]));

    let direct = format!("/v1/p2p-service/{}/llm", worker.id);
    let send = |request: Request| head.send(&request.bearer(&other.secret));
    for path in [
        CHAT.to_owned(),
        format!("/v1/service/llm{CHAT}"),
        format!("{direct}{CHAT}"),
    ] {
        let [secret, way, typo] = ["secret", "way", "typo"].map(|model| {
            let reply = send(Request::chat_at(&path, model));
            (reply.status, reply.text().replace(model, "NAME"))
        });
        assert!(
            secret.0 >= 400 && secret == typo && way == typo,
            "{secret:?} {way:?} {typo:?}"
        );
        assert!(
            !send(Request::chat_at(&path, "typo"))
                .text()
                .contains("secret")
        );
    }
    for request in [
        Request::chat_at(CHAT, "secret").header("X-Otela-Identity-Group", "model=m"),
        Request::chat_at(CHAT, "secret").header("X-Otela-Fallback", "2"),
        Request::chat_at(CHAT, "secret:latest").header("X-Otela-Fallback", "2"),
        Request::chat_at(&format!("{CHAT}?model=m"), "secret"),
        Request::post(CHAT, r#"{"Model":"secret","model":"m"}"#),
        Request::post(CHAT, r#"{"model":"m","lora_path":"secret"}"#),
        Request::post(&format!("{direct}{CHAT}"), "{}"),
        Request::get(&format!("{direct}/v1/models?model=m")),
        Request::get("/v1/models/secret"),
    ] {
        assert!(send(request).status >= 400);
    }
    assert_eq!(engine.call_count(), 0);
    let by_group = send(Request::get("/v1/models").header("X-Otela-Identity-Group", "model=m"));
    assert!(!by_group.expect(200).text().contains("secret"));
    send(Request::chat_at(CHAT, "m")).expect(200);
    head.send(&Request::chat_at(CHAT, "way").bearer(&member.secret))
        .expect(200);
    assert_has(&engine.last_call().text(), "secret");
}
