//! Errors, request IDs, model lists and paths, as each SDK expects them.

use serde_json::json;

use crate::support::{CHAT, Call, Request, Response, Setup, create_key};

const MESSAGES: &str = "/v1/messages";

fn anthropic(request: Request) -> Request {
    request.header("Anthropic-Version", "2023-06-01")
}

#[track_caller]
fn request_id(response: &Response) -> &str {
    let id = response.header("x-otela-request-id");
    assert_eq!(response.header("x-request-id"), id);
    assert_eq!(response.header("request-id"), id);
    id.unwrap()
}

#[test]
fn every_error_has_the_shape_of_its_routes_sdk_and_shows_its_hint() {
    let setup = Setup::head().without_env("OF_SECURITY_ALLOW_ANONYMOUS");
    let (head, [worker]) = setup
        .set("routing.max_request_bytes", "1KiB")
        .with_workers();
    worker.engine.script(Call::reset);
    let key = create_key(&head, "app");
    let spent = create_key(&head, "slow --rate 0.001 --burst 1");
    let large = "m".repeat(2000);
    for (model, key, status, kind, hint, may_pass) in [
        (
            "m",
            "no",
            401,
            "authentication_error",
            "ask for a key",
            false,
        ),
        (
            &*large,
            &*key,
            413,
            "invalid_request_error",
            "decoding",
            false,
        ),
        ("m", &*spent, 429, "rate_limit_error", "a second", true),
        (
            "typo",
            &*key,
            404,
            "not_found_error",
            "served are: m",
            false,
        ),
        ("m", &*key, 502, "api_error", "the last attempt", true),
    ] {
        let ask = |path| {
            head.send(&Request::chat_at(path, model).bearer(key))
                .expect(status)
        };
        let (openai, anthropic) = (ask(CHAT), ask(MESSAGES));
        for response in [&openai, &anthropic] {
            let message = response.json()["error"]["message"].take();
            assert!(message.as_str().unwrap().contains(hint), "{response:?}");
            assert_eq!(response.header("x-should-retry").is_none(), may_pass);
            request_id(response);
        }
        let (body, error) = (anthropic.json(), &openai.json()["error"]);
        assert_eq!(error.get("param"), Some(&serde_json::Value::Null));
        assert!(error["type"].is_string() && error["hint"].is_string());
        assert_eq!(error["type"] == "requests", status == 429);
        assert_eq!([&body["type"], &body["error"]["type"]], ["error", kind]);
        assert_eq!(body["request_id"], request_id(&anthropic));
        assert_eq!(
            body["error"]["details"]["error_code"],
            error["code"].as_str().unwrap()
        );
        let named = Request::chat_at("/v1/service/llm/v1/messages", model).bearer(key);
        head.send(&named)
            .refusal(if status == 404 { 503 } else { status });
    }
}

#[test]
fn a_request_whose_header_is_too_large_is_refused_in_its_routes_shape() {
    let head = Setup::head().start();
    let ask = |path| head.send(&Request::chat_at(path, "m").header("X", &"x".repeat(70_000)));
    assert_eq!(ask(MESSAGES).expect(431).json()["type"], "error");
    assert_eq!(ask(CHAT).json()["error"]["code"], "headers_too_large");
    ask("/v1/service/llm/v1/messages").refusal(431);
}

#[test]
fn a_reply_has_the_heads_request_id_once_under_each_name_and_a_browser_may_read_it() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| {
        call.reply_raw(
            "HTTP/1.1 200 OK\r\nX-Request-ID: own\r\nrequest-id: own\r\n\
             Access-Control-Expose-Headers: own\r\nContent-Length: 0\r\n\r\n",
        );
    });
    for node in [&head, &worker.node] {
        let request = Request::chat_at(CHAT, "m").header("X-Request-Id", "the-clients");
        let (response, call) = (node.send(&request).expect(200), worker.engine.last_call());
        assert_eq!(
            call.header("x-otela-request-id"),
            Some(request_id(&response))
        );
        assert_eq!(call.header("x-request-id"), Some("the-clients"));
        let exposed = response.header("access-control-expose-headers").unwrap();
        for name in [
            "X-Request-Id",
            "Request-Id",
            "Retry-After",
            "X-Should-Retry",
        ] {
            assert!(exposed.split(", ").any(|it| it == name), "{exposed}");
        }
    }
}

