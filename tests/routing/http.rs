//! HTTP/1.1 as clients and engines really speak it.

use std::io::ErrorKind;

use crate::support::{
    Call, Connection, Node, Request, SWITCHING, Setup, Worker, assert_has, stay_on_http1,
    uses_http2,
};

const PATH: &str = "/v1/service/llm/run?model=m";

/// A head, and a worker whose engine answers with the body that it got.
fn echoing() -> (Node, Worker) {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| {
        let body = call.text();
        call.reply(200, &body);
    });
    (head, worker)
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    stay_on_http1();
    let (head, _worker) = echoing();
    let requests = [
        Request::post(PATH, "first"),
        Request::get("/v1/health"),
        Request::chat("unknown"),
        Request::get("/v1/dnt/table"),
        Request::post(PATH, "last").header("Connection", "close"),
    ];
    let mut client = head.connect();
    client.write(requests.map(|request| request.bytes()).concat());
    assert_eq!(client.response().expect(200).text(), "first");
    assert_eq!(client.response().expect(200).json()["status"], "ok");
    client.response().refusal(503);
    client.response().expect(200);
    assert_eq!(client.response().expect(200).text(), "last");
    client.expect_close();
}

#[test]
fn a_request_that_arrives_during_a_reply_waits_its_turn() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = head.begin(&Request::chat("m"));
    let first = worker.engine.next_call();
    client.write(Request::chat("m").bytes());
    first.reply(200, "1");
    worker.engine.next_call().reply(200, "2");
    assert_eq!(
        [client.response().text(), client.response().text()],
        ["1", "2"]
    );
}

#[test]
fn a_chunked_body_is_read_even_byte_by_byte() {
    stay_on_http1();
    let (head, _worker) = echoing();
    let request = "POST /v1/service/llm/run HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: Chunked\r\n\r\n\
        4;note=1\r\n{\"mo\r\n0A ; a = \"b\";c\r\ndel\": \"m\"}\r\n0\r\nX-Checksum: 1\r\n\r\n";
    let mut client = head.connect();
    for piece_size in [request.len(), 1] {
        request
            .as_bytes()
            .chunks(piece_size)
            .for_each(|piece| client.write(piece));
        assert_eq!(client.response().expect(200).text(), r#"{"model": "m"}"#);
    }
}

#[test]
fn a_client_that_expects_continue_gets_it_once() {
    let (head, worker) = echoing();
    let mut client = head.begin(
        &Request::new("POST", PATH)
            .header("Expect", "100-continue")
            .header("Content-Length", "4"),
    );
    client.response().expect(100);
    client.write("body");
    assert_eq!(client.response().expect(200).text(), "body");
    assert_eq!(worker.engine.last_call().header("expect"), None);
}

#[test]
fn every_method_is_forwarded() {
    let (head, worker) = echoing();
    let mut client = head.connect();
    for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
        let response = client.send(&Request::new(method, PATH).body(method));
        assert_eq!(response.expect(200).text(), method);
        let line = format!("{method} /run?model=m HTTP/1.1");
        assert_eq!(worker.engine.last_call().line, line);
    }
}

#[test]
fn a_head_request_gets_headers_and_no_body() {
    let (head, [worker]) = Setup::head().with_workers();
    worker
        .engine
        .script(|call| call.reply_raw("HTTP/1.1 200 OK\r\nContent-Length: 42\r\n\r\n"));
    let mut client = head.begin(&Request::new("HEAD", PATH));
    let response = client.bodiless_response().expect(200);
    assert_eq!(response.header("content-length"), Some("42"));
    for (path, status) in [
        ("/v1/health", 200),
        ("/v1/dnt/table", 200),
        ("/v1/service/llm/run?model=unknown", 503),
    ] {
        client.write(Request::new("HEAD", path).bytes());
        assert_eq!(
            client.bodiless_response().expect(status).line.get(..5),
            Some("HTTP/")
        );
    }
    let start = if uses_http2() {
        "HTTP/2 200"
    } else {
        "HTTP/1.1 200"
    };
    assert!(
        client
            .send(&Request::get("/v1/health"))
            .line
            .starts_with(start)
    );
}

#[test]
fn every_way_of_ending_a_reply_is_understood() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = head.connect();
    let (keep, close) = (true, false);
    for (reply, keeps_connection, status, body) in [
        ("HTTP/1.1 204 No Content\r\n\r\n", keep, 204, ""),
        (
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n",
            keep,
            304,
            "",
        ),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
            keep,
            200,
            "",
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            keep,
            200,
            "",
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nX-Sum: 1\r\n\r\n",
            keep,
            200,
            "ab",
        ),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab",
            keep,
            200,
            "ab",
        ),
        (
            "HTTP/1.0 200 OK\r\n\r\nuntil the close",
            close,
            200,
            "until the close",
        ),
    ] {
        client.write(Request::chat("m").bytes());
        let call = worker.engine.next_call();
        if keeps_connection {
            call.reply_raw(reply);
        } else {
            call.write(reply);
            drop(call);
        }
        assert_eq!(client.response().expect(status).text(), body, "{reply:?}");
    }
}

