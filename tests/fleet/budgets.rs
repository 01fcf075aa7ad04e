//! Fleets with budgets, on real SLURM.

use serde_json::{Value, json};

use super::desk::{OWN_TOKEN, WATCH};
use super::slurm::{CLUSTER_FILE, World, completion, sim};
use crate::support::{ADMIN_TOKEN, Load, Setup, assert_has, wait_until};

/// Has `sbatch` note how many jobs the queue holds before each submission.
fn count_at_submissions(world: &World) {
    let count = "[[ $* == *--test-only* ]] || squeue --noheader | wc -l >>~/counts";
    world.shim("sbatch", &format!("{count}; exec /usr/bin/sbatch \"$@\""));
}

fn most_jobs(world: &World) -> Option<usize> {
    let counts = world.read("home/counts");
    counts
        .lines()
        .map(|it| it.parse::<usize>().unwrap() + 1)
        .max()
}

fn workers_of(world: &World, model: &str) -> usize {
    let serves = |it: &&Value| it["service"][0]["identity_group"][0] == format!("model={model}");
    world.workers().iter().filter(serves).count()
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn two_models_share_a_budget_and_the_replicas_follow_the_demand_with_no_failed_request() {
    let world = World::start();
    let second = world.add_head(Setup::head());
    count_at_submissions(&world);
    world.desk.write(OWN_TOKEN, ADMIN_TOKEN);
    // A client gets at most two answers a second. What a replica of `b` serves has to be learnt.
    let entry = |model: &str, capacity: Option<u32>| {
        json!({"cluster": "alpha", "backend": model, "preset": "small", "model": model,
            "cmd": format!("{} --decode-rate 20", sim(model)), "capacity": capacity,
            "replicas": {"max": 3, "cool_down": "6s", "requests_each": 2}})
    };
    let file = json!({"name": "shared", "head": [world.head.url(), second.url()],
        "budgets": {"alpha": {"gpus": 3}}, "deployments": [entry("a", Some(4)), entry("b", None)]});
    world.desk.write("fleet.yaml", &file.to_string());
    let mut watch = world.desk.spawn(WATCH);
    let request = |model| completion(model, 10, false);
    wait_until("both are listed", || second.models() == ["a", "b"]);
    wait_until("both have come", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let ask = |model| [&world.head, &second].map(|head| head.send(&request(model)).status);
        ["a", "b"].map(ask) == [[200; 2]; 2]
    });

    let steady = ["a", "b"].map(|model| Load::start(world.head.addr, 1, &request(model)));
    for (busy, replicas) in [("a", [2, 1]), ("b", [1, 2])] {
        let crowd = Load::start(second.addr, 8, &request(busy));
        wait_until("the replicas follow", || {
            ["a", "b"].map(|it| workers_of(&world, it)) == replicas
        });
        crowd.wait_for_answers(20);
        crowd.expect_no_failure();
    }
    steady.into_iter().for_each(Load::expect_no_failure);
    assert_eq!(most_jobs(&world), Some(3));
    let plan = world.desk.run("plan fleet.yaml --demand b=1 --json");
    let learnt = &serde_json::from_str::<Value>(&plan).unwrap()["deployments"][1]["capacity"];
    assert!(learnt.as_f64() > Some(0.0));
    watch.wait_for_log("draining the last replica of b: nobody has asked for it");
    assert!(!watch.log().contains("unasked"));
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_plain_apply_replaces_jobs_within_the_budget() {
    let world = World::start();
    count_at_submissions(&world);
    // `sbatch --test-only` uses up an ID.
    for (model, serving) in [("old", 1), ("new", 3)] {
        world.want(&[(&sim(model), "small", 1)]);
        world.desk.edit(
            "fleet.yaml",
            "deployments:",
            "budgets: {alpha: {gpus: 1}}\ndeployments:",
        );
        world.desk.run("apply fleet.yaml");
        world.wait_for_serving(&[serving]);
    }
    assert_eq!(most_jobs(&world), Some(1));

    world
        .desk
        .configure("partition: gpu", "partition: misspelt");
    world.desk.fails(
        "apply fleet.yaml",
        "cancel job 3 on alpha: FAILED - kept, since",
    );
    world.wait_for_serving(&[3]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_entry_that_asks_too_much_of_its_partition_gives_way_and_is_explained() {
    let world = World::start();
    let desk = &world.desk;
    let preset = "  too_long: {<<: *small, partition: short, time: 04:00:00}\n";
    desk.write(CLUSTER_FILE, &(desk.read(CLUSTER_FILE) + preset));
    let entry = |model: &str, preset: &str, min: u32, cost: u32| {
        json!({"cluster": "alpha", "backend": "test", "preset": preset, "model": model, "cost": cost,
            "cmd": sim(model), "replicas": {"min": min, "max": 1}})
    };
    let entries = [
        entry("m", "too_long", 0, 1),
        entry("m", "small", 0, 2),
        entry("n", "too_long", 1, 1),
    ];
    for budgets in [json!(null), json!({"alpha": {"gpus": 4}})] {
        let file = json!({"head": world.head.url(), "budgets": budgets, "deployments": entries});
        desk.write("fleet.yaml", &file.to_string());
        let watch = desk.spawn(WATCH);
        wait_until("the second entry serves", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            world.head.chat("m").status == 200
        });
        let status = desk.run("status");
        let passed_over = "test (too_long) for m: 0 wanted, 0 serving, 0 loading, 0 queued\n      \
                           held back: SLURM cannot start it (PartitionTimeLimit)";
        assert_has(&status, passed_over);
        assert_has(&status, "test (small) for m: 1 wanted, 1 serving");
        assert_has(&status, " cannot start: PartitionTimeLimit");
        let report = desk.fail("doctor alpha");
        let fault =
            "FAIL  preset too_long: it asks for 04:00:00, and partition short allows 2:00:00";
        assert_has(&report, fault);
        drop(watch);
        desk.run("stop alpha");
        world.wait_for_queue(&[]);
    }
}
