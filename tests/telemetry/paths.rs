//! Traffic is counted for the right peer through NAT, QUIC, WebSocket, relays and firewalls.

use super::cgroup::{Cgroup, Rights};
use super::figures::{count, figures, once, send_to, source};
use crate::support::Node;
use crate::support::network::Switch;
use crate::support::sites::{
    Cluster, HEAD, HTTP_PORT, TCP_PORT, UDP_PORT, WORKER, head_at, on_the_head_host, serving_on,
    worker_on,
};

const WS_PORT: u16 = 43906;
const PROMPT: u64 = 500_000;
/// Above all that a peer is sent besides prompts.
const CHATTER: u64 = 100_000;

fn with_a_head(link_transport: &str, test: impl FnOnce(&Switch, &Node) + Send) {
    let cgroup = Cgroup::new();
    on_the_head_host(|public, _| {
        let setup = head_at(HEAD).flag("wsport", WS_PORT);
        let setup = setup.set("link.transport", link_transport);
        let head = cgroup.confine(setup, Rights::Minimal).start();
        assert_eq!(source(&head), "ebpf");
        test(public, &head);
    });
}

/// Two workers join over `path` from behind one address, and one gets a prompt. Gives its figures.
fn stay_apart(link_transport: &str, path: &str) -> serde_json::Value {
    let (way, bytes_sent) = match path {
        "quic" => (format!("udp/{UDP_PORT}/quic-v1"), "/quic/bytes_sent"),
        "websocket" => (format!("tcp/{WS_PORT}/ws"), "/bytes_sent"),
        _ => (format!("tcp/{TCP_PORT}"), "/bytes_sent"),
    };
    let mut of_the_busy = None;
    with_a_head(link_transport, |public, head| {
        let cluster = Cluster::new(public);
        let join_addr = format!("/ip4/{HEAD}/{way}/p2p/{}", head.id);
        let [busy, idle] = [(); 2].map(|()| {
            let worker = worker_on(cluster.login_node(), "m", |setup| {
                let setup = setup.flag("port", 0).flag("tcpport", 0).flag("udpport", 0);
                setup.flag("bootstrap.addr", &join_addr)
            });
            head.wait_for_worker(&worker);
            send_to(head, &worker, 0);
            worker
        });
        let status = head.get("/v1/dnt/peers_status").expect(200).json();
        let is_from_the_gateway = |peer: &&serde_json::Value| {
            let address = peer["address"].as_str().unwrap_or_default();
            peer["path"] == path && address.starts_with("/ip4/203.0.113.1/")
        };
        let peers = status["peers"].as_array().unwrap().iter();
        assert_eq!(peers.filter(is_from_the_gateway).count(), 2, "{status}");

        send_to(head, &busy, PROMPT);
        of_the_busy = Some(once(head, &busy.id, bytes_sent, PROMPT));
        let quiet = once(head, &idle.id, bytes_sent, 1);
        assert!(
            count(quiet.pointer(bytes_sent).unwrap()) < CHATTER,
            "{quiet}"
        );
    });
    of_the_busy.unwrap()
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn workers_that_dial_back_through_one_nat_stay_apart() {
    let figures = stay_apart("direct", "tcp");
    assert!(count(&figures["connects"]) >= 2, "{figures}");
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn so_do_workers_on_websockets() {
    stay_apart("mesh", "websocket");
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn so_do_workers_on_quic_whose_datagrams_are_counted_one_by_one() {
    let figures = stay_apart("mesh", "quic");
    let quic = &figures["quic"];
    // They leave in batches, and none is longer than the network's 1,500 bytes.
    assert!(count(&quic["datagrams_sent"]) > PROMPT / 1500, "{quic}");
    assert!(count(&quic["datagrams_received"]) > 0, "{quic}");
    assert!(
        (1..CHATTER).contains(&count(&quic["bytes_received"])),
        "{quic}"
    );
    assert!(count(&figures["bytes_sent"]) < CHATTER, "{figures}");
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn a_relayed_worker_is_attributed_to_its_relay() {
    with_a_head("mesh", |public, head| {
        let cluster = Cluster::new(public);
        let relay = cluster.relay(head);
        let host = cluster.compute_node(1);
        let worker = worker_on(&host, "m", |setup| setup.joining(&relay));
        head.wait_for_worker(&worker);
        send_to(head, &worker, PROMPT);
        assert!(once(head, &relay.id, "/bytes_sent", PROMPT)["relay"].is_null());
        let relayed = figures(head, &worker.id);
        assert_eq!(relayed["relay"], relay.id);
        assert_eq!(relayed["bytes_sent"], 0);
        assert!(count(&relayed["rtt_us"]) > 0);
        let from_inside = host.run(|| once(&worker, &head.id, "/rtt_us", 1));
        assert_eq!(from_inside["relay"], relay.id);
    });
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn firewalls_before_the_http_ports_show_as_failed_connects_at_both_ends() {
    with_a_head("auto", |public, head| {
        let host = public.host(WORKER);
        host.disturb(&format!("tcp dport {HTTP_PORT} reject with tcp reset"));
        host.nft(&format!(
            "add rule inet fault outbound oif != lo tcp dport {HTTP_PORT} reject with tcp reset"
        ));
        let worker = serving_on(&host, head);
        assert_eq!(once(head, &worker.id, "/connects", 1)["failed_connects"], 0);
        send_to(head, &worker, 0);
        once(head, &worker.id, "/failed_connects", 1);
        host.run(|| once(&worker, &head.id, "/failed_connects", 1));
    });
}
