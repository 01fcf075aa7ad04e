//! `bench chaos`: a short run passes, planted defects fail it, and it leaves no process behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::Bench;
use crate::support::{Postgres, process_state, wait_until};

#[test]
#[ignore = "runs for over a minute, and needs postgresql"]
fn a_minute_of_faults_is_survived_on_both_drivers_and_with_every_feature() {
    let _no_large_scenario = super::MACHINE.read();
    let database = Postgres::start();
    let everything = format!("--resume --http2 --store {}", database.url());
    std::thread::scope(|scope| {
        for (flags, also) in [
            ("--seed 1 --driver auto".to_owned(), "At rest"),
            (
                format!("--seed 2 --driver epoll {everything}"),
                "right to the token",
            ),
        ] {
            scope.spawn(move || {
                let flags = format!("chaos {flags} --duration 1m --rate 15");
                let report = Bench::new()
                    .run(&flags)
                    .expect(0)
                    .says("failed with no healthy worker")
                    .says("failed while the head was down")
                    .says("left by the client")
                    .says(also)
                    .says("Passed.");
                for nothing in ["logged 0 resumed", "with 0 requests must be right"] {
                    assert!(!report.text.contains(nothing), "{}", report.text);
                }
            });
        }
    });
}

#[test]
#[ignore = "needs iproute2 and root"]
fn faults_are_survived_over_a_delaying_path() {
    let _no_large_scenario = super::MACHINE.read();
    let flags = "chaos --duration 10s --rate 10 --rtt 40ms --loss 1%";
    let report = Bench::new().run(flags).expect(0);
    let report = report.says("40ms there and back").says("Passed.");
    assert!(!report.text.contains("and 0 lost"), "{}", report.text);
}

#[test]
fn each_planted_defect_fails_the_run() {
    let _no_large_scenario = super::MACHINE.read();
    let flags = "chaos --duration 5s --patience 6s --rate 40 --plant replies --plant leaks";
    let bench = Bench::new();
    bench
        .run(flags)
        .expect(1)
        .says("mixed up: request")
        .says("duplicated: request")
        .says("cut without an error: request")
        .says("failed beside a healthy worker: request")
        .says("hang: request")
        .says("not at rest: head-0 counts requests in flight and holds")
        .says("more file descriptors and holds")
        .says("MiB more memory")
        .says("not at rest: engine-1 counts requests in flight")
        .says(", back at")
        .says(&format!("The logs are in {}", bench.dir.path().display()));
}

#[test]
fn no_process_outlives_an_interrupted_or_killed_run_even_if_frozen() {
    let _no_large_scenario = super::MACHINE.read();
    for signal in [Signal::INT, Signal::KILL] {
        let bench = Bench::new();
        let mut command = bench.command("chaos --duration 1m");
        let mut run = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "Load and faults begin"));
        let list = format!("/proc/{0}/task/{0}/children", run.id());
        let mut children = Vec::new();
        wait_until("a process is frozen", || {
            let pids = fs::read_to_string(&list).unwrap();
            children = pids.split_whitespace().map(str::to_owned).collect();
            children
                .iter()
                .any(|pid| process_state(pid).is_some_and(|it| it == "T"))
        });
        kill_process(Pid::from_child(&run), signal).unwrap();
        assert_eq!(
            run.wait().unwrap().code(),
            (signal == Signal::INT).then_some(1)
        );
        wait_until("every process has ended", || {
            children.iter().all(|pid| process_state(pid).is_none())
        });
    }
}
