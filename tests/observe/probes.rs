//! `otela probe` and `/v1/probe`.

use otela_common::PeerId;
use serde_json::{Value, json};

use crate::support::sites::{Cluster, HEAD, deployed, head_at, on_the_head_host, worker_on};
use crate::support::{Node, Request, Response, Setup, wait_until};

/// Runs the command beside `node`. Returns what it printed, having checked its status against that.
fn probe(node: &Node, target: &str, flags: &str) -> Value {
    let mut command = node.command(&["probe", "--target", target]);
    let output = command.args(flags.split_whitespace()).output().unwrap();
    let reply: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(
        output.status.code(),
        Some((reply["ok"] != true).into()),
        "{reply}"
    );
    reply
}

fn run(node: &Node, body: Value) -> Response {
    node.try_admin("POST /v1/probe/run", body)
}

#[test]
fn each_kind_measures_a_peer_that_was_not_even_connected() {
    let head = Setup::head().start();
    let [near, far] = [(); 2].map(|()| head.add_worker("m"));
    assert_ne!(near.status_of(&far.id)["connectedness"], "Connected");
    for (flags, kind, count) in [
        ("", "latency", 20),
        ("--kind libp2p_ping --count 3", "libp2p_ping", 3),
    ] {
        let reply = probe(&near, &far.id, flags);
        assert!(reply["ok"] == true && reply["kind"] == kind, "{reply}");
        let metrics = &reply["metrics"];
        assert_eq!(metrics["samples_ns"].as_array().unwrap().len(), count);
        let times =
            ["min_ns", "p50_ns", "p95_ns", "max_ns"].map(|it| metrics[it].as_u64().unwrap());
        assert!(
            times[0] > 0 && times.is_sorted() && metrics["failed_samples"] == 0,
            "{reply}"
        );
    }
    let reply = probe(
        &near,
        &far.id,
        "--kind throughput --count 2 --bytes 1000001",
    );
    assert_eq!(reply["metrics"]["bytes_received"], 2_000_002);
    assert!(reply["metrics"]["iterations"][1]["mbps"].as_f64() > Some(0.0));
    let reply = probe(&head, &far.id, "--kind holepunch");
    assert!(
        reply["connectedness"] == "Connected" && reply["attempts"] == 0,
        "{reply}"
    );
    assert_eq!(far.engine.call_count(), 0);
}

#[test]
fn a_probe_that_fails_says_why_and_ends_in_time() {
    let (head, [mut worker]) = Setup::head().with_workers();
    let stranger = PeerId::random().to_base58();
    let error = |reply: Value| reply["error"].as_str().unwrap().to_owned();
    assert!(error(probe(&head, &stranger, "")).starts_with("no such peer"));
    assert!(error(probe(&head, &head.id, "")).starts_with("that is this node"));
    assert_eq!(
        probe(&head, &stranger, "--kind holepunch")["connectedness"],
        "NotConnected"
    );

    worker.node.process.freeze();
    let reply = run(&head, json!({"target": worker.id, "timeout_ms": 200}))
        .expect(200)
        .json();
    assert!(
        reply["ok"] == false && reply["metrics"]["failed_samples"] == 20,
        "{reply}"
    );
    assert_eq!(error(reply), "the time ran out");
}

#[test]
fn no_request_sizes_the_work() {
    let (head, [worker]) = Setup::head().with_workers();
    for (mut body, error) in [
        (json!({"target": null}), "target is required"),
        (json!({"target": "x"}), "unknown peer \"x\""),
        (json!({"kind": "flood"}), "unknown kind: flood"),
        (json!({"count": 1001}), "invalid count"),
        (json!({"count": -1}), "invalid count"),
        (json!({"bytes": 1u64 << 40}), "invalid bytes"),
        (json!({"timeout_ms": 600_001}), "invalid timeout_ms"),
        (
            json!({"kind": "throughput", "count": 1000}),
            "too many bytes",
        ),
    ] {
        body.as_object_mut()
            .unwrap()
            .entry("target")
            .or_insert(json!(worker.id));
        assert_eq!(run(&head, body).refusal(400), error);
    }

    let echo = |bytes: &str| {
        Request::get(&format!("/v1/probe/echo?bytes={bytes}")).bearer(&head.admin_token)
    };
    assert!(head.send(&echo("100000")).expect(200).body == [0; 100_000]);
    assert_eq!(head.send(&echo("0")).expect(200).body, b"");
    assert_eq!(
        head.send_as_admin(&Request::get("/v1/probe/echo"))
            .refusal(400),
        "missing required query parameter: bytes"
    );
    for bytes in ["-1", "1073741825", "many"] {
        let error = head.send(&echo(bytes)).refusal(400);
        assert_eq!(error, "bytes must be an integer in [0, 1073741824]");
    }
    let unread = [(); 4].map(|()| {
        let mut download = head.begin(&echo("1073741824"));
        download.wait_for_text("\0");
        download
    });
    assert_eq!(
        run(&head, json!({"target": worker.id})).refusal(429),
        "too many probes"
    );
    drop(unread);
    wait_until("a place is free", || head.send(&echo("1")).status == 200);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_relayed_peer_is_measured_and_a_hole_is_punched_once_the_firewall_allows_it() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let [near, far] = ["203.0.113.1", "203.0.113.2"]
            .map(|gateway| Cluster::with_predictable_ports(public, gateway));
        let mut worker = worker_on(far.login_node(), "m", |setup| {
            setup.flag("loglevel", "debug").joining(&head)
        });
        let [near_host, far_host] = [near.login_node(), far.login_node()];
        for host in [near_host, far_host] {
            host.firewall(
                "",
                &format!("ip daddr {HEAD} accept; meta l4proto tcp reject with tcp reset"),
            );
        }
        near_host.run(|| {
            let node = deployed(Setup::new("dispatcher")).joining(&head).start();
            wait_until("there is a circuit", || {
                node.status_of(&worker.id)["connectedness"] == "Limited"
            });
            let reply = probe(
                &node,
                &worker.id,
                "--kind throughput --count 1 --bytes 500000",
            );
            assert!(reply["ok"] == true && reply["path"] == "relay", "{reply}");
            // The punch that the first circuit began has been given up, so any other is a probe's.
            worker.node.process.wait_for_log("Staying on the relay");
            let reply = probe(&node, &worker.id, "--kind holepunch --count 1");
            assert!(
                reply["ok"] == false && reply["connectedness"] == "Limited",
                "{reply}"
            );

            for host in [near_host, far_host] {
                host.nft("delete table inet firewall");
            }
            let reply = probe(&node, &worker.id, "--kind holepunch --count 20");
            assert!(
                reply["ok"] == true && reply["connectedness"] == "Connected",
                "{reply}"
            );
        });
    });
}
