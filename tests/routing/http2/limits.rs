//! A stream has the limits of a connection.

use std::thread::sleep;
use std::time::Duration;

use h2::Reason;

use super::raw::*;
use crate::routing::memory::budgeted;
use crate::support::{Http2, MIB, Node, Request, Setup, Stream, Worker, stay_on_http1, wait_until};

/// A head with this cap and a worker that holds its calls, once the set-up takes no place any more.
fn capped(connections: u32) -> (Node, Worker) {
    let setup = Setup::head().set("security.max_connections", connections);
    let (head, [worker]) = setup.set("dataplane.threads", 1).with_holding_workers();
    let port = format!(":{:04X}", head.addr.port());
    wait_until("the head has closed the set-up's connections", || {
        let sockets = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
        // A socket that no process has open has no inode, and 0A is the listener's state.
        let rows = sockets
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()));
        rows.filter(|row| row[1].ends_with(&port))
            .all(|row| row[3] == "0A" || row[9] == "0")
    });
    (head, worker)
}

#[test]
fn streams_count_against_the_cap_on_connections() {
    stay_on_http1();
    let (head, worker) = capped(6);
    let (connection, table) = (Http2::open(head.addr), Request::get("/v1/dnt/table"));
    // The second round would fail if streams kept their places.
    for _ in 0..2 {
        let streams = [(); 6].map(|()| Stream::open(connection.client(), &worker.engine));
        for refused in [connection.send(&table), head.send(&table)] {
            assert_eq!(refused.header("retry-after"), Some("1"));
            assert_eq!(refused.refusal(503), "the node has too many connections");
        }
        connection.send(&Request::get("/v1/health")).expect(200);
        let beyond = Http2::open(head.addr);
        beyond.send(&table).refusal(503);
        wait_until("it has had its turn", || beyond.is_closed());
        drop(streams.map(Stream::finish));
        connection.send(&table).expect(200);
    }
}

#[test]
fn a_stream_beyond_the_cap_cannot_stay_by_not_reading() {
    let (head, worker) = capped(4);
    let mut client = Raw::with_window(&head, 0);
    client.send(Vec::from_iter(stream_ids(5).flat_map(request)));
    assert_eq!(client.next(&[RST_STREAM]).stream, 9);
    wait_until("the others are served", || worker.engine.call_count() == 4);
}

#[test]
fn without_descriptors_a_new_connection_is_told_why_in_its_own_protocol() {
    let mut head = Setup::head().set("dataplane.threads", 1).start();
    head.process.limit_open_files(head.process.open_files() + 8);
    // So that every preface is there when its connection is looked at.
    head.process.signal(libc::SIGSTOP);
    let mut crowd = [(); 32].map(|()| Raw::silent(&head));
    crowd.iter().for_each(|client| client.send(PREFACE));
    head.process.signal(libc::SIGCONT);
    let last = &mut crowd[31];
    assert_eq!(last.read().unwrap().kind, SETTINGS);
    let farewell = last.next(&[GOAWAY]);
    assert_eq!(
        (&farewell.payload[..4], farewell.reason()),
        (&[0; 4][..], Reason::REFUSED_STREAM)
    );
    assert!(farewell.payload.ends_with(b"limit of open files"));
}

#[test]
fn a_body_without_a_length_is_refused_at_the_limit() {
    let (head, [worker]) = (Setup::head().set("routing.max_request_bytes", "32KiB")).with_workers();
    let mut client = Raw::open(&head);
    for (stream, last, answer) in [(1, "", "ok"), (3, " ", "routing.max_request_bytes")] {
        client.send(upload(stream, &[]));
        client.send(frame(DATA, 0, stream, &[b' '; 16 << 10]).repeat(2));
        client.send(frame(DATA, END_STREAM, stream, last.as_bytes()));
        assert!(client.text().contains(answer));
    }
    assert_eq!(worker.engine.call_count(), 1);
}

#[test]
fn a_body_may_be_slow_but_may_not_stop_or_trickle() {
    let (head, [worker]) = (Setup::head().set("routing.body_timeout", "2s")).with_workers();
    let [mut slow, mut stopped, mut trickling] = [(); 3].map(|()| Raw::open(&head));
    for client in [&slow, &stopped, &trickling] {
        client.send([upload(1, &[]), frame(DATA, 0, 1, b" ")].concat());
    }
    for _ in 0..30 {
        sleep(Duration::from_millis(100));
        slow.send(frame(DATA, 0, 1, &[b' '; 1024]));
        trickling.send(frame(DATA, 0, 1, b" "));
    }
    for client in [&slow, &trickling] {
        client.send(frame(DATA, END_STREAM, 1, b""));
    }
    assert_eq!(slow.text(), r#"{"ok":true}"#);
    for client in [&mut stopped, &mut trickling] {
        assert!(client.text().contains("routing.body_timeout"));
    }
    // A client that has its answer and still sends is told to stop.
    assert_eq!(stopped.next(&[RST_STREAM]).reason(), Reason::NO_ERROR);
    assert_eq!(worker.engine.call_count(), 1);
}

#[test]
fn pings_keep_no_idle_connection_open() {
    let head = Setup::head()
        .set("routing.keep_alive_timeout", "1s")
        .start();
    let mut client = Raw::open(&head);
    wait_until("it is told to go away", || {
        (client.catch_up().iter()).any(|frame| frame.kind == GOAWAY)
    });
    assert_eq!(client.farewell(), Reason::NO_ERROR);
}

#[test]
fn uploads_on_streams_take_little_more_memory_than_their_budget() {
    const BUDGET: usize = 64 * MIB;
    let head = budgeted(4, BUDGET / MIB).start();
    let worker = head.add_limited_worker(1);
    let _running = (head.begin(&Request::chat("m")), worker.engine.next_call());
    let before = head.process.memory("VmRSS");

    let (connection, upload) = (
        Http2::open(head.addr),
        Request::post(RUN, vec![b' '; 2 * MIB]),
    );
    let clients = [(); 100].map(|()| connection.begin(&upload));
    wait_until("every upload is queued or refused", || {
        let waiting = clients.iter().filter(|it| !it.is_answered()).count();
        head.metric("otela_group_queued", &[]) as usize == waiting
    });
    let times = (head.process.memory("VmHWM") - before) as f64 / BUDGET as f64;
    // On a busy machine uploads are slow, and those give way once half of it is in use.
    assert!((0.45..=1.4).contains(&times), "{times} times the budget");
    for mut client in clients.into_iter().filter(|it| it.is_answered()) {
        client.response().refusal(503);
    }
}
