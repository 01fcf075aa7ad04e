//! What a dispatcher or a client can do to a worker, and what a node writes down about a request.

use serde_json::json;

use crate::support::rogue::{CREDIT, DATA, Link, OPEN, PING, PONG, REFUSAL, REPLY, RESET};
use crate::support::rogue::{frame, header, open};
use crate::support::{Authority, Call, Engine, Request, Setup, Stream};

const CLIMBS: [&str; 10] = [
    "/../secret",
    "/a/%2e%2E/secret",
    "/..%2fsecret",
    "/a%2F..%2Fsecret",
    "/.%2e%5csecret",
    "/..\\secret",
    "/..;a/secret",
    "/..#",
    "/..?a",
    "%2f..%2fsecret",
];

/// The status that answers a request on a new stream.
fn status(link: &mut Link, stream: u32, head: &str, body: &str) -> u16 {
    let head = format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len());
    link.send([open(stream, &head), frame(DATA, stream, body)].concat());
    let reply = link.next(&[REPLY]);
    assert_eq!(reply.stream, stream);
    String::from_utf8_lossy(&reply.payload[9..12])
        .parse()
        .unwrap()
}

#[test]
fn a_request_cannot_leave_its_services_prefix() {
    let (head, worker) = Setup::head().with_open_worker();
    let prefixes = [&worker.prefixes()[..], &["/v1/chat".to_owned()]].concat();
    let mut link = Link::dial(worker.addr);
    for (stream, climb) in (1..).zip(CLIMBS) {
        for prefix in &prefixes {
            let request = Request::chat_at(&format!("{prefix}{climb}"), "m");
            head.send(&request).expect(400);
        }
        let line = format!("GET /v1/_service/llm{climb} HTTP/1.1");
        assert_eq!(status(&mut link, stream, &line, ""), 400, "{climb}");
    }
    assert_eq!(worker.engine.call_count(), 0);
    let line = "GET /v1/_service/llm/a..b/org%2Fmodel?up=../ HTTP/1.1";
    assert_eq!(status(&mut link, 99, line, ""), 200);
    let seen = worker.engine.last_call();
    assert_eq!(seen.second_word(), "/a..b/org%2Fmodel?up=../");
}

#[test]
fn no_request_names_the_port_that_a_worker_calls() {
    let (head, worker) = Setup::head().with_open_worker();
    let private = Engine::new("private");
    let at = format!("127.0.0.1:{}", private.port);
    let mut link = Link::dial(worker.addr);
    let line = format!("GET http://{at}/v1/_service/llm//{at}/ HTTP/1.1\r\nHost: {at}");
    assert_eq!(status(&mut link, 1, &line, ""), 200);
    assert_ne!(worker.engine.last_call().header("host"), Some(&*at));
    let line = format!("CONNECT {at} HTTP/1.1");
    assert_eq!(status(&mut link, 2, &line, ""), 405);

    let record = json!({"service": [{"name": "llm", "port": private.port}]}).to_string();
    let line = "POST /v1/dnt/_node HTTP/1.1\r\nContent-Type: application/json";
    assert_eq!(status(&mut link, 3, line, &record), 403);
    let through = format!("/v1/p2p/{}/v1/dnt/_node", worker.id);
    head.send(&Request::post(&through, &*record)).expect(403);
    assert_eq!(private.call_count() + private.probes("/v1/models").len(), 0);

    // The machine's own operator may.
    (worker.send_as_admin(&Request::post("/v1/dnt/_node", record))).expect(200);
    crate::support::wait_until("it is offered", || head.chat("private").status == 200);
}

#[test]
fn breaking_the_protocol_costs_a_dispatcher_its_link_and_nobody_else_anything() {
    let (head, worker) = Setup::head().with_open_worker();
    worker.engine.hold_calls();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    let get = "GET /v1/_service/llm/ HTTP/1.1\r\n\r\n";
    let health = open(1, "GET /v1/health HTTP/1.1\r\n\r\n");
    for breach in [
        header(OPEN, 0, 1, u32::MAX),
        frame(OPEN, 1, [0xFF; 10]),
        frame(CREDIT, 1, ""),
        frame(REPLY, 1, "HTTP/1.1 200 OK\r\n\r\n"),
        health.repeat(2),
    ] {
        let mut link = Link::dial(worker.addr);
        link.send(breach);
        link.expect_close();
        stream.pass_event();
    }

    // Bytes beyond a request's length would lie in memory for as long as its engine takes.
    let mut link = Link::dial(worker.addr);
    link.send(open(1, get));
    let mut call = worker.engine.next_call();
    link.send(frame(DATA, 1, get));
    link.expect_close();
    call.expect_close();
    stream.finish();
}

