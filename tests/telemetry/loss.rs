//! One of two workers loses packets. `ss` is the witness: it prints each socket's `TCP_INFO`.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use super::cgroup::{Cgroup, Rights};
use super::figures::{count, figures, once, send_to, source};
use crate::support::sites::{HEAD, head_at, on_the_head_host, serving_on};
use crate::support::{Node, Process, wait_until};

const ADDRESSES: [&str; 2] = ["203.0.113.21", "203.0.113.22"];
const REQUESTS: u64 = 30;
const ONE_LOST_IN: u64 = 3;
/// More than a connection carries that loses the race between two dials, and that `ss` forgets.
const HANDSHAKE_BYTES: u64 = 8192;

const LEAST_LOSS: &str = r#"(module
  (import "otela_policy_v1" "loss" (func $loss (param i32) (result f64)))
  (func (export "pick") (param i32 i64) (result i32)
    (f64.lt (call $loss (i32.const 1)) (call $loss (i32.const 0)))))"#;

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn ebpf_singles_out_the_worker_that_loses_packets() {
    single_out(Rights::Minimal, "ebpf");
}

#[test]
#[ignore = "needs root, cgroup2, iproute2 and nftables"]
fn so_does_the_fallback_of_an_unprivileged_node() {
    single_out(Rights::None, "tcp_info");
}

fn single_out(rights: Rights, expected_source: &str) {
    let cgroup = Cgroup::new();
    let policy = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&policy, LEAST_LOSS).unwrap();
    std::os::unix::fs::chown(&policy, Some(65534), None).unwrap();
    on_the_head_host(|public, _| {
        let setup = head_at(HEAD).flag("lb-policy", format!("wasm:{}", policy.path().display()));
        let setup = setup.set("link.transport", "direct");
        let head = cgroup.confine(setup, rights).start();
        assert_eq!(source(&head), expected_source);
        let hosts = ADDRESSES.map(|address| public.host(address));
        let [sound, lossy] = hosts.each_ref().map(|host| {
            let worker = serving_on(host, &head);
            send_to(&head, &worker, 0);
            worker
        });

        hosts[1].disturb(&format!(
            "meta l4proto tcp meta length > 600 numgen inc mod {ONE_LOST_IN} == 0 drop"
        ));
        for _ in 0..REQUESTS {
            send_to(&head, &sound, 800);
            send_to(&head, &lossy, 800);
        }
        hosts[1].heal();

        let good = agreed_figures(&head, &sound, ADDRESSES[0]);
        let bad = agreed_figures(&head, &lossy, ADDRESSES[1]);
        let both = format!("{good}\n{bad}");
        assert!(
            count(&bad["retransmits"]) >= REQUESTS / ONE_LOST_IN,
            "{both}"
        );
        // A sound path has a few too, whenever an acknowledgement is late. They are no loss.
        assert!(
            count(&bad["retransmits"]) > 2 * count(&good["retransmits"]),
            "{both}"
        );
        assert!(bad["loss"].as_f64().unwrap() > 0.02, "{both}");
        wait_until("the sound worker shows no loss", || {
            figures(&head, &sound.id)["loss"].as_f64().unwrap() < 0.005
        });

        // Polling sees a round trip a second, and the programs see that of every request.
        let counts = good["rtt_histogram"]["counts"].as_array().unwrap();
        let samples: u64 = counts.iter().map(count).sum();
        let least = if rights == Rights::None { 1 } else { REQUESTS };
        assert!(samples >= least, "{good}");
        assert_eq!(good["quic"].is_null(), rights == Rights::None);

        for _ in 0..20 {
            assert_eq!(head.chat("m").expect(200).worker(), sound.id);
        }
    });
}

/// Heartbeats go on, so each count must lie between a reading before it and one after it.
fn agreed_figures(head: &Node, worker: &Node, address: &str) -> Value {
    for (ours, theirs, allowance) in [
        ("retransmits", "retrans", 0),
        ("segments_sent", "data_segs_out", 32),
        ("bytes_sent", "bytes_acked", HANDSHAKE_BYTES),
        ("bytes_received", "bytes_received", HANDSHAKE_BYTES),
    ] {
        // `retrans` is printed as those in flight, a slash, and the total.
        let total = |text: &String| text.rsplit('/').next().unwrap().parse::<u64>().unwrap();
        let witnessed = || ss(address, theirs).iter().map(total).sum::<u64>();
        let figures = once(head, &worker.id, &format!("/{ours}"), witnessed());
        let most = witnessed() + count(&figures["closes"]) * allowance;
        assert!(count(&figures[ours]) <= most, "{ours} > {most}: {figures}");
    }
    for (ours, theirs) in [("rtt_us", "rtt"), ("min_rtt_us", "minrtt")] {
        let mut seen = BTreeSet::new();
        wait_until(&format!("{ours} is that of a socket"), || {
            seen.extend(ss(address, theirs).iter().map(|text| {
                let millis: f64 = text.split('/').next().unwrap().parse().unwrap();
                (millis * 1000.0).round() as u64
            }));
            seen.contains(&count(&figures(head, &worker.id)[ours]))
        });
    }
    figures(head, &worker.id)
}

/// The field called `name`, of each open socket to `address` where it is not zero.
fn ss(address: &str, name: &str) -> Vec<String> {
    let arguments = ["-Htin", "state", "established", "dst", address];
    let sockets = Process::run(Command::new("ss").args(arguments));
    let fields = sockets.split_whitespace();
    let values = fields.filter_map(|field| field.strip_prefix(name)?.strip_prefix(':'));
    values.map(str::to_owned).collect()
}
