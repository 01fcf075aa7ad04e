//! `bench mesh` on a small mesh.

use std::fs;

use serde_json::Value;

use super::{Bench, Report};
use crate::support::{Connection, Process, Request, Setup};

const BRIEFLY: &str = "mesh --rounds 1 --json mesh.json";

/// The worst round.
fn figure(results: &Value, name: &str) -> Option<f64> {
    let mut figures = results["figures"].as_array().unwrap().iter();
    figures.find(|it| it["figure"] == name).unwrap()["worst"].as_f64()
}

#[test]
#[ignore = "needs iproute2, and root or user namespaces"]
fn every_figure_is_measured_and_idle_traffic_is_within_its_budget() {
    let _alone = super::MACHINE.write();
    let bench = Bench::new();
    // The idle time stays a whole renewal period: a shorter one can catch every timer at once.
    bench.run(&format!("{BRIEFLY} --workers 60")).expect(0);
    let results = bench.json("mesh.json");
    for row in results["figures"].as_array().unwrap() {
        let is_count = row["unit"] == "requests";
        assert_eq!(row["worst"].as_f64().unwrap() == 0.0, is_count, "{row}");
    }
    for name in ["few_workers_traffic", "traffic"] {
        let bytes = figure(&results, name).unwrap();
        assert!((100.0..=600.0).contains(&bytes), "{name}: {bytes}");
    }
    // A reset would be noticed at once, so this shows that packets were dropped.
    assert!(figure(&results, "loss").unwrap() > 3.0);
}

#[test]
fn without_a_namespace_the_rest_is_measured_on_loopback() {
    let bench = Bench::new();
    let mut command = bench.command(&format!("{BRIEFLY} --workers 3 --idle 1s"));
    Report::of(command.env("PATH", ""))
        .expect(0)
        .says("not measured idle traffic a worker")
        .says("need iproute2");
    let results = bench.json("mesh.json");
    assert_eq!(figure(&results, "loss"), None);
    assert_eq!(figure(&results, "leave_failures"), Some(0.0));
    assert!(figure(&results, "fresh_head").is_some());
}

#[test]
fn on_loopback_its_heads_admit_no_other_node_or_caller() {
    let bench = Bench::new();
    let mut command = bench.command("mesh --workers 1 --idle 1h");
    command.env("PATH", "");
    let mut process = Process::spawn("bench", &mut command);
    process.wait_for_log("Idling with ");
    let folder = fs::read_dir(&bench.dir).unwrap().next().unwrap().unwrap();
    let log = fs::read_to_string(folder.path().join("0.log")).unwrap();
    let logged = |label| {
        let (_, rest) = log.split_once(label).unwrap();
        rest.split_whitespace().next().unwrap()
    };

    let head = logged("HTTP listening on ").parse().unwrap();
    for request in [Request::chat("crowd"), Request::get("/v1/dnt/table")] {
        Connection::open(head).send(&request).expect(401);
    }
    let other = Setup::new("other").flag("bootstrap.addr", logged("--bootstrap.addr "));
    other
        .start()
        .process
        .wait_for_log("has another mesh secret");
}

#[test]
fn too_few_open_files_are_reported_before_anything_starts() {
    Bench::new()
        .run_after("ulimit -n 256", "mesh")
        .expect(1)
        .says("the limit is 256; raise it with ulimit -n");
}
