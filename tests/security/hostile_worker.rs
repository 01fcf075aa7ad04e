//! What a worker can do to a head, its clients and the other workers.

use crate::support::rogue::{CREDIT, DATA, Link, OPEN, PING, PONG, REFUSAL, REPLY, Rogue};
use crate::support::rogue::{frame, header, last_data};
use crate::support::{Connection, Node, Request, Setup, Stream, Worker};

const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";

/// The frames that are sent in answer to this stream.
type Breach = fn(u32) -> Vec<u8>;

/// A head, the rogue, and an honest worker with a stream that must outlast whatever is tried.
struct Scene {
    head: Node,
    rogue: Rogue,
    honest: Worker,
    stream: Stream,
    link: Option<Link>,
}

impl Scene {
    fn new() -> Self {
        let head = Setup::head().set("dataplane.threads", 1);
        // A request whose link is lost would be sent to the rogue again, on a link that nobody answers.
        let head = head.set("routing.retry_enabled", false);
        let (head, [honest]) = head.set("link.transport", "direct").with_holding_workers();
        Self {
            rogue: Rogue::join(&head),
            stream: Stream::open(head.connect(), &honest.engine),
            link: None,
            head,
            honest,
        }
    }

    /// Sends a request, which the rogue answers with the frames that `answer` makes for its stream.
    fn ask(&mut self, answer: impl FnOnce(u32) -> Vec<u8>) -> Connection {
        let client = self.head.begin(&Request::chat("rogue"));
        let link = self.link.get_or_insert_with(|| self.rogue.accept());
        let stream = link.next(&[OPEN]).stream;
        link.send(answer(stream));
        client
    }

    fn reply(&mut self, head: &str, body: &str) -> Connection {
        self.ask(|id| [frame(REPLY, id, head), last_data(id, body)].concat())
    }

    fn others_are_served(self) {
        Stream::open(self.head.connect(), &self.honest.engine).finish();
        self.stream.finish();
        let called = self.rogue.engine.call_count();
        assert_eq!(called, 0, "the head called the port in a record");
    }
}

#[test]
fn breaking_the_protocol_costs_a_worker_its_link_and_nobody_else_anything() {
    let mut scene = Scene::new();
    let breaches: [(&str, Breach); 7] = [
        ("too long", |id| header(REPLY, 0, id, u32::MAX)),
        ("too long", |id| header(200, 0, id, 2 << 20)),
        ("too short", |id| frame(CREDIT, id, "1")),
        ("wrong end", |id| {
            crate::support::rogue::open(id, "GET / HTTP/1.1\r\n\r\n")
        }),
        ("answered twice", |id| frame(REPLY, id, OK).repeat(2)),
        ("credit", |id| frame(DATA, id, vec![0; (128 << 10) + 1])),
        ("or end", |id| last_data(id, "a").repeat(2)),
    ];
    for (cause, breach) in breaches {
        let before = scene.head.process.log().matches(cause).count();
        scene.ask(breach).response().refusal(502);
        scene.link.take().unwrap().expect_close();
        assert_eq!(scene.head.process.log().matches(cause).count(), before + 1);
        scene.stream.pass_event();
    }
    scene.others_are_served();
}

#[test]
fn a_head_that_would_split_or_take_over_a_response_is_a_failed_attempt() {
    let mut scene = Scene::new();
    let many = format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: b\r\n".repeat(273));
    let long = format!("HTTP/1.1 200 OK\r\nA: {}\r\n\r\n", "b".repeat(300 << 10));
    for head in [
        "HTTP/1.1 200 OK\r\nA: b\rForged: 1\r\n\r\n",
        "HTTP/1.1 200 OK\rForged: 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\r\n Forged: 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\0\r\n\r\n",
        "HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 200 Forged\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nContent-Length: 6\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: endless",
        "HTTP/1.1 100 Continue\r\n\r\n",
        "HTTP/1.1 101 Forged\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        &many,
        &long,
    ] {
        let mut client = scene.reply(head, "Forged");
        assert!(!client.response().refusal(502).contains("Forged"));
        client.send(&Request::get("/v1/health")).expect(200);
    }
    scene.others_are_served();
}

