//! A node that serves only its own machine.

use tempfile::TempDir;

use super::{add_worker, endpoint, head};
use crate::support::{
    Connection, Engine, Node, Process, Request, Setup, assert_has, create_key_in, free_port,
    lose_keys, otela, wait_until,
};

fn started(setup: Setup) -> Node {
    let node = setup.start();
    node.wait_for_worker(&node);
    node
}

/// The status of a request with these header lines, which include its `Host`.
fn status(client: &mut Connection, target: &str, lines: &str) -> u16 {
    client.write(format!("GET {target} HTTP/1.1\r\n{lines}\r\n\r\n"));
    client.response().status
}

fn assert_refuses_web_pages(client: &mut Connection, target: &str) {
    for (lines, expected) in [
        ("Host: localhost:8092", 200),
        ("Host: [::1]\r\nOrigin: http://127.0.0.1:3000", 200),
        ("Host: rebound.example.org:8092", 403),
        ("Host: localhost\r\nOrigin: https://example.org", 403),
        ("Host: localhost\r\nOrigin: null", 403),
        ("Host: localhost\r\nSec-Fetch-Site: cross-site", 403),
    ] {
        assert_eq!(status(client, target, lines), expected, "{lines}");
    }
}

#[test]
fn it_listens_on_loopback_and_serves_without_a_key_but_takes_no_write_and_no_member() {
    let engine = Engine::new("m");
    let port = free_port();
    let node = started(
        endpoint(&engine)
            .flag("tcpport", port)
            .flag("component", "all")
            .set("ingest.port", 0),
    );
    let listeners = node.process.listeners();
    assert_eq!(listeners.len(), 4, "{listeners:?}");
    assert!(
        listeners.iter().all(|it| it.contains(" 0100007F:")),
        "{listeners:?}"
    );
    node.chat("m").expect(200);
    node.get("/v1/dnt/table").expect(200);
    node.send(&Request::new("DELETE", "/v1/dnt/_node"))
        .expect(401);
    assert!(!node.dir.path().join("mesh-secret").exists());

    let other = Engine::new("m");
    let address = format!("/ip4/127.0.0.1/tcp/{port}/p2p/{}", node.id);
    let joiner = Setup::worker(other.port)
        .by_default()
        .set("mesh.open", true);
    let mut joiner = joiner.flag("bootstrap.addr", address).start();
    joiner.process.wait_for_log("it refuses this node");
}

#[test]
fn no_web_page_can_use_it_unless_it_is_listed() {
    let engine = Engine::new("m");
    let setup = endpoint(&engine).set("security.allowed_origins", "https://chat.example.org");
    let mut node = started(setup.flag("component", "all").set("ingest.port", 0));
    for target in ["/v1/models", "/v1/dnt/table"] {
        assert_refuses_web_pages(&mut node.connect(), target);
    }
    let from = |origin| node.send(&Request::chat("m").header("Origin", origin));
    let hint = from("https://example.org").expect(403).hint();
    assert_has(&hint, "security.allowed_origins");
    assert_eq!(engine.call_count(), 0);
    from("https://chat.example.org").expect(200);
    assert_eq!(
        status(&mut node.connect(), "/v1/models", "Host: chat.example.org"),
        200
    );
    let link = "Host: localhost\r\nSec-Fetch-Site: cross-site";
    assert_eq!(status(&mut node.connect(), "/ui/", link), 200);

    let ingress = node.process.wait_for_addr("Ingest server listening on ");
    for (lines, expected) in [("Host: localhost", 200), ("Host: example.org", 403)] {
        let mut client = Connection::open(ingress);
        assert_eq!(status(&mut client, "/status", lines), expected);
    }
}

#[test]
fn its_first_key_closes_every_port_and_losing_the_keys_opens_none() {
    let engine = Engine::new("m");
    let setup = endpoint(&engine)
        .flag("component", "all")
        .set("ingest.port", 0);
    let mut node = started(setup.clone());
    let key = create_key_in(node.dir.path(), "first");
    node.send(&Request::chat("m").bearer(&key)).expect(200);
    for _ in 0..2 {
        node.chat("m").expect(401);
        let ingress = node.process.wait_for_addr("Ingest server listening on ");
        Connection::open(ingress)
            .send(&Request::get("/status"))
            .expect(401);
        node.process.kill();
        lose_keys(node.dir.path());
        node = setup.start_in(node.dir);
    }
    assert!(node.process.log().contains("api-keys.json is lost"));
}

#[test]
fn connect_and_the_demo_serve_their_machine_likewise() {
    let (head, home) = (head().start(), TempDir::new().unwrap());
    let _worker = add_worker(&head, "sim");
    let mut connect = otela(home.path());
    connect.args([
        "connect",
        &head.join_addr,
        "--port=0",
        "--set=bind=127.0.0.1",
    ]);
    connect.env("OF_MESH_SECRET", head.secret("mesh-secret"));
    let mut demo = otela(home.path());
    demo.args(["demo", "--port=0"]);
    for (mut command, marker) in [
        (connect, "Point clients at http://"),
        (demo, "point an OpenAI client at http://"),
    ] {
        let mut process = Process::spawn("local", &mut command);
        let mut client = Connection::open(process.wait_for_addr(marker));
        wait_until("it serves", || {
            client.send(&Request::chat("sim")).status == 200
        });
        assert_refuses_web_pages(&mut client, "/v1/models");
    }
}
