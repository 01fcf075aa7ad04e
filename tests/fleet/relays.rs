//! A second relay, and relays that are replaced under load.

use super::slurm::{World, completion, sim};
use crate::support::{Load, assert_has, wait_until};

const FIRST: &str = "opentela/fleet/relay-login-18905";
const SECOND: &str = "opentela/fleet/relay-second-10.77.0.10-28905";
const WITH_A_SECOND: &str = "relay:\n  second: {ssh_host: down, host_ip: 10.77.0.10, port: 28092, \
                             tcp_port: 28905, udp_port: 28820}";

fn slow_engine() -> String {
    format!("{} --decode-rate 10", sim("m"))
}

/// Changes the relays' settings and applies that, while a stream and other requests run.
fn replace_under_load(world: &World, folders: &[&str]) {
    let pids = || {
        Vec::from_iter(
            folders
                .iter()
                .map(|it| world.shell(&format!("cat {it}/pid"))),
        )
    };
    let (before, queue) = (pids(), world.queue());
    let load = Load::start(world.head.addr, 2, &completion("m", 1, false));
    // It takes about 20 seconds.
    let mut stream = world.stream("m", 200);

    world.desk.configure("/tmp/relay", "/tmp/relay-home");
    assert_has(
        &world.desk.run("apply fleet.yaml"),
        "+ start the relay on alpha: OK",
    );
    assert!(pids().iter().all(|pid| !before.contains(pid)));
    let survivors = format!(
        "ls -d /proc/{{{},}}/fd 2>/dev/null || true",
        before.join(",")
    );
    assert_ne!(world.shell(&survivors), "", "no relay waits for the stream");

    assert!(
        stream
            .response()
            .expect(200)
            .text()
            .ends_with("data: [DONE]\n\n")
    );
    wait_until("the old relays end", || world.shell(&survivors).is_empty());
    load.wait_for_answers(5);
    load.expect_no_failure();
    assert_eq!(world.queue(), queue);
}

/// Kills the first relay.
fn expect_both_jobs_to_use_the_second(world: &World) {
    world.shell(&format!("kill -KILL $(cat {FIRST}/pid)"));
    let record = world.shell(&format!("cat {SECOND}/started"));
    wait_until("both jobs are reached through the second", || {
        let workers = world.workers();
        let uses_it = |it: &serde_json::Value| {
            it["relay_peer"]
                .as_str()
                .is_some_and(|id| record.ends_with(id))
        };
        workers.len() == 2 && workers.iter().all(uses_it)
    });
    assert_eq!(world.queue(), [1, 2]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_only_relay_is_replaced_and_no_request_fails() {
    let world = World::start();
    world.apply(&[(&slow_engine(), "small", 1)]);
    world.wait_for_serving(&[1]);
    replace_under_load(&world, &[FIRST]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn jobs_use_a_second_relay_and_are_submitted_while_its_login_node_is_down() {
    let world = World::start();
    let (desk, engine) = (&world.desk, slow_engine());
    desk.configure("relay:", WITH_A_SECOND);
    world.want(&[(&engine, "small", 1)]);
    desk.fails("apply fleet.yaml", "has to start once");

    desk.configure("ssh_host: down", "ssh_host: alpha-2");
    desk.run("apply fleet.yaml");
    world.wait_for_serving(&[1]);
    assert_has(
        &desk.run("status"),
        "Relay: running\n  Second relay: running",
    );
    replace_under_load(&world, &[FIRST, SECOND]);

    desk.configure("ssh_host: alpha-2", "ssh_host: down");
    let said = world.apply(&[(&engine, "small", 2)]);
    assert_has(&said, "cannot look after the second relay");
    assert_has(&desk.run("status"), "Second relay: unreachable");
    world.wait_for_serving(&[1, 2]);

    expect_both_jobs_to_use_the_second(&world);
    desk.fails("doctor alpha", "second relay");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_job_that_is_submitted_while_the_second_relay_cannot_start_uses_it_later() {
    let world = World::start();
    let (desk, engine) = (&world.desk, sim("m"));
    let second = WITH_A_SECOND.replace("down", "alpha-2");
    desk.configure("relay:", &second);
    world.apply(&[(&engine, "small", 1)]);

    // slurmctld holds that port, and a start that fails leaves no record of the last one.
    world.shell(&format!("kill -KILL $(cat {SECOND}/pid)"));
    desk.configure("port: 28092", "port: 6817");
    let said = world.apply(&[(&engine, "small", 2)]);
    assert_has(&said, "the second relay is down");
    world.shell(&format!("test ! -e {SECOND}/started"));
    world.wait_for_serving(&[1, 2]);

    desk.configure("port: 6817", "port: 28092");
    desk.run("apply fleet.yaml");
    expect_both_jobs_to_use_the_second(&world);
}
