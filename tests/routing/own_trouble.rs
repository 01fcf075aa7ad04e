//! What goes wrong with a head itself blames no worker, and does no more harm than it must.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Resource;
use serde_json::Value;

use crate::support::{
    Call, Connection, Node, Request, Setup, Stream, free_port, nginx, stay_on_http1, wait_until,
    write_script,
};

/// Starts the node from a shell that has run `prelude`.
fn start_after(prelude: &str, setup: Setup) -> Node {
    let dir = tempfile::tempdir().unwrap();
    let (script, program) = (dir.path().join("otela"), env!("CARGO_BIN_EXE_otela"));
    write_script(&script, &format!("{prelude}\nexec '{program}' \"$@\""));
    setup.program(&script).start_in(dir)
}

#[test]
fn a_paused_head_reads_what_has_arrived_and_dials_again() {
    let (mut head, [worker]) = Setup::head()
        .set("dataplane.threads", 4)
        .set("routing.retry_after_send", false)
        .set("routing.stream_idle_timeout", "10s")
        .with_holding_workers();
    let streams = [(); 6].map(|()| Stream::open(head.connect(), &worker.engine));
    let kept_alive = [(); 10].map(|()| {
        let mut client = head.connect();
        client.send(&Request::get("/v1/health")).expect(200);
        client
    });
    worker.engine.script(Call::ok);

    head.process.freeze();
    let finished = streams.map(|Stream { client, call, .. }| {
        call.event("last");
        call.end_stream();
        client
    });
    let request = Request::chat("m");
    kept_alive
        .iter()
        .for_each(|client| client.write(request.bytes()));
    let new = [(); 10].map(|()| head.begin(&request));
    // Longer than a worker waits, on a link and in the mesh.
    sleep(Duration::from_secs(13));
    head.process.signal(libc::SIGCONT);

    for mut client in finished {
        assert!(client.response().text().ends_with("data: last\n\n"));
    }
    for mut client in kept_alive.into_iter().chain(new) {
        client.response().expect(200);
    }
    assert_eq!(head.ejections(), 0.0);
}

#[test]
fn the_cap_on_connections_leaves_room_for_links_and_health_checks() {
    // A connection that is refused before its first byte is answered in HTTP/1.1.
    stay_on_http1();
    let head = start_after("ulimit -n 256", Setup::head().set("dataplane.threads", 4));
    let workers = [(); 8].map(|()| head.add_worker("m"));
    workers.iter().for_each(|it| it.engine.hold_streams());
    head.wait_until_ready();
    let mut clients: Vec<_> = (0..600).map(|_| head.begin(&Request::chat("m"))).collect();
    head.get("/v1/health").expect(200);
    let mut served = 0;
    for client in &mut clients {
        match client.head().status {
            200 => served += 1,
            _ => assert_eq!(
                client.response().refusal(503),
                "the node has too many connections"
            ),
        }
    }
    assert!(served >= 64, "only {served} were served");
    for path in ["/v1/health", "/v1/ready"].repeat(20) {
        head.get(path).expect(200);
    }
    drop(clients);
    wait_until("there is room", || head.get("/metrics").status == 200);
    assert_eq!(head.ejections(), 0.0);
}

#[test]
fn a_head_without_a_descriptor_for_a_link_says_503_and_blames_nobody() {
    let (mut head, [_worker]) = Setup::head().set("dataplane.threads", 1).with_workers();
    let mut client = head.connect();
    client.send(&Request::get("/v1/health")).expect(200);
    head.process.limit_open_files(3);
    for _ in 0..20 {
        let response = client.send(&Request::chat("m"));
        assert_eq!(response.header("retry-after"), Some("1"), "{response:?}");
        assert!(response.text().contains("open files"), "{response:?}");
        response.refusal(503);
    }
    head.process.limit(Resource::Nofile, None);
    client.send(&Request::chat("m")).expect(200);
    assert_eq!(head.ejections(), 0.0);
    assert!(head.process.is_running());
}

#[test]
fn every_line_of_the_access_log_is_json_after_its_disk_was_full() {
    const FULL_AT: usize = 100_000;
    let dir = tempfile::tempdir().unwrap();
    let log = dir.path().join("access.log");
    // The log starts with a line that an earlier run left torn.
    let earlier = "x".repeat(FULL_AT - 500);
    fs::write(&log, &earlier).unwrap();
    let setup = Setup::head().set("observability.access_log", log.display());
    let head = start_after("trap '' XFSZ", setup);
    head.process.limit(Resource::Fsize, Some(FULL_AT));
    wait_until("lines are dropped", || {
        head.metric("otela_access_log_dropped_total", &[]) > 0.0
    });
    head.process.limit(Resource::Fsize, None);
    head.get("/afterwards");
    let text = || fs::read_to_string(&log).unwrap();
    wait_until("it is written again", || {
        text().contains("/afterwards") && text().ends_with('\n')
    });
    let text = text();
    let lines = text.strip_prefix(&format!("{earlier}\n")).unwrap();
    for line in lines.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}");
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_default_nginx_moves_on_from_a_head_that_drains() {
    stay_on_http1();
    let (mut leaving, [worker]) = Setup::head()
        .set("shutdown.grace", "0s")
        .with_holding_workers();
    let (staying, [_worker]) = Setup::head().with_workers();
    let addr = ([127, 0, 0, 1], free_port()).into();
    // The helper's block is closed early, to put an upstream beside it.
    let _nginx = nginx(
        addr,
        &format!(
            "listen {addr}; location / {{ proxy_pass http://heads; }} }} upstream heads {{ server {}; server {};",
            leaving.addr, staying.addr
        ),
    );
    let stream = Stream::open(leaving.connect(), &worker.engine);
    worker.engine.script(Call::ok);
    leaving.process.terminate();
    wait_until("the port is closed", || {
        Connection::try_open(leaving.addr).is_err()
    });
    for _ in 0..20 {
        Connection::open(addr).send(&Request::chat("m")).expect(200);
    }
    stream.finish();
    assert!(leaving.process.wait().success());
}
