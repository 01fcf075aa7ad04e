//! What a key buys of an LLM engine, and what of its request the worker sees.

use serde_json::json;

use super::{add_worker, endpoint, head, member};
use crate::support::{CHAT, Engine, Node, Request, assert_has, create_key_in};

const BODY: &str = r#"{"model":"m"}"#;

#[test]
fn a_key_reaches_no_route_that_changes_or_exposes_an_engine_however_it_is_spelt() {
    let head = head().start();
    let worker = add_worker(&head, "m");
    let keys = [
        create_key_in(head.dir.path(), "limited --model m"),
        create_key_in(head.dir.path(), "free"),
    ];
    for prefix in worker.prefixes() {
        for route in [
            "DELETE /api/delete",
            "POST /api/pull",
            "POST /sleep",
            "POST /update_weights_from_disk",
            "POST /v1/load_lora_adapter",
            "POST /invocations",
            "GET /slots",
            "GET /v1/files",
            "DELETE /v1/files/file-1",
            "GET /v1/videos",
            "POST /%73leep",
            "POST //sleep/",
            "POST /./SLEEP;/v1/chat/completions",
            "POST /v1/chat/completions/%252e%252e/%252e%252e/sleep",
            "POST /sleep?/v1/chat/completions",
            "POST /sleep#/v1/chat/completions",
        ] {
            let (method, path) = route.split_once(' ').unwrap();
            let request = Request::new(method, &format!("{prefix}{path}")).body(BODY);
            for key in &keys {
                let refused = head.send(&request.clone().bearer(key));
                assert_has(&refused.refusal(403), "not open to clients");
            }
        }
    }
    assert_eq!(worker.engine.call_count(), 0);
    for prefix in worker.prefixes() {
        for path in [CHAT, "/v1/messages/count_tokens", "/tokenize", "/api/chat"] {
            let request = Request::post(&format!("{prefix}{path}"), BODY);
            head.send(&request.bearer(&keys[0])).expect(200);
        }
        head.send_as_admin(&Request::post(&format!("{prefix}/sleep"), BODY))
            .expect(200);
    }
}

#[test]
fn anonymous_callers_are_held_to_the_same_routes_until_the_operator_adds_some() {
    let engine = Engine::new("m");
    for (routes, expected) in [
        ("", [403, 403]),
        ("/v1/files", [200, 403]),
        ("all", [200, 200]),
    ] {
        let node = endpoint(&engine)
            .set("security.engine_routes", routes)
            .start();
        node.wait_for_worker(&node);
        let request = |path| Request::post(&format!("/v1/_service/llm{path}"), BODY);
        let statuses = ["/v1/files/a", "/sleep"].map(|path| node.send(&request(path)).status);
        assert_eq!(statuses, expected, "{routes}");
        node.send_as_admin(&request("/sleep")).expect(200);
    }
}

