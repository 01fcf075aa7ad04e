//! `bench overhead`: every contender must answer correctly, whatever its figures are.

use std::process::Command;

use serde_json::Value;

use super::{Bench, Report, number};
use crate::support::write_script;

const BRIEFLY: &str = "overhead --rounds 1 --duration 100ms --settle 10ms --json out.json";

/// The rows of the run, each of which must have passed its checks.
#[track_caller]
fn rows(bench: &Bench) -> Vec<Value> {
    let rows = bench.json("out.json")["rows"].as_array().unwrap().clone();
    for row in &rows {
        assert_eq!(row["failure"], Value::Null, "{row}");
    }
    rows
}

#[test]
fn our_own_contenders_are_measured() {
    let bench = Bench::new();
    let line = format!(
        "{BRIEFLY} --svg out.svg --scenario request-1k,candidates-10,threads,prefixes-1k \
         --contender otela,otela-epoll,otela-mesh,otela-two-threads,otela-cache-aware,random,round-robin,shortest-queue"
    );
    bench
        .run(&line)
        .expect(0)
        .says("otela-mesh / otela")
        .says("not judged");
    let rows = rows(&bench);
    assert_eq!(rows.len(), 10);
    for row in rows {
        let [head, all] =
            ["cpu_us", "cpu_with_workers_us"].map(|name| number(&row["figures"][name]["median"]));
        assert!(0.0 < head && head < all, "{row}");
    }
    assert!(bench.read("out.svg").contains(">otela-epoll<"));
}

#[test]
fn another_build_is_measured_beside_this_one() {
    let bench = Bench::new();
    let line = format!("{BRIEFLY} --scenario request-64k --contender otela-epoll,baseline-epoll");
    bench.run(&line).expect(1).says("needs --baseline");

    let otela = env!("CARGO_BIN_EXE_otela");
    let script = format!("echo \"$@\" >> calls\nexec '{otela}' \"$@\"");
    write_script(&bench.dir.path().join("other"), &script);
    let report = bench.run(&format!("{line} --baseline ./other"));
    report.expect(0).says("otela-epoll / baseline-epoll");
    assert_eq!(rows(&bench).len(), 2);
    let calls = bench.read("calls");
    assert_eq!(
        calls.matches("dataplane.driver=epoll").count(),
        2,
        "{calls}"
    );
}

#[test]
fn a_head_is_measured_with_keys_and_with_https() {
    let bench = Bench::new();
    let line =
        format!("{BRIEFLY} --scenario keys,https --contender otela,otela-guarded,otela-https");
    let report = bench.run(&line).expect(0).says("otela-guarded / otela");
    report.says("needs nginx-https and nginx-https-tls");
    assert_eq!(rows(&bench).len(), 3);
}

#[test]
fn a_missing_peer_is_named() {
    let bench = Bench::new();
    let line =
        format!("{BRIEFLY} --peers nowhere --scenario latency --contender otela,vllm-router");
    let report = Report::of(bench.command(&line).env("PATH", "nowhere"));
    report
        .expect(0)
        .says("Missing peer: vllm-router")
        .says("needs sglang-router and vllm-router");
    assert!(rows(&bench)[0]["figures"]["added_latency_us"].is_object());
}

#[test]
fn without_valgrind_it_says_that_instructions_are_not_counted() {
    let bench = Bench::new();
    for (scenarios, status) in [("instructions", 1), ("instructions,request-1k", 0)] {
        let line = format!("{BRIEFLY} --scenario {scenarios} --contender otela-epoll");
        let report = Report::of(bench.command(&line).env("PATH", "nowhere"));
        report.expect(status).says("needs valgrind");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn the_instructions_of_a_request_do_not_depend_on_how_many_are_counted() {
    // The count includes the head's timed work, of which a short run on a busy machine has much.
    let _alone = super::MACHINE.write();
    let bench = Bench::new();
    let [few, many] = ["500ms", "1500ms"].map(|duration| {
        let line = format!(
            "overhead --scenario instructions --rounds 1 --duration {duration} --json out.json"
        );
        bench.run(&line).expect(0).says("instructions: otela-epoll");
        number(&rows(&bench)[0]["figures"]["instructions"]["median"])
    });
    assert!(
        few > 10_000.0 && (0.8..1.25).contains(&(few / many)),
        "{few} and {many}"
    );
}

/// Runs with the real home folder, where the peers are.
fn run_with_peers(bench: &Bench, selection: &str) -> Vec<Value> {
    let mut command = bench.command(&format!("{BRIEFLY} {selection}"));
    let report = Report::of(command.env("HOME", std::env::home_dir().unwrap())).expect(0);
    assert!(!report.text.contains("Missing peer"), "{}", report.text);
    rows(bench)
}

#[test]
#[ignore = "needs the peers that bench/install-peers.sh installs"]
fn every_peer_passes_requests_and_streams() {
    let _shared = super::MACHINE.read();
    let rows = run_with_peers(
        &Bench::new(),
        "--scenario request-64k,events,http2,http2-events",
    );
    assert_eq!(rows.len(), 24);
    for row in rows {
        assert!(number(&row["figures"]["cpu_us"]["median"]) > 0.0, "{row}");
    }
}

#[test]
#[ignore = "needs nginx, and root for eBPF"]
fn https_is_measured_against_nginx_and_ebpf_where_it_is_allowed() {
    let _shared = super::MACHINE.read();
    let bench = Bench::new();
    assert_eq!(run_with_peers(&bench, "--scenario https,ebpf").len(), 5);

    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", env!("CARGO_BIN_EXE_otela"), "bench"]);
    command.args(BRIEFLY.split(' ')).arg("--scenario=ebpf");
    let report = Report::of(command.current_dir(&bench.dir)).expect(0);
    report.says("otela-ebpf is not measured");
}

#[test]
#[ignore = "needs nginx, and a hard limit of 13,000 open files"]
fn the_large_scenarios_run() {
    let _shared = super::MACHINE.read();
    let selection = "--scenario memory,candidates-1000,thin-requests,burst-bodies \
                     --contender otela,shortest-queue,nginx";
    let rows = run_with_peers(&Bench::new(), selection);
    assert_eq!(rows.len(), 6);
    assert!(number(&rows[2]["figures"]["kib_per_stream"]["median"]) > 0.0);
    assert!(rows[5]["figures"]["memory_kept_percent"].is_object());
}

#[test]
#[ignore = "needs nginx, and root to mount tracefs"]
fn system_calls_and_allocations_are_counted() {
    let _shared = super::MACHINE.read();
    let bench = Bench::new();
    let script = format!(
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; \
         exec \"$0\" bench {BRIEFLY} --scenario counts --contender otela,nginx"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_otela")]);
    Report::of(command.current_dir(&bench.dir)).expect(0);
    let rows = rows(&bench);
    let count = |row: usize, name: &str| number(&rows[row]["figures"][name]["median"]);
    assert!(count(0, "system_calls") > 0.0);
    // nginx reads and writes on each side, and takes a new pool for each request.
    assert!((3.0..30.0).contains(&count(1, "system_calls")));
    assert!(count(1, "allocations") >= 1.0);
}