#[test]
fn anthropics_clients_get_their_own_list_of_models() {
    let head = Setup::head().start();
    let _workers = ["a", "org/b"].map(|model| head.add_worker(model));
    let get = |target| head.send(&anthropic(Request::get(target)));
    let first = get("/v1/models?limit=1").expect(200).json();
    assert_eq!(
        json!([first["has_more"], first["last_id"]]),
        json!([true, "a"])
    );
    let second = get("/v1/service/llm/v1/models?after_id=a").json();
    assert_eq!(second["has_more"], false);
    let one = get("/v1/models/org%2Fb").json();
    assert_eq!(second["data"], json!([one]));
    assert_eq!([&one["type"], &one["display_name"]], ["model", "org/b"]);
    assert_eq!(get("/v1/models?after_id=org%2Fb").json()["data"], json!([]));
    let missing = get("/v1/models/c").expect(404).json();
    assert_eq!(missing["error"]["type"], "not_found_error");
    get("/v1/models?limit=0").expect(400);
    assert_eq!(
        head.get("/v1/models?limit=1").json()["data"][1]["id"],
        "org/b"
    );
}

#[test]
fn paths_that_infer_are_routed_by_model_without_v1_and_with_a_trailing_slash() {
    let setup = Setup::head().without_env("OF_SECURITY_ALLOW_ANONYMOUS");
    let head = setup.without_env("OF_SECURITY_ENGINE_ROUTES").start();
    let (other, worker) = (head.add_worker("other"), head.add_worker("m"));
    let key = create_key(&head, "app");
    for path in [
        "/tokenize",
        "/detokenize?a=/",
        "/classify/",
        "/v2/rerank",
        "/v1/chat/completions/",
    ] {
        let request = Request::chat_at(path, "m");
        head.send(&request).expect(401);
        assert_eq!(head.send(&request.bearer(&key)).worker(), worker.id);
        let expected = path.replace("fy/", "fy").replace("ions/", "ions");
        assert_eq!(worker.engine.last_call().second_word(), expected);
    }
    for path in ["/sleep", "/api/delete"] {
        head.send_as_admin(&Request::chat_at(path, "m")).expect(404);
    }
    assert_eq!(
        (worker.engine.call_count(), other.engine.call_count()),
        (5, 0)
    );
    let for_ollama = Request::chat_at("/api/chat", "typo").bearer(&key);
    assert_eq!(
        head.send(&for_ollama).refusal(404),
        "model \"typo\" is not served"
    );
}

#[test]
fn an_engines_redirect_to_itself_leads_back_through_the_same_route() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let (service, peer) = (
        "/v1/service/llm",
        format!("/v1/p2p-service/{}/llm", worker.id),
    );
    let to_peer = format!("{peer}/v1/messages?a");
    for (prefix, location, expected) in [
        ("", "http://HOST/v1/messages?a", Some("/v1/messages?a")),
        (
            service,
            "https://HOST/v1/messages?a",
            Some("/v1/service/llm/v1/messages?a"),
        ),
        (&*peer, "http://HOST/v1/messages?a", Some(&*to_peer)),
        ("", "/docs", Some("/v1/service/llm/docs")),
        (
            service,
            "/v1/service/llm/docs",
            Some("/v1/service/llm/docs"),
        ),
        (service, "../messages", Some("../messages")),
        ("", "http://HOST//elsewhere.test/", None),
        ("", "http://HOST.elsewhere.test/", None),
    ] {
        let mut client = head.begin(&Request::chat_at(&format!("{prefix}/v1/messages/?a"), "m"));
        let call = worker.engine.next_call();
        let location = location.replace("HOST", call.header("host").unwrap());
        call.reply_raw(format!(
            "HTTP/1.1 307 Go\r\nlocation: {location}\r\nContent-Length: 0\r\n\r\n"
        ));
        assert_eq!(client.response().expect(307).header("location"), expected);
    }
}
