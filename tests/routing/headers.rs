//! What is added to, kept in and removed from headers on the way.

use crate::support::{Request, Setup, next_call, stay_on_http1};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[test]
fn request_headers_pass_except_those_of_one_hop() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_workers();
    let hop_by_hop = [
        ("Connection", "keep-alive, X-This-Hop"),
        ("X-This-Hop", "1"),
        ("Keep-Alive", "timeout=5"),
        ("Proxy-Authorization", "Basic YTpi"),
        ("Proxy-Connection", "keep-alive"),
        ("TE", "gzip"),
        ("Upgrade", "h2c"),
    ];
    let request = (hop_by_hop.iter())
        .fold(Request::chat("m"), |request, (name, value)| {
            request.header(name, value)
        })
        .header("Anthropic-Beta", "one")
        .header("Anthropic-Beta", "two")
        .header("X-Title", "café")
        .header("traceparent", TRACE)
        .header("Via", "1.1 front")
        .header("X-Forwarded-For", "192.0.2.7");
    head.send(&request).expect(200);

    let call = worker.engine.last_call();
    for (name, value) in hop_by_hop {
        assert_ne!(call.header(name), Some(value), "{name} was passed on");
    }
    assert_eq!(call.header_values("anthropic-beta"), ["one", "two"]);
    assert_eq!(call.header("x-title"), Some("café"));
    assert_eq!(call.header("traceparent"), Some(TRACE));
    assert_eq!(call.header_values("via"), ["1.1 front", "1.1 otela"]);
    assert_eq!(
        call.header_values("x-forwarded-for").join(", "),
        "192.0.2.7, 127.0.0.1"
    );
    let host = format!("localhost:{}", worker.engine.port);
    assert_eq!(call.header("host"), Some(host.as_str()));
}

#[test]
fn response_headers_pass_except_those_of_one_hop() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| {
        call.reply_raw(
            "HTTP/1.1 201 Created\r\nConnection: X-This-Hop\r\nX-This-Hop: 1\r\n\
             Keep-Alive: timeout=5\r\nX-Note: a=1\r\nX-Note: b=2\r\nX-Otela-Request-Id: forged\r\n\
             Access-Control-Allow-Origin: https://example.org\r\nX-Computing-Node: nobody\r\n\
             Content-Encoding: br\r\nContent-Length: 6\r\n\r\nopaque",
        );
    });
    let timed = Request::chat("m").header("X-Otela-Timing", "1");
    let response = head.send(&timed).expect(201);
    assert_eq!(response.text(), "opaque");
    assert_eq!(response.header("content-encoding"), Some("br"));
    assert_eq!(response.header_values("x-note"), ["a=1", "b=2"]);
    let timings = ["server-timing", "x-otela-worker-timing", "x-otela-held"];
    for name in ["x-this-hop", "keep-alive"].into_iter().chain(timings) {
        assert_eq!(response.header(name), None);
    }
    let id = "x-otela-request-id";
    assert_eq!(response.header(id), worker.engine.last_call().header(id));
    assert_eq!(response.header("access-control-allow-origin"), Some("*"));
    assert_eq!(
        response.header("x-computing-node"),
        Some(worker.id.as_str())
    );
}

#[test]
fn every_reply_has_cors_and_version_headers() {
    let (head, [_worker]) = Setup::head().with_workers();
    let refused = head.chat("unknown").expect(503);
    assert!(refused.header("x-otela-request-id").is_some());
    for response in [
        head.chat("m"),
        refused,
        head.get("/v1/health"),
        head.get("/v1/dnt/table"),
        head.get("/nowhere"),
    ] {
        let origin = response.header("access-control-allow-origin");
        assert_eq!(origin, Some("*"), "{response:?}");
        assert!(response.header("ocf-version").is_some(), "{response:?}");
    }
}

#[test]
fn a_preflight_is_answered_without_a_worker() {
    let head = Setup::head().start();
    for path in [
        "/v1/chat/completions",
        "/v1/service/llm/v1/chat/completions",
    ] {
        let preflight = Request::new("OPTIONS", path)
            .header("Origin", "https://example.org")
            .header("Access-Control-Request-Method", "POST")
            .header(
                "Access-Control-Request-Headers",
                "authorization,x-stainless-os",
            );
        let response = head.send(&preflight).expect(200);
        let allowed = |what| {
            let name = format!("access-control-allow-{what}");
            response.header(&name).unwrap().to_lowercase()
        };
        assert_eq!(allowed("origin"), "*");
        assert!(allowed("methods").contains("post"));
        // OpenAI's browser client sends headers of its own, and is blocked unless they are allowed.
        for name in ["authorization", "x-stainless-os"] {
            assert!(allowed("headers").contains(name), "{response:?}");
        }
        assert!(response.body.is_empty());
    }
}

#[test]
fn the_engine_gets_its_own_key_and_never_the_clients() {
    let (head, [open]) = Setup::head().with_workers();
    let keyed = head.add_worker_with("keyed", |setup| setup.set("service.api_key", "engine-key"));
    for model in ["m", "keyed"] {
        let request = Request::chat(model)
            .header("Authorization", "Bearer client-key")
            .header("X-Api-Key", "client-key");
        head.send(&request).expect(200);
    }
    assert_eq!(open.engine.last_call().header("authorization"), None);
    for worker in [&open, &keyed] {
        assert!(!format!("{:?}", worker.engine.last_call()).contains("client-key"));
    }
    for request in [
        &keyed.engine.last_call(),
        &keyed.engine.probes("/health")[0],
        &keyed.engine.probes("/v1/models")[0],
    ] {
        assert_eq!(request.header("authorization"), Some("Bearer engine-key"));
    }
    for path in ["/v1/dnt/table", "/metrics"] {
        assert!(!head.get(path).text().contains("engine-key"));
    }
}

#[test]
fn the_request_id_is_the_heads_own_and_survives_a_retry() {
    let (head, workers) = Setup::head().with_holding_workers::<2>();
    let mut client = head.begin(&Request::chat("m").header("X-Otela-Request-Id", "mine"));
    let (_, first) = next_call(&workers);
    let id = first.header("x-otela-request-id").unwrap().to_owned();
    let (nanoseconds, random) = id.split_once('-').unwrap();
    assert!(nanoseconds.parse::<u64>().unwrap() > 1_600_000_000_000_000_000);
    assert!(
        random.len() == 8 && u32::from_str_radix(random, 16).is_ok(),
        "{id}"
    );

    first.reset();
    let (_, second) = next_call(&workers);
    assert_eq!(second.header("x-otela-request-id"), Some(id.as_str()));
    second.ok();
    assert_eq!(
        client.response().expect(200).header("x-otela-request-id"),
        Some(id.as_str())
    );

    client.write(Request::chat("m").bytes());
    assert_ne!(
        next_call(&workers).1.header("x-otela-request-id"),
        Some(id.as_str())
    );
}
