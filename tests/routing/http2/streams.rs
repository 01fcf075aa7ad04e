//! Streams that share a connection begin, fail and end each for itself.

use std::time::Duration;

use h2::Reason;

use super::raw::{self, *};
use crate::support::{
    Connection, Http2, Request, Setup, Stream, checks, noise, reset_reason, stay_on_http1,
    wait_until,
};

#[test]
fn a_hundred_streams_share_a_connection_and_no_event_is_held_back() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let connection = Http2::open(head.addr);
    let mut streams = [(); 100].map(|()| Stream::open(connection.client(), &worker.engine));
    assert_eq!(streams[0].call.header("via"), Some("2 otela"));
    head.wait_for_in_flight(100);
    streams.iter_mut().rev().for_each(Stream::pass_event);
    drop(streams.map(Stream::finish));
    head.wait_for_counted(200, 100);
}

#[test]
fn a_preface_may_come_byte_by_byte_but_only_first() {
    stay_on_http1();
    let head = Setup::head().start();
    let mut client = Raw::silent(&head);
    for byte in PREFACE {
        client.send([*byte]);
        std::thread::sleep(Duration::from_millis(2));
    }
    client.send([frame(SETTINGS, 0, 0, &[]), request(1)].concat());
    assert!(client.text().contains("error"));

    let mut client = head.connect();
    client.send(&Request::get("/v1/health")).expect(200);
    client.write(PREFACE);
    client.response().refusal(400);
}

#[test]
fn a_reset_cancels_the_engines_work_a_cut_reply_is_one_and_neither_harms_another_stream() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let connection = Http2::open(head.addr);
    let staying = Stream::open(connection.client(), &worker.engine);
    let (unanswered, mut call) = (
        connection.begin(&Request::chat("m")),
        worker.engine.next_call(),
    );
    drop(unanswered);
    call.expect_close();
    let mut leaving = Stream::open(connection.client(), &worker.engine);
    drop(leaving.client);
    leaving.call.expect_close();
    head.wait_for_counted(499, 2);

    let mut cut = Stream::open(connection.client(), &worker.engine);
    cut.call.reset();
    let error = cut.client.try_response().unwrap_err();
    assert_eq!(reset_reason(&error), Some(Reason::INTERNAL_ERROR));
    staying.finish();
}

#[test]
fn a_connection_that_is_lost_cancels_all_its_streams() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let client = Raw::with_window(&head, 0);
    client.send(Vec::from_iter(stream_ids(3).flat_map(request)));
    let mut calls = [(); 3].map(|()| worker.engine.next_call());
    calls[0].begin_stream();
    calls[0].chunk(&noise(50_000));
    drop(client);
    calls.iter_mut().for_each(|call| call.expect_close());
    head.wait_for_counted(499, 3);
}

#[test]
fn the_reset_waits_for_the_bytes_that_came_before_the_cut() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = Raw::with_window(&head, 0);
    client.send(request(1));
    let call = worker.engine.next_call();
    call.begin_stream();
    call.event("before the cut");
    client.next(&[HEADERS]);
    call.reset();
    head.wait_for_counted(502, 1);
    assert!(client.catch_up().is_empty());
    client.send(window(1, 1000));
    let [data, end] = [(); 2].map(|()| client.next(&[DATA, RST_STREAM]));
    assert_eq!(
        (&*data.payload, data.flags),
        (&b"data: before the cut\n\n"[..], 0)
    );
    assert_eq!(
        (end.kind, end.reason()),
        (RST_STREAM, Reason::INTERNAL_ERROR)
    );
}

#[test]
fn a_slow_stream_holds_back_no_other_on_its_connection() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let connection = Http2::open(head.addr);
    checks::a_slow_stream_holds_back_no_other(|| connection.client(), &worker.engine, 48);
}

#[test]
fn a_reply_arrives_whole_through_a_socket_that_fills_up() {
    let (head, [worker]) = Setup::head().with_workers();
    let body = "0123456789".repeat(2_000_000);
    let reply = body.clone();
    worker.engine.script(move |call| call.reply(200, &reply));
    let mut client = Raw::with_window(&head, 1 << 30);
    client.send([window(0, 1 << 30), request(1)].concat());
    client.next(&[HEADERS]);
    std::thread::sleep(Duration::from_millis(500));
    assert!(client.text() == body);
}

