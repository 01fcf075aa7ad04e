//! The known abuses of HTTP/2, each against a head whose memory is capped.

use std::io::Write;
use std::time::{Duration, Instant};

use h2::Reason;

use super::raw::*;
use crate::support::{
    Engine, Http2, MIB, Node, PATIENCE, Request, Setup, Stream, noise, wait_until,
};

const MAX_STREAMS: u32 = 128;

/// Runs `abuse` against a head with one thread, whose engine holds its calls. It must end in time,
/// cost the head less than `most_mib`, and leave a bystander's stream whole.
#[track_caller]
fn withstand(setup: Setup, most_mib: usize, abuse: impl FnOnce(&Node, &Engine)) {
    let (head, [worker]) = setup.set("dataplane.threads", 1).with_holding_workers();
    let bystander = Http2::open(head.addr).begin(&Request::chat("m"));
    let call = worker.engine.next_call();
    head.process.limit_growth(512 * MIB);
    let (before, began) = (head.process.memory("VmRSS"), Instant::now());
    abuse(&head, &worker.engine);
    assert!(began.elapsed() < PATIENCE, "it took {:?}", began.elapsed());
    let grown = head.process.memory("VmHWM") - before;
    assert!(grown < most_mib * MIB, "the head grew by {grown} bytes");
    Stream::begin(bystander, call).finish();
    head.wait_for_in_flight(0);
}

/// Sends what the server will take of `bytes`.
fn flood(client: &Raw, bytes: &[u8]) {
    let mut socket = client.socket();
    socket
        .set_write_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    let _ = socket.write_all(bytes);
}

#[test]
fn streams_beyond_the_limit_are_refused_and_a_flood_of_them_ends_the_connection() {
    withstand(Setup::head(), 24, |head, engine| {
        let mut client = Raw::open(head);
        let mut requests = stream_ids(50_000).map(request);
        client.send(Vec::from_iter(requests.by_ref().take(MAX_STREAMS as usize + 1)).concat());
        let refused = client.next(&[RST_STREAM]);
        assert_eq!(
            (refused.stream, refused.reason()),
            (2 * MAX_STREAMS + 1, Reason::REFUSED_STREAM)
        );
        let calls = Vec::from_iter((0..MAX_STREAMS).map(|_| engine.next_call()));
        flood(&client, &Vec::from_iter(requests).concat());
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
        calls.into_iter().for_each(|mut call| call.expect_close());
        assert_eq!(engine.call_count(), 1 + MAX_STREAMS as usize);
    });
}

#[test]
fn a_flood_of_requests_with_their_resets_ends_the_connection() {
    withstand(Setup::head(), 16, |head, engine| {
        let mut client = Raw::open(head);
        let pairs = stream_ids(50_000).map(|id| [request(id), reset(id)].concat());
        flood(&client, &Vec::from_iter(pairs).concat());
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
        // A read may end between a request and its reset.
        assert!(engine.call_count() <= 4, "{}", engine.call_count());
    });
}

