//! Tokens that `security.auth_url` checks.

use crate::support::{ADMIN_TOKEN, Engine, Keys, Request, Setup};

#[test]
fn a_token_is_checked_once_and_a_bad_or_uncheckable_one_is_refused() {
    let service = Engine::new("unused");
    service.script(|call| match call.json()["token"].as_str() {
        Some("good") => call.reply(200, r#"{"wallet":"the-wallet","key_id":"k1"}"#),
        Some("unlucky") => call.reply(500, "{}"),
        _ => call.reply(401, "{}"),
    });
    let keys = Keys::new();
    let own = keys.create("own");
    let setup = keys.guarding(Setup::head()).set("dataplane.threads", 4);
    let url = format!("http://127.0.0.1:{}/auth/", service.port);
    let (head, [worker]) = setup.set("security.auth_url", url).with_workers();
    let chat = |token: &str| Request::chat("m").bearer(token);

    let mut together = Vec::from_iter((0..16).map(|_| head.begin(&chat("good"))));
    assert!(
        together
            .iter_mut()
            .all(|client| client.response().status == 200)
    );
    assert!((0..16).all(|_| head.send(&chat("good")).status == 200));
    for (token, status) in [(&*own, 200), (ADMIN_TOKEN, 200), ("sk-otela-revoked", 401)] {
        head.send(&chat(token)).expect(status);
    }
    assert_eq!(service.call_count(), 1);
    assert_eq!(
        service.last_call().line,
        "POST /auth/api/keys/verify HTTP/1.1"
    );

    head.send(&chat("EMPTY").header("x-api-key", "good"))
        .expect(200);
    let served = worker.engine.call_count();
    head.chat("m").expect(401);
    assert_eq!(
        head.send(&chat("bad")).complaint(401),
        "invalid or revoked token"
    );
    assert_eq!(
        head.send(&chat("unlucky")).complaint(503),
        "the token cannot be checked now"
    );
    head.send(&Request::get("/v1/dnt/table").bearer("good"))
        .expect(401);
    assert_eq!(worker.engine.call_count(), served);

    service.script(|call| call.reply(200, r#"{"key_id":"k2"}"#));
    head.wait_for_status(&chat("unlucky"), 200);
    assert!(!head.process.log().contains("unlucky"));
}
