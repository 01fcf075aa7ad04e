//! What RFC 9110 and 9112 demand of a gateway, beyond what clients commonly send.

use crate::support::{Request, Setup, stay_on_http1};

#[test]
fn a_request_that_breaks_the_rules_gets_the_status_for_its_fault() {
    stay_on_http1();
    let head = Setup::head()
        .set("routing.max_header_bytes", "2KiB")
        .start();
    let long = format!("GET /{} HTTP/1.1\r\nHost: h", "a".repeat(2048));
    for (request, status) in [
        ("GET /v1/health HTTP/1.1\r\nHost: a_b.test:80", 200),
        ("GET /v1/health HTTP/1.1\r\nHost:", 200),
        ("GET https://h/v1/health HTTP/1.1\r\nHost: h", 200),
        ("GET /v1/health HTTP/1.1", 400),
        ("GET /v1/health HTTP/1.1\r\nHost: a b", 400),
        ("GET /v1/health HTTP/1.1\r\nHost: a/b", 400),
        ("GET /v1/health HTTP/1.0\r\nHost: a\r\nHost: b", 400),
        ("GET http://user@h/v1/health HTTP/1.1\r\nHost: h", 400),
        ("GET http:///v1/health HTTP/1.1\r\nHost: h", 400),
        ("GET a?b=://h/v1/health HTTP/1.1\r\nHost: h", 400),
        (&long, 414),
        (
            "POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: gzip, chunked",
            501,
        ),
    ] {
        let mut client = head.connect();
        client.write(format!("{request}\r\n\r\n"));
        assert_eq!(client.response().status, status, "{request:?}");
    }
}

#[test]
fn a_refused_method_or_coding_names_those_that_work() {
    let head = Setup::head().start();
    let response = head.send(&Request::new("TRACE", "/")).expect(405);
    assert!(response.header("allow").unwrap().contains("POST"));
    let response = head.send(&Request::chat("m").header("Content-Encoding", "br"));
    assert_eq!(
        response.expect(415).header("accept-encoding"),
        Some("gzip, zstd")
    );
}

#[test]
fn a_space_before_a_replys_colon_is_removed_and_chunks_in_http_1_0_are_refused() {
    let (head, [worker]) = Setup::head().with_workers();
    (worker.engine).script(|call| {
        call.reply_raw("HTTP/1.1 200 OK\r\nX-A : b\r\nContent-Length\t: 2\r\n\r\nab")
    });
    let response = head.chat("m").expect(200);
    assert_eq!(response.header("x-a"), Some("b"));
    assert_eq!(response.text(), "ab");

    (worker.engine).script(|call| {
        call.reply_raw("HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
    });
    head.chat("m").expect(502);
}

#[test]
fn a_request_or_a_reply_with_as_many_fields_as_a_node_takes_passes() {
    let (head, [worker]) = Setup::head().with_workers();
    for (fields, to_request, to_reply) in [(256, 200, 200), (257, 431, 502)] {
        let (mut client, others) = (head.connect(), "a: b\r\n".repeat(fields - 1));
        client.write(format!(
            "GET /v1/service/llm/run?model=m HTTP/1.1\r\nHost: h\r\n{others}\r\n"
        ));
        client.response().expect(to_request);
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{others}\r\n");
        worker.engine.script(move |call| call.reply_raw(&reply));
        head.chat("m").expect(to_reply);
    }
}

#[test]
fn raw_utf_8_in_a_target_is_forwarded_percent_encoded() {
    let head = Setup::head().start();
    let worker = head.add_worker("é");
    head.get("/v1/service/llm/café/%C3%A9?model=é").expect(200);
    assert_eq!(
        worker.engine.last_call().second_word(),
        "/caf%C3%A9/%C3%A9?model=%C3%A9"
    );
    // HPACK would more than double it, which HTTP/2 refuses as a flood.
    stay_on_http1();
    let long = "é".repeat(30_000);
    head.get(&format!("/v1/service/llm/{long}?model=é"))
        .refusal(414);
}