#[test]
fn what_is_meant_for_a_router_is_refused_by_name() {
    let head = head().start();
    let worker = add_worker(&head, "m");
    let key = create_key_in(head.dir.path(), "app");
    let refusal = |request: Request| head.send(&request.bearer(&key)).refusal(400);
    for prefix in worker.prefixes() {
        let chat = |body: String| Request::post(&format!("{prefix}{CHAT}?model=m"), body);
        for field in [
            "kv_transfer_params",
            "bootstrap_host",
            "bootstrap_port",
            "bootstrap_room",
            "priority",
            "routed_dp_rank",
            "data_parallel_rank",
            "keep_alive",
        ] {
            assert!(refusal(chat(json!({field: 0}).to_string())).contains(field));
        }
        for body in [
            r#"{"\u0070riority":1}"#,
            r#"{"priority":1,"priority":null}"#,
        ] {
            assert!(refusal(chat(body.to_owned())).contains("priority"));
        }
        for name in ["X-data-parallel-rank", "X-Override-Priority"] {
            assert!(refusal(chat(BODY.to_owned()).header(name, "1")).contains(name));
        }
        let wide = r#"{"priority":1}"#.encode_utf16().flat_map(u16::to_be_bytes);
        assert!(refusal(chat(String::new()).body(Vec::from_iter(wide))).contains("UTF-8"));
    }
    assert_eq!(worker.engine.call_count(), 0);

    let overwriting = r#"{"model":"m","request_id":"\u0072esp_1"}"#;
    let refused = head.send(&Request::post("/v1/responses", overwriting).bearer(&key));
    assert!(refused.complaint(400).contains("request_id"));
    head.send(&Request::post("/v1/decisions", BODY).bearer(&key))
        .expect(200);
    let harmless = json!({"model": "m", "priority": null, "metadata": {"priority": 1}, "prompt": "\"priority\":1"});
    head.send(&Request::post(CHAT, harmless.to_string()).bearer(&key))
        .expect(200);
    head.send_as_admin(&Request::post(CHAT, r#"{"model":"m","priority":1}"#))
        .expect(200);
}

#[test]
fn a_video_exists_only_for_the_key_that_made_it_and_on_every_head() {
    let first = head().start();
    let workers = [add_worker(&first, "m"), add_worker(&first, "m")];
    let [owner, other] =
        ["owner --model m", "other"].map(|name| create_key_in(first.dir.path(), name));
    let keys = first.dir.path().join("api-keys.json");
    let second = member(head(), &first).set("security.api_keys_file", keys.display());
    let second = second.start();
    for worker in &workers {
        second.wait_for_worker(worker);
        (worker.engine).script(|call| call.reply(200, r#"{"id":"7c1f-2a","status":"queued"}"#));
    }
    let maker = first
        .send(&Request::post("/v1/videos", BODY).bearer(&owner))
        .worker();
    let ask = |head: &Node, route: &str, key: &str| {
        let (method, path) = route.split_once(' ').unwrap();
        head.send(&Request::new(method, path).bearer(key))
    };
    for head in [&second, &first] {
        for route in [
            "GET /v1/videos/7c1f-2a",
            "GET /v1/videos/7c1f-2a/content",
            "DELETE /v1/videos/7c1f-2a",
            &format!("GET /v1/p2p-service/{maker}/llm/v1/videos/7c1f-2a"),
        ] {
            ask(head, route, &other).expect(404);
            ask(head, route, &owner).expect(200);
        }
        assert_eq!(ask(head, "GET /v1/videos/7c1f-2a", &owner).worker(), maker);
        ask(head, "GET /v1/videos?model=m", &other).expect(403);
    }
    let calls = workers.iter().map(|worker| worker.engine.call_count());
    assert_eq!(calls.max(), Some(11));
}

#[test]
fn credentials_stop_at_the_head() {
    let head = head().start();
    let worker = add_worker(&head, "m");
    let key = create_key_in(head.dir.path(), "app");
    let encoded = key.replace('-', "%2D");
    let query = format!(
        "key={key}&a=b%20c&api-key={encoded}&t={}&{key}",
        head.admin_token
    );
    let mut request = Request::chat_at(&format!("{CHAT}?{query}"), "m").bearer(&key);
    for name in [
        "Cookie",
        "X-Forwarded-Access-Token",
        "Cf-Access-Jwt-Assertion",
        "X-Auth-Request-Access-Token",
        "X-Amzn-Oidc-Accesstoken",
        "x-goog-iap-jwt-assertion",
        "X-MS-TOKEN-MICROSOFTACCOUNT-REFRESH-TOKEN",
        "Remote-User",
    ] {
        request = request.header(name, "hush");
    }
    head.send(&request.header("X-Note", "kept")).expect(200);
    let call = worker.engine.last_call();
    assert_eq!(call.second_word(), format!("{CHAT}?a=b%20c"));
    assert_eq!(call.header("x-note"), Some("kept"));
    assert!(!format!("{:?}", call.headers).contains("hush"), "{call:?}");
}
