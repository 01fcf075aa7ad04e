//! Requests that match no worker: whether their clients are told to come back.

use crate::support::{
    CHAT, Engine, NO_MATCH, Request, Response, Setup, create_key, wait_for, wait_until,
};

#[track_caller]
fn expect_invitation_to_retry(response: &Response) {
    assert_eq!(response.status, 503, "{response:?}");
    assert_eq!(response.header("retry-after"), Some("1"));
    assert_eq!(response.header("x-should-retry"), None);
}

#[test]
fn a_mistyped_model_is_final_and_the_hint_lists_what_the_key_may_use() {
    let setup = Setup::head().without_env("OF_SECURITY_ALLOW_ANONYMOUS");
    let head = setup.start();
    let _workers = ["m", "private"].map(|model| head.add_worker(model));
    let (any, some) = (
        create_key(&head, "any"),
        create_key(&head, "some --model m --model typo"),
    );
    head.wait_until_ready();
    for (key, models) in [(&any, "m, private"), (&some, "m")] {
        let response = head.send(&Request::chat_at(CHAT, "typo").bearer(key));
        assert_eq!(response.header("x-should-retry"), Some("false"));
        let error = &response.expect(404).json()["error"];
        let message = format!("model \"typo\" is not served (the models served are: {models})");
        assert_eq!(
            [&error["code"], &error["message"]],
            ["model_not_found", &message]
        );

        let response = head.send(&Request::chat("typo").bearer(key));
        assert_eq!(response.header("x-should-retry"), Some("false"));
        assert_eq!(response.refusal(503), NO_MATCH);
    }
    assert_eq!(head.read("/v1/demand").json()["unserved"][0]["refused"], 4);
}

#[test]
fn a_head_without_workers_and_a_model_that_has_just_gone_invite_a_retry() {
    let head = Setup::head().start();
    let ask = |model| head.send(&Request::chat_at(CHAT, model));
    expect_invitation_to_retry(&ask("m"));
    let (_stays, mut leaves) = (head.add_worker("other"), head.add_worker("m"));
    leaves.node.process.kill();
    wait_until("the worker is lost", || !head.lists(&leaves));
    expect_invitation_to_retry(&ask("m"));
    expect_invitation_to_retry(&head.chat("m"));
    ask("typo").expect(404);
}

#[test]
fn a_new_head_expects_the_model_of_a_listed_worker_that_it_cannot_reach() {
    let first = Setup::head().start();
    let (stays, mut paused) = (first.add_worker("other"), first.add_worker("m"));
    paused.node.process.signal(libc::SIGSTOP);
    let second = first.add_head(Setup::head(), [&stays]);
    let ask = |model| second.send(&Request::chat_at(CHAT, model));
    // It is first dialled, which ends in a 502.
    let answer = wait_for("the dial has failed", || {
        Some(ask("m")).filter(|response| response.status != 502)
    });
    expect_invitation_to_retry(&answer);
    ask("typo").expect(404);
}

#[test]
fn a_head_that_has_just_started_waits_for_a_worker_before_it_denies_a_model() {
    let (engine, head) = (Engine::new("m"), Setup::head().start());
    let folder = tempfile::TempDir::new().unwrap();
    let (asked, mut client) = (
        std::time::Instant::now(),
        head.begin(&Request::chat_at(CHAT, "m")),
    );
    let _worker = Setup::worker(engine.port)
        .joining(&head)
        .spawn(folder.path());
    let response = client.response();
    // On a busy machine the worker can take longer to start than the head waits.
    if response.status != 200 {
        assert!(asked.elapsed().as_secs() >= 2);
        expect_invitation_to_retry(&response);
    }
}

#[test]
fn a_request_that_names_no_model_is_told_why() {
    let head = Setup::head().start();
    let check = || {
        for (body, cause) in [
            (
                "{",
                "the body is not valid JSON: EOF while parsing an object at line 1 column 1",
            ),
            ("", "the request has no body, and names no model"),
            (r#"{"input":"hi"}"#, "the request names no model"),
            (r#"{"model":null}"#, "the request's model is not a name"),
        ] {
            let response = head.send(&Request::post("/v1/embeddings", body));
            assert_eq!(response.complaint(400), cause);
        }
    };
    head.wait_until_ready();
    check();
    let _worker = head.add_worker_with("m", |it| it.flag("service.identity_group", "all"));
    check();
    let for_any = Request::post("/v1/embeddings", "{}").header("X-Otela-Fallback", "2");
    head.send(&for_any).expect(200);
    let named = Request::post("/v1/service/llm/v1/embeddings", "{}");
    assert_eq!(head.send(&named).refusal(503), NO_MATCH);
}

#[test]
fn a_websocket_for_responses_that_cannot_be_served_is_told_to_use_http() {
    let (head, [worker]) = Setup::head().with_workers();
    head.send(&Request::websocket("/v1/responses")).expect(426);
    head.send(&Request::websocket("/v1/realtime")).expect(400);
    let key = create_key(&head, "app");
    for path in ["/v1/responses", "/v1/responses?model=m"] {
        head.send(&Request::websocket(path).bearer(&key))
            .expect(426);
    }
    assert_eq!(worker.engine.call_count(), 0);
}
