//! Jobs that real SLURM preempts or requeues.

use super::desk::WATCH;
use super::slurm::{World, sim};
use crate::support::{assert_has, wait_until};

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn preempted_jobs_drain_in_their_grace_time_and_get_successors() {
    let world = World::start();
    world.desk.configure("partition: gpu", "partition: spare");
    world.desk.configure("partition: null", "partition: spare");
    // Like a real engine, it stops on TERM, on every node.
    let engine = |model| {
        format!(
            "trap 'echo TERM; exit 1' TERM; {} --decode-rate 10 & wait",
            sim(model)
        )
    };
    world.want(&[(&engine("one"), "small", 1), (&engine("two"), "pair", 1)]);
    let mut watch = world.desk.spawn(WATCH);
    world.wait_for_serving(&[1, 2]);
    let streams = ["one", "two"].map(|model| world.stream(model, 220));

    world.shell("sbatch --nodes=2 --gpus-per-node=8 --output=/dev/null --wrap=true");
    watch.wait_for_log("OK (job 5)");
    for mut stream in streams {
        assert_has(&stream.response().expect(200).text(), "data: [DONE]");
    }
    world.wait_for_serving(&[4, 5]);
    for job in [1, 2] {
        let log = world.desk.run(&format!("logs alpha {job}"));
        assert_has(&log, "The job is about to end");
        assert_has(&log, "the otela node has left");
    }
    assert!(!watch.log().contains("unasked"));
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_requeued_job_adds_to_its_log() {
    let world = World::start();
    world.apply(&[("echo begun; exec sleep 600", "small", 1)]);
    let starts = || {
        world
            .read("home/logs/opentela_1.out")
            .matches("begun")
            .count()
    };
    wait_until("it has begun", || starts() == 1);
    world.shell("scontrol requeue 1");
    // SLURM would wait two minutes, and refuses a job's credential for some seconds.
    wait_until("it has begun again", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        world.shell("scontrol release 1; scontrol update JobId=1 StartTime=now || true");
        starts() == 2
    });
}
