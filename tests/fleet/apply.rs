//! `apply` on real SLURM.

use std::collections::BTreeSet;

use serde_json::json;

use super::slurm::{OUTSIDE, World, sim, tools};
use crate::support::{Process, Request, assert_has, wait_until};

const SETTLED: &str = "No changes needed. Fleet is at desired state.";

pub(crate) fn llama(model: &str) -> String {
    format!(
        "{0}/llama/bin/llama-server -m {0}/smollm2.gguf --alias {model} --port $SERVICE_PORT \
         -t 1 -np 1 -c 256 --no-warmup",
        tools().display()
    )
}

/// Returns the peer ID of the worker that answered.
#[track_caller]
fn ask(world: &World, model: &str) -> String {
    let body =
        json!({"model": model, "prompt": "One, two, three,", "max_tokens": 2, "temperature": 0});
    let request = Request::post("/v1/service/llm/v1/completions", body.to_string());
    let response = world.head.send(&request).expect(200);
    assert_eq!(response.json()["model"], model);
    assert_has(
        response.json()["choices"][0]["text"].as_str().unwrap(),
        "four",
    );
    response.worker()
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_fleet_of_llama_servers_follows_its_file() {
    let world = World::start();
    let (desk, first, second) = (&world.desk, llama("first"), llama("second"));
    world.build_image("~/engine.sif");
    world.use_apptainer("pull_if_missing: false");
    let route_out = world.shell(&format!("srun ip route get {OUTSIDE} || true"));
    assert_has(&route_out, "unreachable");

    world.want(&[(&first, "small", 1)]);
    let plan = desk.run("apply fleet.yaml --dry-run");
    assert_has(&plan, "Fleet file: fleet.yaml\nClusters: alpha\n");
    assert_has(&plan, "  alpha: 0 running jobs\n");
    assert_has(
        &plan,
        "Planned actions (1):\n  + deploy test (small) on alpha\n\n(dry run - no",
    );
    assert!(!world.path("home/opentela").exists());

    desk.write("ssh.log", "");
    let said = desk.run("apply fleet.yaml");
    assert_has(&said, "+ deploy test on alpha: OK (job 2)");
    assert_has(
        &said,
        "`relay.peer_id` is 12D3KooW..., but the relay is 12D3KooW",
    );
    assert_eq!(desk.read("ssh.log").lines().count(), 1);
    world.wait_for_serving(&[2]);
    ask(&world, "first");
    assert_has(&desk.run("apply fleet.yaml"), SETTLED);
    assert_eq!(world.queue(), [2]);

    // Both replicas are on n1.
    assert!(!world.apply(&[(&first, "small", 2)]).contains("uploading"));
    world.wait_for_serving(&[2, 3]);
    let mut answered = BTreeSet::new();
    wait_until("both replicas have answered", || {
        answered.insert(ask(&world, "first"));
        answered.len() == 2
    });
    assert_has(
        &world.apply(&[(&first, "small", 1)]),
        "- cancel job 3 on alpha: OK",
    );
    world.wait_for_queue(&[2]);

    // The new command runs on two nodes, each of which records what it was told.
    let record = "test -e /inside-the-image && \
        echo $MASTER_ADDR $MASTER_PORT $NNODES $SERVICE_PORT $CUDA_VISIBLE_DEVICES $HF_HOME \
        $HOSTNAME \
        >/scratch/rank-$NODE_RANK; ((NODE_RANK == 0)) || exec sleep 600";
    let spread = format!("{record}; {second}");
    world.apply(&[(&spread, "pair", 1)]);
    world.wait_for_queue(&[4]);
    world.wait_for_serving(&[4]);
    ask(&world, "second");
    assert_eq!(world.head.models(), ["second"]);
    wait_until("rank 1 has started", || {
        world.read("scratch/rank-1").ends_with('\n')
    });
    let ranks = ["scratch/rank-0", "scratch/rank-1"].map(|file| world.read(file));
    let [zero, one] = [0, 1].map(|rank| ranks[rank].split_whitespace().collect::<Vec<_>>());
    let cache = world.path("scratch/models");
    assert_eq!([zero[6], one[6]], ["n1", "n2"]);
    for told in [&zero, &one] {
        assert_eq!(told[..3], ["n1", zero[1], "2"]);
        assert!(
            [told[1], told[3]]
                .iter()
                .all(|port| port.parse::<u16>().is_ok())
        );
        assert_eq!(
            (told[4].split(',').count(), told[5]),
            (4, cache.to_str().unwrap())
        );
    }
    assert_has(&desk.run("apply fleet.yaml"), SETTLED);

    assert_has(&world.apply(&[]), "- cancel job 4 on alpha: OK");
    world.wait_for_queue(&[]);
    world.wait_for_serving(&[]);
    assert_eq!(
        world.shell("ps -e -o comm= | grep -c -e llama -e ^sleep || true"),
        "0"
    );
    assert_has(&desk.run("apply fleet.yaml"), SETTLED);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn only_this_fleets_jobs_are_replaced_or_removed() {
    let world = World::start();
    let desk = &world.desk;
    world.want(&[("serve", "held", 1)]);
    desk.write("other/fleet.yaml", &desk.read("fleet.yaml"));
    desk.run("apply other/fleet.yaml");
    Process::run(&mut world.start_job("serve", "--preset held"));
    let name = world.shell("squeue --noheader --jobs=1 --format=%j");
    for name in [&*name, "opentela-other-12345678", "training"] {
        world.shell(&format!("sbatch --hold --job-name={name} --wrap=true"));
    }

    let said = desk.run("apply fleet.yaml");
    assert_has(
        &said,
        &format!("job 1 ({name}) stays: it belongs to fleet fleet_"),
    );
    assert_has(
        &said,
        &format!("job 2 ({name}) stays: it belongs to otela-fleet start"),
    );
    assert_has(&said, "- cancel job 3 on alpha: OK (OpenTela submitted it");
    assert_eq!(world.queue(), [1, 2, 4, 5, 6]);

    desk.configure("12:00:00", "11:00:00");
    assert_has(
        &desk.run("apply fleet.yaml"),
        "- cancel job 6 on alpha: OK (its settings",
    );
    assert_eq!(
        world.shell("squeue --noheader --jobs=7 --format=%l"),
        "11:00:00"
    );

    // This machine has no memory of the fleet, and the file no longer names the cluster.
    std::fs::remove_dir_all(desk.path("home/.local")).unwrap();
    world.apply(&[]);
    assert_eq!(world.queue(), [1, 2, 4, 5]);

    desk.fails("stop alpha 5", "no opentela-* job 5");
    assert_has(
        &desk.run("stop alpha"),
        &format!("  Cancelled job 1 ({name})"),
    );
    assert_eq!(world.queue(), [5]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_failure_is_reported_and_costs_no_job() {
    let world = World::start();
    let desk = &world.desk;
    world.apply(&[(&sim("m"), "small", 1), ("serve", "held", 1)]);
    world.wait_for_serving(&[1]);

    world.want(&[(&sim("m"), "small", 1), ("other", "held", 1)]);
    world.shim(
        "squeue",
        "echo 'Unable to contact slurm controller' >&2; exit 1",
    );
    let said = desk.fail("apply fleet.yaml");
    assert_has(
        &said,
        "alpha: ERROR, left alone - squeue failed: Unable to contact",
    );
    assert!(!said.contains(SETTLED));
    assert_eq!(world.queue(), [1, 2]);
    world.remove_shim("squeue");

    world.shim(
        "scancel",
        "echo 'scancel: error: Access/permission denied' >&2",
    );
    desk.fails(
        "apply fleet.yaml",
        "- cancel job 2 on alpha: FAILED - scancel: error",
    );
    assert!(!desk.fail("stop alpha 2").contains("Cancelled"));
    world.remove_shim("scancel");

    // The clusters that can be read are still served.
    for host in ["down", "stranger"] {
        desk.add_cluster(host);
        let entry = format!("  - {{cluster: {host}, backend: b, cmd: serve, preset: held}}\n");
        desk.write("fleet.yaml", &(desk.read("fleet.yaml") + &entry));
    }
    let said = desk.fail("apply fleet.yaml");
    assert_has(&said, "Connection refused");
    assert_has(&said, "Host key verification failed");
    assert_eq!(world.queue(), [1, 3]);

    desk.configure("partition: gpu", "partition: gone");
    world.want(&[(&sim("m"), "small", 1)]);
    let said = desk.fail("apply fleet.yaml");
    assert_has(
        &said,
        "+ deploy test on alpha: FAILED - sbatch: error: invalid partition",
    );
    assert_has(&said, "- cancel job 1 on alpha: FAILED - kept");
    world.head.chat("m").expect(200);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn applies_that_race_or_are_killed_leave_no_duplicates() {
    let world = World::start();
    world.want(&[("serve", "held", 3)]);
    for mut apply in [(); 3].map(|()| world.desk.spawn("apply fleet.yaml")) {
        assert!(apply.wait().success());
    }
    assert_eq!(world.queue(), [1, 2, 3]);

    // The killed apply's sbatch is still under way when the next one looks at the queue.
    let slow =
        "touch ~/submitting; until [[ -e ~/go ]]; do sleep 0.1; done; /usr/bin/sbatch \"$@\"";
    world.shim("sbatch", slow);
    world.want(&[("serve", "held", 5)]);
    let mut killed = world.desk.spawn("apply fleet.yaml");
    wait_until("sbatch is called", || {
        world.path("home/submitting").exists()
    });
    killed.kill();
    let mut rerun = world.desk.spawn("apply fleet.yaml");
    rerun.wait_for_log("waiting for another otela-fleet");
    world.shell("touch ~/go");
    assert!(rerun.wait().success());
    assert_eq!(world.queue(), [1, 2, 3, 4, 5]);
}