#[test]
fn a_body_needs_no_length_and_its_trailers_are_dropped() {
    let (head, [worker]) = Setup::head().with_workers();
    let mut client = Raw::open(&head);
    let trailers = [vec![0], string("x-late"), string("1")].concat();
    client.send([upload(1, &[]), frame(DATA, 0, 1, b"one ")].concat());
    client.catch_up();
    client.send(frame(DATA, 0, 1, b"two"));
    client.send(frame(HEADERS, END_HEADERS | END_STREAM, 1, &trailers));
    assert_eq!(client.text(), r#"{"ok":true}"#);
    let call = worker.engine.last_call();
    assert_eq!((&*call.text(), call.header("x-late")), ("one two", None));
}

#[test]
fn fields_pass_and_stop_as_in_http_1() {
    let (head, [worker]) = Setup::head().with_workers();
    let stopped = [
        "cookie",
        "authorization",
        "x-otela-client-wallet",
        "x_otela_tenant",
        "te",
    ];
    let request = Request::chat("m").header("x-a", "1").header("x-a", "2");
    let request = (stopped.iter()).fold(request, |it, name| it.header(name, "trailers"));
    Http2::open(head.addr).send(&request).expect(200);
    let call = worker.engine.last_call();
    assert_eq!(call.header_values("x-a"), ["1", "2"]);
    assert_eq!(call.header("x-forwarded-for"), Some("127.0.0.1"));
    assert_eq!(stopped.map(|name| call.header(name)), [None; 5]);
}

#[test]
fn a_drain_sends_goaway_and_finishes_what_is_open() {
    let (mut head, [worker]) = (Setup::head().set("shutdown.grace", "0s")).with_holding_workers();
    let (busy, idle) = (Http2::open(head.addr), Http2::open(head.addr));
    let streams = [(); 3].map(|()| Stream::open(busy.client(), &worker.engine));
    // It never ends, and is not waited for.
    let mut watch = busy.begin(&Request::get("/v1/dnt/watch"));
    watch.head().expect(200);
    idle.send(&Request::get("/v1/health")).expect(200);
    let mut late = Raw::open(&head);
    late.send(frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        1,
        &raw::block("/", &[]),
    ));
    late.text();
    late.send(request(3));
    let early = worker.engine.next_call();
    head.process.terminate();
    wait_until("the idle connection is closed", || idle.is_closed());
    wait_until("the port is closed", || {
        Connection::try_open(head.addr).is_err()
    });
    wait_until("the busy one takes no new stream", || {
        busy.client().try_send(&Request::get("/v1/health")).is_err()
    });

    // This request crosses GOAWAY on the way.
    assert_eq!(late.next(&[GOAWAY]).reason(), Reason::NO_ERROR);
    late.send(request(5));
    for call in [worker.engine.next_call(), early] {
        call.ok();
        assert_eq!(late.text(), r#"{"ok":true}"#);
    }
    drop(streams.map(Stream::finish));
    assert!(head.process.wait().success());
    assert!(!head.process.log().contains("Cutting off"));
}

#[test]
fn a_drain_waits_for_a_client_that_acknowledges_the_end_of_its_reply() {
    let (mut head, [worker]) = (Setup::head().set("shutdown.grace", "0s")).with_holding_workers();
    let mut client = Raw::with_window(&head, 1 << 30);
    client.send([window(0, 1 << 30), request(1)].concat());
    let call = worker.engine.next_call();
    head.process.terminate();
    client.next(&[GOAWAY]);
    // More than the client's socket takes, and less than the head's.
    let body = "x".repeat(400_000);
    call.reply(200, &body);
    std::thread::sleep(Duration::from_secs(1));
    client.send(window(0, 1));
    assert!(client.text() == body);
    drop(client);
    assert!(head.process.wait().success());
}

#[test]
fn the_prompts_of_open_streams_keep_none_of_the_connections_window() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let (mut client, mut calls) = (Raw::open(&head), Vec::new());
    let body = format!(r#"{{"model":"m","prompt":"{}"}}"#, "a".repeat(16_000));
    let (mut window, block) = (65_535, raw::block("/v1/chat/completions", &[]));
    // Their whole bodies come with their headers, and are more than half of the window.
    for stream in (1..200).step_by(2) {
        let header = frame(HEADERS, END_HEADERS, stream, &block);
        client.send([header, frame(DATA, END_STREAM, stream, body.as_bytes())].concat());
        calls.push(worker.engine.next_call());
        window -= body.len() as i64;
    }
    wait_until("the window has come back", || {
        for update in
            (client.catch_up().iter()).filter(|it| it.kind == WINDOW_UPDATE && it.stream == 0)
        {
            window += i64::from(u32::from_be_bytes(update.payload[..].try_into().unwrap()));
        }
        window > 1 << 20
    });
}

#[test]
fn a_client_that_takes_no_refusal_and_ignores_goaway_holds_up_no_drain() {
    let setup = Setup::head()
        .set("shutdown.grace", "0s")
        .set("routing.header_timeout", "15s");
    let (mut head, [worker]) = setup.with_holding_workers();
    let mut client = Raw::with_window(&head, 0);
    let refused = frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        3,
        &raw::block("/../a", &[]),
    );
    client.send([request(1), refused].concat());
    let _running = worker.engine.next_call();
    client.next(&[HEADERS]);
    head.process.terminate();
    client.next(&[GOAWAY]);
    assert_eq!(client.next(&[RST_STREAM]).reason(), Reason::CANCEL);
    client.send(request(5));
    assert_eq!(client.next(&[RST_STREAM]).reason(), Reason::REFUSED_STREAM);
    client.send(reset(1));
    assert!(head.process.wait().success());
    assert!(!head.process.log().contains("Cutting off"));
}
