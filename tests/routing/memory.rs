//! The memory for request bodies: it is what the setting says, and no client can take it all.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{MIB, Node, Request, Setup, has_input, wait_for, wait_until};

fn upload(model: &str, len: usize) -> Request {
    Request::post(
        &format!("/v1/service/llm/run?model={model}"),
        vec![b' '; len],
    )
}

/// A head with these limits on a body and on all, whose requests can queue for as long as a test takes.
pub(super) fn budgeted(each_mib: usize, all_mib: usize) -> Setup {
    Setup::head()
        .set("routing.max_request_bytes", each_mib * MIB)
        .set("routing.max_buffered_bytes", all_mib * MIB)
        .set("routing.queue_timeout", "10m")
}

fn queue_length(head: &Node) -> usize {
    head.metric("otela_group_queued", &[]) as usize
}

/// Sends `request` on `count` connections at the same pace, and leaves each when it is refused.
fn send_together(head: &Node, request: &[u8], count: usize) -> Vec<TcpStream> {
    let mut sockets: Vec<_> = (0..count)
        .map(|_| TcpStream::connect(head.addr).unwrap())
        .collect();
    for slice in request.chunks(100_000) {
        sockets.retain_mut(|socket| !has_input(socket) && socket.write_all(slice).is_ok());
    }
    sockets
}

#[test]
fn uploads_take_little_more_memory_than_their_budget() {
    const BUDGET: usize = 256 * MIB;
    let head = budgeted(16, BUDGET / MIB)
        .set("dataplane.threads", 4)
        .start();
    let worker = head.add_limited_worker(1);
    let _running = (head.begin(&Request::chat("m")), worker.engine.next_call());
    let before = head.process.memory("VmRSS");

    let chunked =
        Request::new("POST", "/v1/service/llm/run?model=m").header("Transfer-Encoding", "chunked");
    let chunked = [
        &chunked.bytes()[..],
        b"895440\r\n",
        &vec![b' '; 9_000_000],
        b"\r\n0\r\n\r\n",
    ]
    .concat();
    let rounds = [
        (upload("m", 9_000_000).bytes(), 150),
        (chunked, 150),
        (upload("m", 600_000).bytes(), 500),
        (upload("m", 9_000_000).bytes(), 150),
    ];
    for (round, (request, count)) in rounds.into_iter().enumerate() {
        let sockets = send_together(&head, &request, count);
        wait_until("every upload is queued or refused", || {
            let waiting = sockets.iter().filter(|socket| !has_input(socket)).count();
            queue_length(&head) == waiting
        });
        let times = (head.process.memory("VmHWM") - before) as f64 / BUDGET as f64;
        assert!(
            (0.7..=1.3).contains(&times),
            "{times} times the budget in round {round}"
        );
        drop(sockets);
        wait_until("all have left", || queue_length(&head) == 0);
    }
}

#[test]
fn the_client_that_holds_most_gives_way_also_while_it_is_queued() {
    let head = budgeted(4, 32).set("dataplane.threads", 3).start();
    let busy = head.add_limited_worker(1);
    let _idle = head.add_worker("idle");
    let _running = (head.begin(&Request::chat("m")), busy.engine.next_call());
    let prompt = upload("m", 2_000_000);
    let mut queued = Vec::new();
    for _ in 0..10 {
        // Fourteen of these fit.
        while queued.len() < 14 {
            queued.push(head.begin(&prompt));
            wait_until("it is queued", || queue_length(&head) == queued.len());
        }
        head.send(&prompt).refusal(503);

        // Nor does one model's queue hold up another.
        let mut other = head.connect_as(2);
        other.send(&upload("idle", 2_000_000)).expect(200);
        wait_until("one is told", || queued.iter().any(|it| it.is_answered()));
        let evicted: Vec<_> = queued.extract_if(.., |it| it.is_answered()).collect();
        assert!(
            (1..=2).contains(&evicted.len()),
            "{} gave way",
            evicted.len()
        );
        for mut client in evicted {
            assert_eq!(client.head().header("retry-after"), Some("1"));
            client.response().refusal(503);
        }
    }
}

#[test]
fn a_job_that_gives_way_after_its_engine_has_it_is_not_to_be_sent_again() {
    let head = budgeted(4, 16).start();
    let (busy, _idle) = (head.add_worker("m"), head.add_worker("idle"));
    busy.engine.hold_calls();
    let body = format!(r#"{{"model":"m","prompt":"{}"}}"#, "x".repeat(2_000_000));
    let job = Request::post("/v1/videos", body);
    let mut jobs = [(); 7].map(|()| (head.begin(&job), busy.engine.next_call()));

    let mut other = head.connect_as(2);
    other.send(&upload("idle", 2_000_000)).expect(200);
    let evicted = wait_for("one is told", || {
        jobs.iter().position(|(client, _)| client.is_answered())
    });
    let response = jobs[evicted].0.response().expect(503);
    assert_eq!(response.header("x-should-retry"), Some("false"));
}
