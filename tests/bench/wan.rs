//! `bench wan`: the path does to packets what it says, and each way to a worker is really taken.
//! A busy machine only adds time, so every figure is checked from below.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::{Bench, Report, number};
use crate::support::{Process, wait_until};

/// With the real home folder, where nginx may be.
fn wan(bench: &Bench, flags: &str) -> Command {
    let mut command = bench.command(&format!("wan --json out.json {flags}"));
    command.env("HOME", std::env::home_dir().unwrap());
    command
}

#[track_caller]
fn rows(flags: &str) -> Vec<Value> {
    let bench = Bench::new();
    Report::of(&mut wan(&bench, flags)).expect(0);
    bench.json("out.json")["rows"].as_array().unwrap().clone()
}

fn ms(row: &Value) -> f64 {
    number(&row["ms"]["median"])
}

#[test]
#[ignore = "needs nginx, iproute2 and root"]
fn a_request_over_each_path_takes_a_round_trip() {
    let _shared = super::MACHINE.read();
    let rows = rows("--rtt 40ms --work request --duration 100ms");
    assert_eq!(rows.len(), 8);
    for row in &rows {
        assert!(ms(row) >= 40.0, "{row}");
        assert_eq!(row["rounds"][0]["packets"]["lost"], 0, "{row}");
        let ratio = number(&row["ratio"]) * ms(&rows[0]) / ms(row);
        assert!((ratio - 1.0).abs() < 1e-9, "{row}");
    }
}

#[test]
#[ignore = "needs nginx, iproute2 and root"]
fn handshakes_the_rate_and_loss_show_in_the_figures() {
    let _shared = super::MACHINE.read();
    let rows = rows(
        "--path nginx --work first-request,prompt,reply,events-loss \
         --rtt 40ms --bandwidth 20Mbit --loss 2% --duration 1s --idle 1ms",
    );
    let [first, prompt, reply, events] = &rows[..] else {
        panic!("{rows:?}")
    };
    assert!(ms(first) >= 80.0, "{first}");
    // 400 KiB take 164 ms at that rate.
    assert!(ms(prompt).min(ms(reply)) >= 200.0, "{prompt} {reply}");
    let count = |name: &str| number(&events["rounds"][0]["packets"][name]);
    let share = count("lost") / (count("lost") + count("delivered"));
    assert!((0.005..0.05).contains(&share), "{events}");
    // An event takes 20 ms, and one that is lost at least a round trip more.
    assert!(number(&events["rounds"][0]["p50_ms"]) >= 20.0, "{events}");
    assert!(number(&events["rounds"][0]["max_ms"]) >= 60.0, "{events}");
}

#[test]
#[ignore = "needs iproute2 and root"]
fn events_are_timed_beside_uploads() {
    let _shared = super::MACHINE.read();
    let rows = rows("--path direct --work events-upload --rtt 10ms --duration 400ms");
    assert!(ms(&rows[0]) >= 5.0, "{rows:?}");
    assert_eq!([&rows[0]["ratio"], &rows[0]["met"]], [&Value::Null; 2]);
}

#[test]
#[ignore = "needs iproute2 and root"]
fn a_node_that_fails_or_an_unknown_algorithm_fails_the_command() {
    for (flags, complaint) in [
        ("--set lb-policy=fastest", "upload relayed FAILED"),
        ("--congestion fastest", "the congestion control fastest"),
    ] {
        let flags = format!("--path relayed --work upload {flags}");
        let report = Report::of(&mut wan(&Bench::new(), &flags));
        report.expect(1).says(complaint);
    }
}

#[test]
#[ignore = "needs iproute2 and root"]
fn no_process_outlives_an_interrupted_or_killed_run() {
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let bench = Bench::new();
        let mut command = wan(&bench, "--path relayed --work first-request --idle 1h");
        let mut run = Process::spawn("bench", &mut command);
        let list = format!("/proc/{0}/task/{0}/children", run.pid());
        let is_node = |pid: &String| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline"));
            line.is_ok_and(|line| line.contains("\0start\0"))
        };
        let mut nodes = Vec::new();
        wait_until("the head, the relay and the worker run", || {
            let pids = fs::read_to_string(&list).unwrap();
            let pids = pids.split_whitespace().map(str::to_owned);
            nodes = pids.filter(is_node).collect();
            nodes.len() == 3
        });
        run.signal(signal);
        assert_eq!(run.wait().code(), (signal == libc::SIGINT).then_some(1));
        wait_until("every node has ended", || !nodes.iter().any(is_node));
    }
}

#[test]
fn it_names_what_the_machine_lacks() {
    let bench = Bench::new();
    let mut command = bench.command("wan --path direct");
    let report = Report::of(command.env("PATH", ""));
    report.expect(1).says("need iproute2");
}