/// Ends one stream after another with `end`, each once its engine has it.
fn resets_after_acceptance_have_a_budget(end: fn(u32) -> Vec<u8>) {
    withstand(Setup::head(), 16, |head, engine| {
        let (mut client, mut ids) = (Raw::open(head), stream_ids(1000));
        client.send(request(ids.next().unwrap()));
        let innocent = engine.next_call();
        let mut abandon = |client: &Raw, count| {
            for id in ids.by_ref().take(count) {
                client.send(request(id));
                let mut call = engine.next_call();
                client.send(end(id));
                call.expect_close();
            }
        };
        abandon(&client, 127);
        assert!(client.catch_up().iter().all(|frame| frame.kind != GOAWAY));
        abandon(&client, 1);
        assert_eq!(client.next(&[GOAWAY]).reason(), Reason::NO_ERROR);
        // What is open goes on, since a proxy may only have passed its clients' resets on.
        innocent.ok();
        assert_eq!(client.text(), r#"{"ok":true}"#);

        abandon(&client, 256);
        client.send(request(ids.next().unwrap()));
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
    });
}

#[test]
fn a_client_that_keeps_resetting_accepted_streams_is_sent_away() {
    resets_after_acceptance_have_a_budget(reset);
}

#[test]
fn so_is_one_that_provokes_the_head_into_resetting_them() {
    resets_after_acceptance_have_a_budget(|id| window(id, i32::MAX as u32));
}

#[test]
fn a_flood_of_malformed_requests_ends_the_connection() {
    withstand(Setup::head(), 16, |head, engine| {
        let mut client = Raw::open(head);
        let requests = stream_ids(20_000).map(|id| upload(id, &[("connection", "close")]));
        flood(&client, &Vec::from_iter(requests).concat());
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
        assert_eq!(engine.call_count(), 1);
    });
}

#[test]
fn a_header_that_never_ends_ends_the_connection() {
    withstand(
        Setup::head().set("routing.header_timeout", "2s"),
        8,
        |head, engine| {
            let start = |id| frame(HEADERS, 0, id, &block(RUN, &[]));
            let field = [vec![0], string("x-a"), string(&"a".repeat(16_000))].concat();
            for (piece, count) in [(&[][..], 500_000), (&field, 2000)] {
                let mut client = Raw::open(head);
                flood(
                    &client,
                    &[start(1), frame(CONTINUATION, 0, 1, piece).repeat(count)].concat(),
                );
                assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
            }
            // An open stream is no excuse.
            let promise = frame(
                PUSH_PROMISE,
                0,
                1,
                &[&[0, 0, 0, 2][..], &block(RUN, &[])].concat(),
            );
            for unfinished in [start(3), request(3)[..20].to_vec(), promise] {
                let mut client = Raw::open(head);
                client.send([request(1), unfinished].concat());
                let mut call = engine.next_call();
                assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
                call.expect_close();
            }
            assert_eq!(
                head.metric(
                    "otela_routing_refusals_total",
                    &[("cause", "request_timeout")]
                ),
                3.0
            );
        },
    );
}

#[test]
fn headers_that_expand_are_refused_and_cost_nothing_while_the_window_is_shut() {
    /// The entry that was last added to HPACK's table.
    const NEWEST: u8 = 0x80 | 62;
    withstand(Setup::head(), 16, |head, engine| {
        let large = "a".repeat(4000);
        for (value, copies) in [(&*large, 18), (&*large, 60), ("", 300), ("", 2000)] {
            let mut client = Raw::with_window(head, 0);
            let added = [vec![0x40], string("cookie"), string(value)].concat();
            for id in stream_ids(MAX_STREAMS) {
                let added = if id == 1 { &added[..] } else { &[] };
                let block = [&block(RUN, &[]), added, &vec![NEWEST; copies]].concat();
                client.send(frame(HEADERS, END_HEADERS | END_STREAM, id, &block));
            }
            (0..MAX_STREAMS).for_each(|_| drop(client.next(&[HEADERS])));
        }
        let mut client = Raw::with_window(head, 0);
        let added = [vec![0x40], string("x-a"), string(&large)].concat();
        let bomb = [block(RUN, &[]), added, vec![NEWEST; 12_000]].concat();
        client.send(frame(HEADERS, END_HEADERS | END_STREAM, 1, &bomb));
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
        assert_eq!(engine.call_count(), 1);
    });
}

#[test]
fn tiny_data_frames_cost_no_more_than_their_bytes_and_empty_ones_end_the_connection() {
    withstand(Setup::head(), 8, |head, engine| {
        let mut client = Raw::open(head);
        client.send(upload(1, &[]));
        let flood_of = |count| frame(DATA, 0, 1, b"x").repeat(count);
        for _ in 0..100 {
            client.send(flood_of(1000));
            client.catch_up();
        }
        client.send(frame(DATA, END_STREAM, 1, b""));
        let call = engine.next_call();
        assert_eq!(call.body.len(), 100_000);
        call.ok();
        client.text();

        flood(
            &client,
            &[upload(3, &[]), frame(DATA, 0, 3, b"").repeat(500_000)].concat(),
        );
        assert_eq!(client.farewell(), Reason::ENHANCE_YOUR_CALM);
    });
}

#[test]
fn a_body_that_waits_for_its_tokens_check_holds_no_more_than_its_window() {
    const UNKNOWN_KIND: u8 = 0xfa;
    let service = Engine::holding("unused");
    let url = format!("http://127.0.0.1:{}/auth/", service.port);
    let head = Setup::head().set("security.auth_url", url).start();
    head.process.limit_growth(512 * MIB);
    let mut client = Raw::open(&head);
    client.send(upload(1, &[("authorization", "Bearer token")]));
    let (_check, before) = (service.next_call(), head.process.memory("VmRSS"));
    // Each small frame arrives in a read buffer of its own.
    let padded = [
        frame(DATA, 0, 1, &[b' '; 256]),
        frame(UNKNOWN_KIND, 0, 0, &[0; 16_000]),
    ]
    .concat();
    client.send(padded.repeat(4000));
    client.catch_up();
    let grown = head.process.memory("VmHWM") - before;
    assert!(grown < 8 * MIB, "the head grew by {grown} bytes");
}

#[test]
fn streams_that_are_read_a_byte_at_a_time_hold_little_and_are_ended() {
    withstand(
        Setup::head().set("routing.stream_idle_timeout", "3s"),
        48,
        |head, engine| {
            let block = noise(MIB);
            engine.script(move |call| {
                call.begin_stream();
                (0..64).all(|_| call.chunk(&block));
            });
            let mut client = Raw::with_window(head, 0);
            client.send(Vec::from_iter(stream_ids(8).flat_map(request)));
            let mut ended = 0;
            wait_until("every stream is reset", || {
                client.send(Vec::from_iter(stream_ids(8).flat_map(|id| window(id, 1))));
                ended += (client.catch_up().iter())
                    .filter(|it| it.kind == RST_STREAM)
                    .count();
                ended == 8
            });
            head.wait_for_counted(499, 8);
        },
    );
}

#[test]
fn answers_that_are_never_read_do_not_pile_up() {
    withstand(Setup::head(), 8, |head, _| {
        for asking in [frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[])] {
            let client = Raw::open(head);
            socket2::SockRef::from(client.socket())
                .set_recv_buffer_size(4096)
                .unwrap();
            flood(&client, &asking.repeat(24 * MIB / asking.len()));
            head.get("/v1/health").expect(200);
        }
    });
}

