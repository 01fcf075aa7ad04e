//! Relays that are stopped, killed or replaced while streams run through them.

use std::net::{TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use super::hidden;
use crate::support::{Call, Load, Node, Request, Setup, Stream, Worker, free_port, wait_until};

fn head() -> Node {
    hidden::start(Setup::head().set("dataplane.threads", 2))
}

/// Open streams, after which the engine answers at once.
fn streams(head: &Node, worker: &Worker, model: &str) -> [Stream; 4] {
    head.wait_for_worker(worker);
    worker.engine.hold_calls();
    let streams = std::array::from_fn(|_| {
        Stream::begin(head.begin(&Request::chat(model)), worker.engine.next_call())
    });
    worker.engine.script(Call::ok);
    streams
}

/// Longer than a relay that waited for nothing would live, and than its circuits take requests.
fn keep_streaming(streams: &mut [Stream], mut meanwhile: impl FnMut()) {
    let end = Instant::now() + Duration::from_secs(8);
    while Instant::now() < end {
        streams.iter_mut().for_each(Stream::pass_event);
        meanwhile();
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn expect_clean_stop(relay: &mut Node) {
    assert!(relay.process.wait().success());
    assert!(!relay.process.log().contains("Cutting off"));
}

/// The relay that `head` uses comes first.
fn worker_with_two_relays(head: &Node) -> ([Node; 2], Worker) {
    let mut relays = [(); 2].map(|()| hidden::start(hidden::relay_of(head)));
    let mut worker = hidden::worker("m", &relays.each_ref(), |setup| setup);
    for relay in &relays {
        (worker.node.process).wait_for_log(&format!("Reachable through relay {}", relay.id));
    }
    head.wait_for_worker(&worker);
    let in_use = head.status_of(&worker.id)["relay_peer"].take();
    assert!(in_use.is_string());
    relays.sort_by_key(|relay| in_use != relay.id);
    (relays, worker)
}

#[test]
fn requests_that_wait_behind_a_relay_that_is_killed_are_sent_again_through_the_second() {
    let head = head();
    let ([mut first, _second], worker) = worker_with_two_relays(&head);
    worker.engine.hold_calls();
    let waiting = [(); 4].map(|()| (head.begin(&Request::chat("m")), worker.engine.next_call()));
    worker.engine.script(Call::ok);
    first.process.kill();
    for (mut client, _call) in waiting {
        client.response().expect(200);
    }
}

#[test]
fn new_requests_move_to_the_second_relay_and_the_first_finishes_its_streams() {
    let head = head();
    let (mut relays, worker) = worker_with_two_relays(&head);
    let mut streams = streams(&head, &worker, "m");
    let load = Load::start(head.addr, 2, &Request::chat("m"));
    load.wait_for_answers(10);

    let [first, second] = &mut relays;
    first.process.terminate();
    wait_until("it has moved", || {
        head.status_of(&worker.id)["relay_peer"] == second.id
    });
    keep_streaming(&mut streams, || load.wait_for_answers(1));
    assert!(first.process.is_running());

    streams.into_iter().for_each(|stream| drop(stream.finish()));
    expect_clean_stop(first);
    load.wait_for_answers(10);
    load.expect_no_failure();
    assert!(!head.process.log().contains("Lost worker"));
}

/// Replaces `N` relays of `head`, each with a worker, while `dispatcher` has streams and load on them.
fn replace_relays<const N: usize>(head: &Node, dispatcher: &Node) {
    let mut sites: [_; N] = std::array::from_fn(|number| {
        let (model, [http, tcp, udp]) = (format!("m{number}"), [(); 3].map(|()| free_port()));
        let setup = hidden::relay_of(head).flag("seed", format!("relay {number}"));
        let setup = setup
            .flag("port", http)
            .flag("tcpport", tcp)
            .flag("udpport", udp);
        let old = hidden::start(setup.clone());
        (
            hidden::worker(&model, &[&old], |setup| setup),
            old,
            setup,
            model,
            [http, tcp, udp],
        )
    });
    let (mut open, mut loads) = (Vec::new(), Vec::new());
    for (worker, _, _, model, _) in &sites {
        open.extend(streams(dispatcher, worker, model));
        loads.push(Load::start(dispatcher.addr, 2, &Request::chat(model)));
    }
    let answers = |count| loads.iter().for_each(|load| load.wait_for_answers(count));
    answers(10);

    let _new = sites
        .each_mut()
        .map(|(_, old, setup, _, [http, tcp, udp])| {
            old.process.terminate();
            wait_until("its ports are free", || {
                let is_free = |port| TcpListener::bind((old.addr.ip(), port)).is_ok();
                is_free(*http) && is_free(*tcp) && UdpSocket::bind((old.addr.ip(), *udp)).is_ok()
            });
            let new = hidden::start(setup.clone());
            assert_eq!(new.id, old.id);
            new
        });
    keep_streaming(&mut open, || answers(1));
    assert!(sites.iter_mut().all(|site| site.1.process.is_running()));

    open.into_iter().for_each(|stream| drop(stream.finish()));
    sites
        .iter_mut()
        .for_each(|site| expect_clean_stop(&mut site.1));
    answers(10);
    loads.into_iter().for_each(Load::expect_no_failure);
    assert!(!dispatcher.process.log().contains("Lost worker"));
}

#[test]
fn a_replacement_takes_over_the_ports_and_the_requests_while_the_relay_drains() {
    let head = head();
    replace_relays::<1>(&head, &head);
}

/// It reaches a relay through the head, which has a reservation of the old process and of the new
/// one. A wrong choice between them could be right by chance, so there are several relays.
#[test]
fn a_dispatcher_that_is_no_head_moves_to_the_replacement_too() {
    let head = head();
    replace_relays::<3>(
        &head,
        &hidden::start(Setup::new("dispatcher").joining(&head)),
    );
}

#[test]
fn an_only_relay_finishes_its_streams_while_other_workers_take_the_new_requests() {
    let head = head();
    let mut relay = hidden::start(hidden::relay_of(&head));
    let [behind, idle] = ["m", "idle"].map(|model| hidden::worker(model, &[&relay], |it| it));
    head.wait_for_worker(&idle);
    head.chat("idle").expect(200);
    let mut streams = streams(&head, &behind, "m");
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
    let [mut stream, ..] = streams(&head, &worker, "m");
    relay.process.terminate();
    relay.process.wait_for_log("Cutting off");
    assert!(relay.process.wait().success());
    stream.client.broken_response();
}
