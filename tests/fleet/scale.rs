//! `apply --watch` following the heads' demand on real SLURM.

use std::time::Duration;

use serde_json::json;

use super::desk::WATCH;
use super::slurm::{World, completion, sim};
use crate::support::{Process, Setup, assert_has, wait_until};

const COOL_DOWN: Duration = Duration::from_secs(8);

/// Writes a fleet file in which `m` scales from 0 to 4.
fn want_range(world: &World, heads: &[String]) {
    let entry = json!({
        "cluster": "alpha", "backend": "test", "preset": "small", "model": "m",
        "cmd": format!("{} --decode-rate 20", sim("m")),
        "replicas": {"min": 0, "max": 4, "cool_down": format!("{}s", COOL_DOWN.as_secs())},
    });
    let file = json!({"head": heads, "deployments": [entry]});
    world.desk.write("fleet.yaml", &file.to_string());
}

fn scalings(watch: &Process) -> usize {
    watch.log().matches("] scaling m from").count()
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_model_comes_when_asked_for_grows_with_its_queue_and_goes_when_idle() {
    let patient = || Setup::head().set("routing.queue_timeout", "5m");
    let world = World::with_head(patient());
    let second = world.add_head(patient());
    let limited = "worker:\n  settings: {service.max_concurrency: 1}";
    world.desk.configure("worker:", limited);
    want_range(&world, &[world.head.url(), second.url()]);
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("+ start the relay on alpha: OK");
    assert_eq!(world.queue(), [0; 0]);

    assert_ne!(second.chat("m").status, 200);
    watch.wait_for_log("scaling m from 0 to 1");
    world.wait_for_serving(&[1]);
    wait_until("both heads know it", || second.models() == ["m"]);

    let endless = completion("m", 20000, true);
    let mut streams = [&world.head, &world.head, &second].map(|head| head.begin(&endless));
    world.wait_for_serving(&[1, 2, 3]);
    for stream in &mut streams {
        assert_eq!(stream.head().status, 200);
    }
    assert_eq!(world.queue(), [1, 2, 3]);

    // Nothing takes the jobs while a head is silent: not idleness, a restart or a plain apply.
    drop(second);
    watch.wait_for_log("no scaling down until every head answers");
    drop((streams, watch));
    assert_has(&world.desk.run("apply fleet.yaml"), "No changes needed");
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("job 3 is serving");
    std::thread::sleep(COOL_DOWN * 3 / 2);
    assert_eq!((world.queue(), scalings(&watch)), (vec![1, 2, 3], 0));

    want_range(&world, &[world.head.url()]);
    watch.wait_for_log("scaling m from 3 to 0");
    world.wait_for_queue(&[]);
    assert!(!watch.log().contains("unasked"));
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn rare_short_requests_keep_a_model() {
    let world = World::start();
    want_range(&world, &[world.head.url()]);
    world.desk.edit("fleet.yaml", "rate 20", "rate 0");
    let mut watch = world.desk.spawn(WATCH);
    watch.wait_for_log("+ start the relay on alpha: OK");
    assert_ne!(world.head.chat("m").status, 200);
    world.wait_for_serving(&[1]);
    for _ in 0..7 {
        world.head.chat("m").expect(200);
        std::thread::sleep(COOL_DOWN / 4);
    }
    assert_eq!((world.queue(), scalings(&watch)), (vec![1], 1));
}
