//! Requests wait at the head when every worker is busy.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{BUSY, demand, limited};
use crate::support::{Connection, Node, Request, Setup, assert_has, next_call, wait_until};

fn ask_as(client: u8, head: &Node) -> Connection {
    let connection = head.connect_as(client);
    connection.write(
        Request::chat("m")
            .header("X-Client", &client.to_string())
            .bytes(),
    );
    connection
}

#[test]
fn clients_take_turns_and_the_greediest_makes_room() {
    let head = Setup::head().set("routing.queue_limit", 5).start();
    let worker = head.add_limited_worker(1);
    let (_running, mut call) = (ask_as(2, &head), worker.engine.next_call());
    let mut clients = Vec::new();
    for (place, client) in [2, 2, 2, 2, 3].into_iter().enumerate() {
        clients.push(ask_as(client, &head));
        head.wait_for_queued(place + 1);
    }
    let refused = ask_as(2, &head).response();
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(refused.refusal(503), BUSY);
    let _newcomer = ask_as(4, &head);
    assert_eq!(clients[3].response().refusal(503), BUSY);
    let expected = json!({"service": "llm", "identity_group": "model=m", "model": "m", "workers": 1, "requests": 8, "running": 1, "queued": 5, "refused": 2});
    wait_until("the demand shows it", || {
        demand(&head)["models"] == json!([expected])
    });

    let mut order = String::new();
    for _ in 0..5 {
        call.ok();
        call = worker.engine.next_call();
        order += call.header("x-client").unwrap();
    }
    assert_eq!(order, "23422");
}

#[test]
fn a_client_that_leaves_the_queue_is_never_dispatched() {
    let head = Setup::head().start();
    let worker = head.add_limited_worker(1);
    let (_running, call) = (ask_as(2, &head), worker.engine.next_call());
    let impatient = ask_as(3, &head);
    head.wait_for_queued(1);
    let _patient = ask_as(4, &head);
    head.wait_for_queued(2);
    drop(impatient);
    head.wait_for_queued(1);
    call.ok();
    assert_eq!(worker.engine.next_call().header("x-client"), Some("4"));
    head.wait_for_counted(499, 1);
}

#[test]
fn waiting_ends_at_the_timeout_or_with_a_new_worker() {
    let head = Setup::head().set("routing.queue_timeout", "100ms").start();
    let worker = head.add_limited_worker(1);
    let _running = (ask_as(2, &head), worker.engine.next_call());
    let late = head.chat("m");
    assert_has(&late.hint(), "routing.queue_timeout");
    assert_eq!(late.refusal(503), BUSY);

    head.patch_routing(json!({"routing.queue_timeout": "2m"}))
        .expect(200);
    let mut waiting: Vec<_> = (0..20).map(|_| ask_as(3, &head)).collect();
    head.wait_for_queued(20);
    let newcomer = head.add_worker("m");
    waiting
        .iter_mut()
        .for_each(|client| assert_eq!(client.response().worker(), newcomer.id));
}

#[test]
fn only_time_in_the_queue_counts_for_its_limit_and_its_metric() {
    let limit = Duration::from_secs(3);
    let head = Setup::head().set("routing.queue_timeout", "3s").start();
    let mut workers = limited::<2>(&head, 1);
    let [(_first, (doomed, call)), (_second, (_, other))] =
        [(); 2].map(|()| (ask_as(2, &head), next_call(&workers)));
    let (mut client, started) = (ask_as(3, &head), Instant::now());
    head.wait_for_queued(1);
    call.ok();
    let mut running = workers[doomed].engine.next_call();
    assert!(!running.closes_within(limit));
    workers[doomed].node.process.kill();
    head.wait_for_queued(1);
    other.ok();
    workers[1 - doomed].engine.next_call().ok();
    client.response().expect(200);
    head.wait_for_counted(200, 3);
    let queued = head.metric("otela_routing_queue_wait_seconds_sum", &[]);
    let not_running = (started.elapsed() - limit).as_secs_f64();
    assert!(queued > 0.0 && queued < not_running, "{queued}");
}

#[test]
fn models_that_nobody_serves_are_listed_until_somebody_does() {
    let head = Setup::head().start();
    head.chat("wanted").refusal(400);
    let _worker = head.add_worker("m");
    head.chat("wanted").refusal(503);
    let unserved = &demand(&head)["unserved"];
    assert_eq!(
        (&unserved[0]["model"], &unserved[0]["refused"]),
        (&json!("wanted"), &json!(2))
    );
    let _wanted = head.add_worker("wanted");
    assert_eq!(demand(&head)["unserved"], json!([]));
}
