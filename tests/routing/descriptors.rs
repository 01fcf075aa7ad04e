//! Sockets are given back however a request ends, and running out of them is survived.

use crate::support::{Call, Engine, Node, Request, Setup, Stream, checks, uses_http2, wait_until};

/// Room for a link, a health check and a pooled connection that come and go.
const SPARE: usize = 8;

fn end_requests_in_every_way(head: &Node, engine: &Engine) {
    checks::leaving_cancels_the_call(head, engine);
    Stream::open(head.connect(), engine).finish();
    let mut broken = Stream::open(head.connect(), engine);
    broken.call.reset();
    broken.client.broken_response();

    engine.script(Call::reset);
    // The next round shows that the only worker is used again straight after a failure.
    head.chat("m").refusal(502);
    head.chat("unknown").refusal(503);
    head.get("/v1/dnt/table").expect(200);
    head.begin(&Request::get("/v1/dnt/watch")).head();
    drop(head.connect());
    head.connect().write("POST /v1/comple");
    head.begin(&Request::new("POST", "/v1/completions").header("Content-Length", "9"));
    let malformed = match uses_http2() {
        true => Request::post("/", "").header("Content-Type", "another"),
        false => Request::get("/").header("Content-Length", "x"),
    };
    head.send(&malformed).refusal(400);
}

#[test]
fn no_way_of_ending_a_request_leaks_a_socket() {
    let (head, [worker]) = Setup::head().set("dataplane.threads", 1).with_workers();
    let before = [&head, &worker.node].map(|node| (node, node.process.open_files()));
    for _ in 0..3 * SPARE {
        end_requests_in_every_way(&head, &worker.engine);
    }
    for (node, before) in before {
        wait_until("the sockets are closed", || {
            node.process.open_files() <= before + SPARE
        });
    }
}

#[test]
fn a_head_that_runs_out_of_descriptors_keeps_its_streams_and_recovers() {
    let (mut head, [worker]) = Setup::head().with_holding_workers();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    worker.engine.script(Call::ok);
    head.process
        .limit_open_files(head.process.open_files() + 2 * SPARE);
    let crowd: Vec<_> = (0..8 * SPARE).map(|_| head.connect()).collect();
    head.process.wait_for_log("Cannot accept connections");
    stream.pass_event();

    drop(crowd);
    wait_until("it serves again", || {
        match head.connect().try_send(&Request::chat("m")) {
            Ok(response) => response.status == 200,
            // In HTTP/2, a connection that is turned away unread gets no status.
            Err(_) if uses_http2() => false,
            Err(error) => panic!("{error}"),
        }
    });
    stream.finish();
}

#[test]
fn a_worker_that_runs_out_of_descriptors_says_busy_and_stays_in_service() {
    let (head, [worker]) = Setup::head()
        .set("dataplane.threads", 1)
        .set("routing.queue_limit", 0)
        .with_holding_workers();
    let first = Stream::open(head.connect(), &worker.engine);
    let process = &worker.node.process;
    process.limit_open_files(process.open_files() + SPARE);
    worker.engine.hold_streams();
    let mut clients: Vec<_> = (0..4 * SPARE)
        .map(|_| head.begin(&Request::chat("m")))
        .collect();
    let mut refused = 0;
    for client in &mut clients {
        if client.head().status != 200 {
            let refusal = client.response().refusal(503);
            assert_eq!(refusal, "all workers are busy for service llm");
            refused += 1;
        }
    }
    assert!(refused > 0, "the limit was never reached");
    first.finish();
    assert!(head.lists(&worker));
    drop(clients);
    wait_until("it serves again", || {
        head.begin(&Request::chat("m")).head().status == 200
    });
}
