//! Each limit refuses quickly and clearly, and cuts nothing that is alive.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::support::{
    Connection, MIB, Request, Setup, Stream, assert_has, next_call, noise, stay_on_http1,
    wait_until,
};

const PATH: &str = "/v1/service/llm/run?model=m";

fn upload(len: usize) -> Request {
    Request::post(PATH, vec![b' '; len])
}

/// Sends ten bytes a second until the server is gone.
fn trickle_into(client: &Connection) {
    let mut socket = client.socket().try_clone().unwrap();
    std::thread::spawn(move || {
        while socket.write_all(b"a").is_ok() {
            sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn a_body_one_byte_over_the_limit_gets_413() {
    let (head, [worker]) = Setup::head()
        .set("routing.max_request_bytes", "4MiB")
        .with_workers();
    head.send(&upload(4 * MIB)).expect(200);
    // This client, like most, reads nothing until it has sent everything.
    let response = head.send(&upload(4 * MIB + 1));
    assert_has(&response.text(), "routing.max_request_bytes");
    response.refusal(413);

    stay_on_http1();
    let mut chunked =
        head.begin(&Request::new("POST", PATH).header("Transfer-Encoding", "chunked"));
    for len in [4 * MIB, 1] {
        chunked.write(format!("{len:x}\r\n{}\r\n", " ".repeat(len)));
    }
    chunked.response().refusal(413);
    assert_eq!(worker.engine.call_count(), 1);
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let (head, [_worker]) = Setup::head().with_workers();
    let announced =
        Request::new("POST", PATH).header("Content-Length", &(128 * MIB + 1).to_string());
    head.send(&announced).refusal(413);
    head.send(&announced.header("Expect", "100-continue"))
        .refusal(413);
}

#[test]
fn a_head_with_full_buffers_says_503_and_recovers() {
    let (head, [worker]) = super::memory::budgeted(4, 8).with_holding_workers();
    let hold = || (head.begin(&upload(3 * MIB)), worker.engine.next_call());
    // Later rounds would fail if answered, abandoned or refused bodies stayed counted.
    for _ in 0..3 {
        let ((mut answered, call), (abandoned, _call)) = (hold(), hold());
        head.send(&upload(3 * MIB)).refusal(503);
        call.ok();
        answered.response().expect(200);
        drop(abandoned);
        head.wait_for_in_flight(0);
    }
}

#[test]
fn oversized_headers_get_431() {
    let (head, [worker]) = Setup::head().with_workers();
    let with_note = |len| Request::chat("m").header("X-Note", &"c".repeat(len));
    head.send(&with_note(63 * 1024)).expect(200);
    assert_eq!(
        worker.engine.last_call().header("x-note").unwrap().len(),
        63 * 1024
    );
    head.send(&with_note(64 * 1024)).refusal(431);

    let strict = Setup::head()
        .set("routing.max_header_bytes", "2KiB")
        .start();
    strict.send(&with_note(2048)).refusal(431);
}

#[test]
fn headers_that_trickle_in_get_408() {
    stay_on_http1();
    let head = Setup::head().set("routing.header_timeout", "1s").start();
    let mut client = head.connect();
    client.write("GET /v1/health HTTP/1.1\r\nX-Slow: ");
    trickle_into(&client);
    client.response().refusal(408);
    client.expect_close();
}

#[test]
fn a_body_may_be_slow_but_may_not_stop_or_trickle() {
    stay_on_http1();
    const PIECE: [u8; 1024] = [b' '; 1024];
    let (head, [worker]) = Setup::head()
        .set("routing.body_timeout", "2s")
        .with_workers();
    let length = (30 * PIECE.len()).to_string();
    let request = Request::new("POST", PATH).header("Content-Length", &length);
    let [mut slow, mut stopped, mut trickling] = [(); 3].map(|()| head.begin(&request));
    stopped.write(PIECE);
    trickle_into(&trickling);
    for _ in 0..30 {
        sleep(Duration::from_millis(100));
        slow.write(PIECE);
    }
    slow.response().expect(200);
    for client in [&mut stopped, &mut trickling] {
        client.response().refusal(408);
        client.expect_close();
    }
    assert_eq!(worker.engine.call_count(), 1);
}

#[test]
fn idle_connections_are_closed_without_a_word() {
    let head = Setup::head()
        .set("routing.header_timeout", "3s")
        .set("routing.keep_alive_timeout", "2s")
        .start();
    let (mut unused, mut used) = (head.connect(), head.connect());
    used.send(&Request::get("/v1/health")).expect(200);
    used.expect_close();
    unused.expect_close();
}

#[test]
fn a_live_stream_and_a_long_silent_call_outlast_every_other_deadline() {
    let impatient = |setup: Setup| {
        ["header", "body", "keep_alive", "stream_idle"]
            .iter()
            .fold(setup, |setup, name| {
                setup.set(&format!("routing.{name}_timeout"), "2s")
            })
            .set("link.idle_timeout", "1s")
    };
    let head = impatient(Setup::head()).start();
    let worker = head.add_worker_with("m", impatient);
    worker.engine.hold_calls();
    let begin = || (head.begin(&Request::chat("m")), worker.engine.next_call());
    let ((mut plain, plain_call), (prefilling, prefill_call)) = (begin(), begin());
    prefill_call.begin_stream();
    let mut live = Stream::open(head.connect(), &worker.engine);
    for _ in 0..50 {
        sleep(Duration::from_millis(100));
        live.pass_event();
    }
    live.finish();
    plain_call.ok();
    plain.response().expect(200);
    prefill_call.event("late");
    prefill_call.end_stream();
    assert_eq!(
        { prefilling }.response().expect(200).text(),
        "data: late\n\n"
    );
}

#[test]
fn a_stream_that_stalls_ends_as_an_error() {
    let setup = Setup::head().set("routing.stream_idle_timeout", "1s");
    let (head, [worker]) = setup.with_holding_workers();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    stream.client.broken_response();
    stream.call.expect_close();
    head.wait_for_in_flight(0);
}

#[test]
fn a_client_that_takes_nothing_loses_its_stream() {
    let setup = Setup::head().set("routing.stream_idle_timeout", "1s");
    let (head, [worker]) = setup.with_holding_workers();
    let stream = Stream::open(head.connect(), &worker.engine);
    let block = noise(MIB);
    wait_until("the call is cancelled", || !stream.call.chunk(&block));
    assert_eq!(head.metric("otela_routing_in_flight", &[]), 0.0);
}

#[test]
fn no_first_byte_in_time_is_retried_and_then_504() {
    let setup = Setup::head().set("routing.first_byte_timeout", "2s");
    let (head, workers) = setup.with_holding_workers::<2>();
    let mut client = head.begin(&Request::chat("m"));
    let (first, mut silent) = next_call(&workers);
    let (second, mut headers_only) = next_call(&workers);
    assert_ne!(first, second);
    headers_only.begin_stream();
    client.response().refusal(504);
    silent.expect_close();
    headers_only.expect_close();
}

#[test]
fn a_link_that_closed_when_idle_opens_again() {
    let (head, [_worker]) = Setup::head()
        .set("link.idle_timeout", "100ms")
        .with_workers();
    let mut client = head.connect();
    // The pauses fall on both sides of the moment at which the link closes.
    for pause in (0..=200).step_by(20).chain([1500, 0]) {
        client.send(&Request::chat("m")).expect(200);
        sleep(Duration::from_millis(pause));
    }
}
