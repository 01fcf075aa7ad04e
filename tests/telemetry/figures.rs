//! Reading `GET /v1/telemetry/peers`, and what it shows without any privilege.

use otela_common::PeerId;
use serde_json::{Value, json};

use crate::support::{Node, Request, Setup, free_port, wait_for, wait_until};

fn telemetry(node: &Node) -> Value {
    node.get("/v1/telemetry/peers").expect(200).json()
}

pub(crate) fn source(node: &Node) -> Value {
    telemetry(node)["source"].take()
}

/// What `node` has measured of one peer, or null.
pub(crate) fn figures(node: &Node, peer: &str) -> Value {
    telemetry(node)["peers"][peer].take()
}

/// The figures, once the count at this JSON pointer has reached `least`.
#[track_caller]
pub(crate) fn once(node: &Node, peer: &str, pointer: &str, least: u64) -> Value {
    wait_for(&format!("{pointer} reaches {least}"), || {
        let figures = figures(node, peer);
        (figures.pointer(pointer)?.as_u64()? >= least).then_some(figures)
    })
}

#[track_caller]
pub(crate) fn count(figure: &Value) -> u64 {
    figure.as_u64().unwrap()
}

/// Has `head` send `worker` a request with a prompt of `bytes`.
#[track_caller]
pub(crate) fn send_to(head: &Node, worker: &Node, bytes: u64) {
    let target = format!("/v1/p2p/{}/v1/_service/llm/v1/completions", worker.id);
    let body = json!({"model": "m", "prompt": "x".repeat(bytes as usize)});
    head.send(&Request::post(&target, body.to_string()))
        .expect(200);
}

#[test]
fn both_ends_count_a_link_and_the_mesh_and_a_departed_peer_is_forgotten() {
    let head = Setup::head().set("link.transport", "direct").start();
    let [mut busy, idle] = [(); 2].map(|()| head.add_worker("m"));
    send_to(&head, &busy, 500_000);
    let sent = once(&head, &busy.id, "/bytes_sent", 500_000);
    assert!(count(&sent["connects"]) >= 2, "{sent}");
    assert!(count(&sent["bytes_received"]) < 100_000, "{sent}");
    assert!(count(&sent["min_rtt_us"]) > 0 && count(&sent["rtt_us"]) > 0);
    once(&busy, &head.id, "/bytes_received", 500_000);
    let quiet = once(&head, &idle.id, "/connects", 1);
    assert!(count(&quiet["bytes_sent"]) < 100_000, "{quiet}");

    busy.node.process.terminate();
    once(&head, &busy.id, "/closes", count(&sent["connects"]));
    wait_until("it is forgotten", || figures(&head, &busy.id).is_null());
    assert!(figures(&head, &idle.id).is_object());
}

#[test]
fn a_peer_that_cannot_be_dialled_has_failed_connects() {
    let absent = PeerId::random().to_base58();
    let addr = format!("/ip4/127.0.0.1/tcp/{}/p2p/{absent}", free_port());
    let node = Setup::new("node").flag("bootstrap.addr", addr).start();
    let figures = once(&node, &absent, "/failed_connects", 2);
    assert_eq!(figures["connects"], 0);
    assert!(figures["rtt_us"].is_null());
}
