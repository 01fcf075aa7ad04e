//! `apply --watch` on real SLURM.

use super::desk::{OTELA, WATCH};
use super::slurm::{World, sim};
use crate::support::{Load, Process, Request, assert_has};

fn load(world: &World) -> Load {
    Load::start(world.head.addr, 2, &Request::chat("m"))
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_model_outlives_its_jobs_time_limit_with_no_failed_request() {
    let world = World::start();
    world.want(&[(&sim("m"), "brief", 1)]);
    // A minute is the shortest limit that SLURM has.
    world.desk.edit(
        "fleet.yaml",
        "replicas:",
        "renew_before: 40s\n    replicas:",
    );
    Process::run(&mut world.start_job(&sim("unwatched"), "--preset brief"));
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("job 2 is serving");
    let (load, first) = (load(&world), world.head.chat("m").worker());
    let reason = watch.wait_for_log("- cancel job 2 on alpha: OK");
    assert_has(&reason, "its time limit is near, and its successor serves");
    // By now, job 2's minute is over.
    watch.wait_for_log("- cancel job 4 on alpha: OK");
    load.wait_for_answers(4);
    load.expect_no_failure();
    assert_ne!(world.head.chat("m").worker(), first);
    assert!(!watch.log().contains("unasked"));

    // A job with no successor leaves in order, before SLURM cuts it off.
    let state = world.shell("squeue --noheader --states=all --jobs=1 --format=%T");
    assert_eq!(state, "COMPLETED");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn the_old_job_serves_until_an_edit_gives_one_that_works() {
    let world = World::start();
    // Without a head, the jobs' own word counts.
    let want = |cmd: &str| {
        let entry = format!("{{cluster: alpha, backend: test, preset: small, cmd: '{cmd}'}}");
        world
            .desk
            .write("fleet.yaml", &format!("deployments: [{entry}]"));
    };
    want(&sim("m"));
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("job 1 is serving");
    let load = load(&world);

    world.desk.write("fleet.yaml", "deployments: [");
    watch.wait_for_log("ignoring the edit: fleet.yaml:");
    want("echo no such model; exit 1");
    watch.wait_for_log("job 2 ended unasked; replacing it in 5s");
    watch.wait_for_log("job 3 ended unasked; replacing it in 10s");
    assert_has(&watch.log(), "    no such model\n");
    want(&format!("{} --slots 9", sim("m")));
    watch.wait_for_log("- cancel job 1 on alpha: OK");
    world.wait_for_queue(&[4]);
    load.wait_for_answers(4);
    load.expect_no_failure();
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn what_dies_comes_back_once() {
    let world = World::start();
    world.want(&[(&sim("m"), "small", 1)]);
    let binary = world.desk.path("otela");
    std::os::unix::fs::symlink(OTELA, &binary).unwrap();
    world.desk.configure(OTELA, "./otela");
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("job 1 is serving");

    std::fs::remove_file(binary).unwrap();
    watch.wait_for_log("keeping the last binary");
    world.shim("squeue", "echo 'Socket timed out' >&2; exit 1");
    watch.wait_for_log("left alone: squeue failed: Socket timed out");
    world.remove_shim("squeue");
    world.shell("kill -KILL $(cat opentela/fleet/relay-*/pid); scancel --signal=KILL --full 1");
    watch.wait_for_log("job 2 is serving");
    world.head.chat("m").expect(200);
    assert_eq!(world.queue(), [2]);
    assert_eq!(world.desk.read("ssh.log").lines().count(), 1);

    world.want(&[]);
    world.wait_for_queue(&[]);
}