#[test]
fn a_body_cannot_pass_for_the_next_response() {
    let mut scene = Scene::new();
    let forged = "0\r\n\r\nHTTP/1.1 418 Forged\r\nContent-Length: 0\r\n\r\n";
    for (head, body) in [(OK, forged), ("HTTP/1.1 204 None\r\n\r\n", "")] {
        let mut client = scene.reply(head, forged);
        assert_eq!(client.response().text(), body);
        client.send(&Request::get("/v1/health")).expect(200);
    }
    let mut client = scene.reply("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", forged);
    assert_eq!(client.broken_response().text(), "");
    scene.others_are_served();
}

#[test]
fn a_worker_cannot_speak_for_the_head() {
    let mut scene = Scene::new();
    let dropped = [
        "Access-Control-Expose-Headers",
        "Access-Control-Allow-Private-Network",
        "Alt-Svc",
        "Clear-Site-Data",
        "Location",
        "NEL",
        "Strict-Transport-Security",
        "X-Accel-Redirect",
    ];
    let replaced = [
        "X-Computing-Node",
        "access-control-allow-origin",
        "ocf-version",
    ];
    let fields = dropped.iter().chain(&replaced);
    let fields = String::from_iter(fields.map(|name| format!("{name}: //forged.test\r\n")));
    let head = format!(
        "HTTP/1.1 307 Go\r\n{fields}Content-Type: text/html\r\nX-Own: kept\r\n\
         Set-Cookie: session=1; Path=/; HttpOnly;  DOMAIN = forged.test\r\n\r\n"
    );
    let response = scene.reply(&head, "<script>").response().expect(307);
    assert!(!format!("{response:?}").contains("forged"), "{response:?}");
    assert_eq!(response.header("x-computing-node"), Some(&*scene.rogue.id));
    assert_eq!(response.header("access-control-allow-origin"), Some("*"));
    assert_eq!(response.header("set-cookie"), None);
    assert_eq!(response.header("x-own"), Some("kept"));
    let policy = response.header("content-security-policy").unwrap();
    assert!(policy.starts_with("sandbox") && !policy.contains("same-origin"));
    scene.others_are_served();
}

#[test]
fn floods_and_nonsense_that_keep_to_the_protocol_cost_the_head_no_memory() {
    let mut scene = Scene::new();
    const PINGS: usize = 100_000;
    let mut client = scene.ask(|id| {
        let credit = frame(CREDIT, id, u32::MAX.to_be_bytes()).repeat(1000);
        let stray = frame(DATA, id + 1, vec![0; 8 << 20]);
        let load = frame(9, 0, [0xFF; 20]);
        let flood = [credit, stray, load, frame(PING, 0, "").repeat(PINGS)].concat();
        [flood, frame(REPLY, id, OK), last_data(id, "done")].concat()
    });
    assert_eq!(client.response().expect(200).text(), "done");
    let mut link = scene.link.take().unwrap();
    link.send(frame(REFUSAL, 0, "\x01\nforged line"));
    let frames = std::iter::from_fn(|| link.read());
    assert!((1..PINGS / 100).contains(&frames.filter(|frame| frame.kind == PONG).count()));
    let told = scene.head.process.wait_for_log("refused a link: ");
    assert!(told.contains("mesh.secret") && !scene.head.process.log().contains("forged"));
    scene.others_are_served();
}

#[test]
fn a_worker_that_refuses_links_since_it_has_lost_the_head_in_the_mesh_is_not_ejected() {
    let mut scene = Scene::new();
    let clients = [(); 6].map(|()| scene.head.begin(&Request::chat("rogue")));
    let mut refused = scene.rogue.accept();
    clients.iter().for_each(|_| drop(refused.next(&[OPEN])));
    refused.send(frame(REFUSAL, 0, [1]));
    // It has the head again, which sends them once more.
    let link = scene.link.insert(scene.rogue.accept());
    for _ in &clients {
        let id = link.next(&[OPEN]).stream;
        link.send([frame(REPLY, id, OK), last_data(id, "done")].concat());
    }
    for mut client in clients {
        client.response().expect(200);
    }
    assert_eq!(scene.head.ejections(), 0.0);
    scene.others_are_served();
}
