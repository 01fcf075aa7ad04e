//! Replies are passed on as they come, unchanged, and a broken one never looks whole.

use std::time::{Duration, Instant};

use crate::support::{
    Call, Connection, Request, Setup, Stream, checks, nginx_before, noise, stay_on_http1,
};

#[test]
fn each_event_arrives_before_the_next_is_sent_and_nothing_is_added() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let request = Request::streamed("m");
    let mut stream = Stream::begin(head.begin(&request), worker.engine.next_call());
    let response = stream.client.head();
    assert_eq!(response.header("content-type"), Some("text/event-stream"));
    assert_eq!(response.header("x-accel-buffering"), Some("no"));
    for _ in 0..20 {
        stream.pass_event();
    }
    stream
        .finish()
        .send(&Request::get("/v1/health"))
        .expect(200);
}

#[test]
fn part_of_a_chunk_or_of_a_plain_body_is_not_held_back() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    for (framing, end) in [
        ("Content-Length: 10\r\n\r\n", ""),
        ("Transfer-Encoding: chunked\r\n\r\na\r\n", "\r\n0\r\n\r\n"),
    ] {
        let mut client = head.begin(&Request::chat("m"));
        let call = worker.engine.next_call();
        call.write(format!("HTTP/1.1 200 OK\r\n{framing}first"));
        client.wait_for_text("first");
        call.reply_raw(format!(" rest{end}"));
        assert_eq!(client.response().text(), "first rest");
    }
}

#[test]
fn small_writes_never_wait_for_an_acknowledgement() {
    // Nagle's algorithm on any hop adds at least this delayed acknowledgement to every stream,
    // once the connections are warm. A busy machine slows only some of them.
    const DELAYED_ACK: Duration = Duration::from_millis(40);
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = head.connect();
    let mut times = Vec::new();
    for _ in 0..130 {
        let started = Instant::now();
        client = Stream::open(client, &worker.engine).finish();
        times.push(started.elapsed());
    }
    let quick = times[30..].iter().filter(|&&time| time < DELAYED_ACK);
    assert!(quick.count() >= 20, "{times:?}");
}

#[test]
fn a_request_abandoned_before_its_link_opens_never_reaches_the_engine() {
    let (head, [mut worker]) = Setup::head().with_workers();
    worker.node.process.signal(libc::SIGSTOP);
    let client = head.begin(&Request::post("/v1/service/llm/abandoned?model=m", ""));
    head.wait_for_in_flight(1);
    drop(client);
    head.wait_for_in_flight(0);
    worker.node.process.signal(libc::SIGCONT);
    head.wait_for_worker(&worker);
    head.chat("m").expect(200);
    assert_eq!(worker.engine.call_count(), 1);
}

#[test]
fn a_head_that_dies_cancels_the_engines_work() {
    let (mut head, [worker]) = Setup::head().with_holding_workers();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    head.process.kill();
    stream.call.expect_close();
}

#[test]
fn a_stream_that_the_engine_breaks_off_is_an_error_with_no_invented_end() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let failures: [fn(Call); 3] = [Call::reset, drop, |call| call.reply_raw("not a size\r\n")];
    for fail in failures {
        let mut client = head.begin(&Request::chat("m"));
        let call = worker.engine.next_call();
        call.begin_stream();
        for data in ["1", "2", "3"] {
            call.event(data);
        }
        client.wait_for_text("3");
        fail(call);
        assert_eq!(
            client.broken_response().text(),
            "data: 1\n\ndata: 2\n\ndata: 3\n\n"
        );
    }
    head.wait_for_counted(502, 3);
    assert_eq!(head.metric("otela_routing_requests_total", &[]), 3.0);
    assert_eq!(worker.engine.call_count(), 3);
}

#[test]
fn a_plain_reply_that_is_cut_short_is_an_error() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    for (framing, fail) in [
        ("Content-Length: 99\r\n", drop as fn(Call)),
        ("", Call::reset),
    ] {
        let mut client = head.begin(&Request::chat("m"));
        let call = worker.engine.next_call();
        call.write(format!("HTTP/1.1 200 OK\r\n{framing}\r\npart"));
        client.wait_for_text("part");
        fail(call);
        assert_eq!(client.broken_response().text(), "part");
    }
}

#[test]
fn an_early_answer_to_a_large_upload_reaches_the_client() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.refuse_bodies_over(1000);
    let request = Request::post("/v1/service/llm/run?model=m", noise(30_000_000));
    assert_eq!(head.send(&request).expect(413).text(), "too large");
    head.chat("m").expect(200);
}

#[test]
fn a_slow_client_holds_back_only_its_own_stream() {
    let setup = Setup::head().set("dataplane.threads", 1);
    let (head, [worker]) = setup.with_holding_workers();
    checks::a_slow_stream_holds_back_no_other(|| head.connect(), &worker.engine, 96);
}

#[test]
fn interleaved_replies_reach_their_own_clients() {
    let (head, [worker]) = Setup::head().set("dataplane.threads", 1).with_workers();
    worker.engine.script(|call| {
        call.begin_stream();
        for piece in call.body.chunks(call.body.len() / 7 + 1) {
            call.chunk(piece);
        }
        call.end_stream();
    });
    std::thread::scope(|scope| {
        for seed in 0..16 {
            let mut client = head.connect();
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..30 {
                    let mut body = vec![0; random.usize(..1 << 19) >> random.u32(..20)];
                    random.fill(&mut body);
                    let request = Request::post("/v1/service/llm/echo", body.clone())
                        .header("X-Otela-Identity-Group", "model=m");
                    assert!(
                        client.send(&request).expect(200).body == body,
                        "seed {seed}"
                    );
                }
            });
        }
    });
}

#[test]
fn one_worker_carries_thousands_of_streams_at_once() {
    let (head, [worker]) = Setup::head().set("dataplane.threads", 1).with_workers();
    checks::thousands_of_streams_run_at_once(&head, &worker.engine);
}

#[test]
#[ignore = "needs nginx"]
fn events_pass_one_by_one_through_nginx_with_its_default_buffering() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    for version in ["1.0", "1.1"] {
        let (_nginx, addr) = nginx_before(&head, &format!("proxy_http_version {version}"));
        Stream::open(Connection::open(addr), &worker.engine).finish();
    }
}