#[test]
fn an_http_1_0_client_gets_a_stream_without_chunks_and_a_broken_one_as_a_reset() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let [(mut whole, ending), (mut broken, breaking)] = [(); 2].map(|()| {
        let mut client = head.connect();
        client.write(format!("GET {PATH} HTTP/1.0\r\n\r\n"));
        let call = worker.engine.next_call();
        call.begin_stream();
        call.event("one");
        client.wait_for_text("one");
        (client, call)
    });
    ending.end_stream();
    let response = whole.response().expect(200);
    assert_eq!(response.header("transfer-encoding"), None);
    assert_eq!(response.text(), "data: one\n\n");
    breaking.reset();
    let error = broken.try_response().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn an_http_1_0_connection_stays_open_only_if_asked() {
    stay_on_http1();
    let (head, _worker) = echoing();
    let mut client = head.connect();
    client.write(format!(
        "GET {PATH} HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"
    ));
    assert_eq!(
        client.response().expect(200).header("connection"),
        Some("keep-alive")
    );
    client.write(format!("GET {PATH} HTTP/1.0\r\n\r\n"));
    client.response().expect(200);
    client.expect_close();
}

#[test]
fn ambiguous_framing_gets_400_and_a_closed_connection() {
    stay_on_http1();
    let (head, worker) = echoing();
    for rest in [
        "HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nabc",
        "HTTP/1.1\r\nContent-Length: 2, 3\r\n\r\nabc",
        "HTTP/1.1\r\nContent-Length: +3\r\n\r\nabc",
        "HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1\r\nContent-Length:\r\n\r\n",
        "HTTP/1.1\r\nContent-Length : 3\r\n\r\nabc",
        "HTTP/1.1\r\nTransfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0x3\r\nabc\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nabc\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\nabc\n0\n\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;\r\nab\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2 \r\nab\r\n0\r\n\r\n",
        "HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=\"b\r\nab\r\n0\r\n\r\n",
        "HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ] {
        let mut client = head.connect();
        client.write(format!(
            "POST {PATH} {}",
            rest.replacen('\n', "\nHost: x\r\n", 1)
        ));
        assert_eq!(client.response().status, 400, "{rest:?}");
        client.expect_close();
    }
    assert_eq!(worker.engine.call_count(), 0);
}

fn upgrade() -> Request {
    Request::get("/v1/realtime?model=m")
        .header("Connection", "keep-alive, Upgrade")
        .header("Upgrade", "websocket")
        .header("Sec-WebSocket-Version", "13")
        .header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
}

fn open_websocket(head: &Node, worker: &Worker) -> (Connection, Call) {
    const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
    let mut client = head.begin(&upgrade());
    let call = worker.engine.next_call();
    assert_eq!(call.line, "GET /v1/realtime?model=m HTTP/1.1");
    call.write(format!("{SWITCHING}Sec-WebSocket-Accept: {ACCEPT}\r\n\r\n"));
    let response = client.response().expect(101);
    assert_eq!(response.header("sec-websocket-accept"), Some(ACCEPT));
    for message in [&*call, &*response] {
        assert_eq!(message.header("upgrade"), Some("websocket"));
        let connection = message.header("connection").unwrap();
        assert_has(&connection.to_lowercase(), "upgrade");
    }
    (client, call)
}

#[test]
fn a_websocket_carries_frames_both_ways_and_counts_as_load() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let (mut client, mut call) = open_websocket(&head, &worker);
    let large = [
        b"\x82\x7e\xea\x60".as_slice(),
        &crate::support::noise(60_000),
    ]
    .concat();
    // Several megabytes, so that each direction outlasts its first credit.
    for frame in [b"\x81\x02hi".as_slice()]
        .into_iter()
        .chain([large.as_slice(); 80])
    {
        call.write(frame);
        assert!(client.read_exactly(frame.len()) == frame);
        client.write(frame);
        assert!(call.read_exactly(frame.len()) == frame);
    }
    head.wait_for_in_flight(1);

    call.write(b"\x88\x00");
    drop(call);
    assert_eq!(client.read_exactly(2), b"\x88\x00");
    client.expect_close();
    drop(client);
    head.wait_for_in_flight(0);
}

#[test]
fn a_websocket_that_the_client_closes_is_closed_at_the_engine() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let (client, mut call) = open_websocket(&head, &worker);
    let close_frame = b"\x88\x80\0\0\0\0";
    client.write(close_frame);
    drop(client);
    assert_eq!(call.read_exactly(close_frame.len()), close_frame);
    call.expect_close();
    drop(call);
    head.wait_for_in_flight(0);
}

#[test]
fn a_refused_upgrade_is_an_ordinary_reply() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| call.reply(403, "{}"));
    assert_eq!(head.send(&upgrade()).expect(403).text(), "{}");
    head.wait_for_in_flight(0);
}
