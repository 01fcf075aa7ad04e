//! Which image a job runs, when `container.image` changes and `sif_path` does not.

use std::process::Command;

use super::slurm::{World, sim};
use crate::support::Process;

/// Serves `v1.sif` and `v2.sif` from the login node, and has jobs use the first.
fn start() -> (World, Process) {
    let world = World::start();
    for name in ["v1", "v2"] {
        world.build_image(world.path(&format!("scratch/{name}.sif")).to_str().unwrap());
    }
    let serve = format!(
        "busybox httpd -f -p 8080 -h {}",
        world.path("scratch").display()
    );
    let registry = Process::spawn("registry", &mut world.as_other(&serve));
    world.use_apptainer("image: http://10.77.0.10:8080/v1.sif");
    (world, registry)
}

/// Starts a job, and returns the name of the image that it runs in.
fn run_job(world: &World) -> String {
    let cmd = format!("cat /inside-the-image >/scratch/seen; {}", sim("m"));
    Process::run(&mut world.start_job(&cmd, "--preset small --wait"));
    let seen = world.read("scratch/seen");
    seen.trim().rsplit('/').next().unwrap().to_owned()
}

/// It changes if the file is written to or replaced.
fn stamp(world: &World) -> String {
    let mut stat = Command::new("stat");
    Process::run(
        stat.args(["-c", "%i %s %y"])
            .arg(world.path("home/engine.sif")),
    )
}

fn pulls(world: &World) -> String {
    world.shell("cat logs/*.err | grep -c 'otela-fleet: pulling' || true")
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_new_image_runs_while_the_old_one_stays_for_its_jobs() {
    let (world, _registry) = start();
    assert_eq!(run_job(&world), "v1.sif");
    world.shell("touch engine.sif");
    let before = stamp(&world);
    world.desk.configure("v1.sif", "v2.sif");
    assert_eq!([run_job(&world), run_job(&world)], ["v2.sif", "v2.sif"]);
    world.desk.configure("v2.sif", "v1.sif");
    assert_eq!(run_job(&world), "v1.sif");
    world.wait_for_serving(&[1, 2, 3, 4]);
    assert_eq!((stamp(&world), pulls(&world)), (before, "2".into()));
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_image_that_the_user_built_is_used_and_never_overwritten() {
    let (world, _registry) = start();
    world.build_image("~/engine.sif");
    let before = stamp(&world);
    assert_eq!(
        (run_job(&world), pulls(&world)),
        ("engine.sif".into(), "0".into())
    );
    world.desk.configure("v1.sif", "v2.sif");
    assert_eq!((run_job(&world), stamp(&world)), ("v2.sif".into(), before));
}

/// Such a pull left only the image and its lock.
#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_image_that_was_pulled_without_a_record_does_not_pass_for_another() {
    let (world, _registry) = start();
    world.shell(&format!(
        "cp {} engine.sif; touch engine.sif.lock",
        world.path("scratch/v1.sif").display()
    ));
    world.desk.configure("v1.sif", "v2.sif");
    assert_eq!(run_job(&world), "v2.sif");
}
