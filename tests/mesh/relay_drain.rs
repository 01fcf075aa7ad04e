//! Relays that are stopped or replaced while streams run through them.

use std::net::{TcpListener, UdpSocket};

use super::hidden;
use crate::support::{Call, Load, Node, Request, Setup, Stream, Worker, free_port, wait_until};

fn head() -> Node {
    hidden::start(Setup::head().set("dataplane.threads", 2))
}

/// The relay that `head` sends new requests for `worker` through.
fn relay_in_use(head: &Node, worker: &Node) -> String {
    let status = head.get("/v1/dnt/peers_status").expect(200).json();
    let mut peers = status["peers"].as_array().unwrap().iter();
    let relay = &peers.find(|row| row["id"] == worker.id).unwrap()["relay_peer"];
    relay.as_str().unwrap().to_owned()
}

/// Open streams, after which the engine answers at once.
fn streams(head: &Node, worker: &Worker) -> [Stream; 4] {
    head.wait_for_worker(worker);
    worker.engine.hold_calls();
    let streams = std::array::from_fn(|_| Stream::open(head.connect(), &worker.engine));
    worker.engine.script(Call::ok);
    streams
}

/// Longer than a relay that waited for nothing would live, and than its circuits take requests.
fn keep_streaming(streams: &mut [Stream], mut meanwhile: impl FnMut()) {
    for _ in 0..40 {
        streams.iter_mut().for_each(Stream::pass_event);
        meanwhile();
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

fn expect_clean_stop(relay: &mut Node) {
    assert!(relay.process.wait().success());
    assert!(!relay.process.log().contains("Cutting off"));
}

#[test]
fn new_requests_move_to_the_second_relay_and_the_first_finishes_its_streams() {
    let head = head();
    let mut relays = [(); 2].map(|()| hidden::start(hidden::relay_of(&head)));
    let mut worker = hidden::worker("m", &relays.each_ref(), |setup| setup);
    for relay in &relays {
        (worker.node.process).wait_for_log(&format!("Reachable through relay {}", relay.id));
    }
    let mut streams = streams(&head, &worker);
    let load = Load::start(head.addr, 2, &Request::chat("m"));
    load.wait_for_answers(10);

    let in_use = relay_in_use(&head, &worker);
    relays.sort_by_key(|relay| relay.id != in_use);
    let [first, second] = &mut relays;
    first.process.terminate();
    wait_until("it has moved", || relay_in_use(&head, &worker) == second.id);
    keep_streaming(&mut streams, || load.wait_for_answers(1));
    assert!(first.process.is_running());

    streams.into_iter().for_each(|stream| drop(stream.finish()));
    expect_clean_stop(first);
    load.wait_for_answers(10);
    load.expect_no_failure();
    assert!(!head.process.log().contains("Lost worker"));
}

#[test]
fn a_replacement_takes_over_the_ports_and_the_requests_while_the_relay_drains() {
    let head = head();
    let [http, tcp, udp] = [(); 3].map(|()| free_port());
    let setup = hidden::relay_of(&head).flag("seed", "the relay");
    let setup = setup
        .flag("port", http)
        .flag("tcpport", tcp)
        .flag("udpport", udp);
    let mut old = hidden::start(setup.clone());
    let worker = hidden::worker("m", &[&old], |setup| setup);
    let mut streams = streams(&head, &worker);
    let load = Load::start(head.addr, 2, &Request::chat("m"));
    load.wait_for_answers(10);

    old.process.terminate();
    wait_until("its ports are free", || {
        let is_free = |port| TcpListener::bind((old.addr.ip(), port)).is_ok();
        is_free(http) && is_free(tcp) && UdpSocket::bind((old.addr.ip(), udp)).is_ok()
    });
    let new = hidden::start(setup);
    assert_eq!(new.id, old.id);
    keep_streaming(&mut streams, || load.wait_for_answers(1));
    assert!(old.process.is_running());

    streams.into_iter().for_each(|stream| drop(stream.finish()));
    expect_clean_stop(&mut old);
    load.wait_for_answers(10);
    load.expect_no_failure();
    assert!(!head.process.log().contains("Lost worker"));
}

#[test]
fn an_only_relay_finishes_its_streams_while_other_workers_take_the_new_requests() {
    let head = head();
    let mut relay = hidden::start(hidden::relay_of(&head));
    let [behind, idle] = ["m", "idle"].map(|model| hidden::worker(model, &[&relay], |it| it));
    head.wait_for_worker(&idle);
    head.chat("idle").expect(200);
    let mut streams = streams(&head, &behind);
    let _other = head.add_worker("m");
    let load = Load::start(head.addr, 2, &Request::chat("m"));

    relay.process.terminate();
    keep_streaming(&mut streams, || load.wait_for_answers(1));
    wait_until("the idle one is gone", || head.models() == ["m"]);
    streams.into_iter().for_each(|stream| drop(stream.finish()));
    expect_clean_stop(&mut relay);
    load.wait_for_answers(10);
    load.expect_no_failure();
}

#[test]
fn a_relay_cuts_a_stream_that_outlasts_its_drain_timeout() {
    let head = head();
    let mut relay = hidden::start(hidden::relay_of(&head).set("shutdown.drain_timeout", "1s"));
    let worker = hidden::worker("m", &[&relay], |setup| setup);
    let [mut stream, ..] = streams(&head, &worker);
    relay.process.terminate();
    relay.process.wait_for_log("Cutting off");
    assert!(relay.process.wait().success());
    stream.client.broken_response();
}