#[test]
fn nothing_is_smuggled_into_http_1() {
    withstand(Setup::head(), 8, |head, engine| {
        let second = "\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: h\r\n\r\n";
        let with = |path: &str, fields: &[(&str, &str)], body: &str| {
            let header = frame(HEADERS, END_HEADERS, 1, &block(path, fields));
            [header, frame(DATA, END_STREAM, 1, body.as_bytes())].concat()
        };
        for (index, attempt) in [
            with(RUN, &[("content-length", "0")], second),
            with(RUN, &[("content-length", "2")], second),
            with(RUN, &[("content-length", "999")], second),
            with(
                RUN,
                &[("content-length", "1"), ("content-length", "2")],
                "ab",
            ),
            with(RUN, &[("transfer-encoding", "chunked")], "0\r\n\r\n"),
            with(RUN, &[("upgrade", "websocket")], ""),
            with(RUN, &[("x-a", second)], ""),
            with(RUN, &[("x-a", "b\nx-otela-client-wallet: c")], ""),
            with(RUN, &[("x-a: b\r\nx-c", "d")], ""),
            with(RUN, &[("host", "another")], ""),
            with(&format!("{RUN} HTTP/1.1{second}"), &[], ""),
            with(&format!("http://another{RUN}"), &[], ""),
        ]
        .into_iter()
        .enumerate()
        {
            let mut client = Raw::open(head);
            client.send(attempt);
            let answer = client.next(&[DATA, RST_STREAM, GOAWAY]);
            match answer.kind {
                DATA => assert!(
                    answer.payload.starts_with(br#"{"error":"malformed"#),
                    "{index}"
                ),
                _ => assert_eq!(answer.reason(), Reason::PROTOCOL_ERROR, "{index}"),
            }
        }
        assert_eq!(engine.call_count(), 1);
    });
}