#[test]
fn requests_that_never_finish_fill_only_their_own_links_share() {
    let (head, worker) = Setup::head().with_open_worker();
    let mut link = Link::dial(worker.addr);
    let padding = "a".repeat(1_000_000);
    let unfinished =
        format!("POST /v1/_service/llm/ HTTP/1.1\r\nContent-Length: 1\r\nA: {padding}\r\n\r\n");
    (1..=40).for_each(|stream| link.send(open(stream, &unfinished)));
    let refused = link.next(&[RESET]);
    assert_eq!((refused.stream, refused.payload), (34, vec![1]), "busy");
    head.chat("m").expect(200);
    link.send(frame(DATA, 1, "x"));
    assert_eq!(link.next(&[REPLY]).stream, 1);
}

#[test]
fn a_refused_link_is_told_why_and_its_requests_are_not_looked_at() {
    let engine = Engine::new("m");
    let worker = || Setup::worker(engine.port);
    let closed = worker().set("mesh.secret", "0123456789abcdef0123456789abcdef");
    let (closed, full) = (
        closed.start(),
        worker()
            .set("mesh.open", true)
            .set("security.max_connections", 1)
            .start(),
    );
    // A stranger's link counts like any connection.
    let mut first = Link::dial(full.addr);
    first.send(frame(PING, 0, ""));
    first.next(&[PONG]);
    let mut links = [&closed, &full].map(|node| Link::dial(node.addr));
    for link in &mut links {
        link.send(open(1, "GET /v1/_service/llm/ HTTP/1.1\r\n\r\n"));
    }
    let told = links.map(|mut link| link.read().map(|frame| (frame.kind, frame.payload)));
    assert_eq!(told, [1, 2].map(|grounds| Some((REFUSAL, vec![grounds]))));
    assert_eq!(engine.call_count(), 0);
}

#[test]
fn prompts_and_replies_are_never_logged() {
    const SECRET: &str = "zanzibar";
    let authority = Authority::new();
    let talkative = |setup: Setup| {
        let setup = setup.set("loglevel", "trace").env("RUST_LOG", "trace");
        setup.set("observability.access_log", "-")
    };
    let head = talkative(Setup::head().flag("lb-policy", "cache-aware"));
    let head = authority.securing(head).start();
    let worker = head.add_worker_with("m", talkative);
    let body = |model| json!({"model": model, "user": SECRET, "prompt": SECRET.repeat(99)});
    let ask = |model| Request::post("/v1/completions", body(model).to_string());
    let scripts: [fn(Call); 4] = [
        |call| call.reply(200, &json!({"text": SECRET}).to_string()),
        |call| call.reply(500, &json!({"error": SECRET}).to_string()),
        |call| call.reply_raw(format!("{SECRET}\r\n\r\n")),
        Call::reset,
    ];
    for script in scripts {
        worker.engine.script(script);
        head.send(&ask("m"));
        authority.connect(head.addr).send(&ask("m"));
    }
    assert!(worker.engine.call_count() >= 8);
    for request in [
        ask("unknown"),
        ask("m").header("Content-Encoding", "gzip"),
        Request::post("/v1/completions", format!("{{\"prompt\": {SECRET}")),
        Request::chat_at(&format!("/v1/completions?prompt={SECRET}"), "m"),
        Request::post("/v1/mistyped", body("m").to_string()),
    ] {
        assert_ne!(head.send(&request).status, 200);
    }
    let mut client = head.connect();
    client.write(format!("{}\r\n\r\n", body("m")));
    client.response().expect(400);

    let as_numbers = format!("{:?}", SECRET.as_bytes());
    let as_hex = data_encoding::HEXLOWER.encode(SECRET.as_bytes());
    for mut process in [head.process, worker.node.process] {
        process.kill();
        let log = process.log();
        assert!(log.contains("TRACE"));
        for form in [SECRET, as_numbers.trim_matches(['[', ']']), &as_hex] {
            assert_eq!(log.lines().find(|line| line.contains(form)), None);
        }
    }
}
