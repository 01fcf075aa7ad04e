//! The mesh secret that a fleet's nodes get, and the relay's identity.

use std::process::Command;

use super::desk::{Desk, FLEET, OTELA, OWN_SECRET, OWN_TOKEN, START, WATCH, fail, is_private};
use super::slurm::{CLUSTER_FILE, World, sim, sim_on_socket};
use crate::support::{MESH_SECRET, Process, Request, Setup, assert_has, create_key_in, wait_until};

const NO_SECRET: &str = "alpha: there is no mesh secret. Copy mesh-secret from a head's";
const OPEN: &str = "mesh: {open: true}\nworker:";

#[test]
fn without_a_mesh_secret_nothing_is_changed_and_jobs_can_still_be_stopped() {
    let desk = Desk::with_local_cluster();
    desk.remove(OWN_SECRET);
    desk.write("fleet.yaml", FLEET);
    for command in [START, "apply fleet.yaml", "apply fleet.yaml --watch"] {
        let said = desk.fail(command);
        assert_has(&said, NO_SECRET);
        assert_has(&said, OWN_SECRET);
    }
    let said = fail(desk.command(START).env("OF_MESH_SECRET", ""));
    assert_has(&said, "OF_MESH_SECRET holds 0 secrets");
    desk.write(OWN_SECRET, "\n");
    desk.fails(START, "mesh-secret holds 0 secrets");
    desk.remove(OWN_SECRET);
    assert_eq!(desk.read("ssh.log"), "");
    assert!(!desk.path("home/.local").exists());

    for command in [
        "validate",
        "validate fleet.yaml",
        "apply fleet.yaml --dry-run",
    ] {
        assert_has(&desk.run(command), &format!("warning: {NO_SECRET}"));
    }
    desk.script("bin/timeout", "exit 1");
    desk.fails("doctor alpha", &format!("FAIL  mesh: {NO_SECRET}"));

    desk.configure("worker:", "security: {mesh_secret_file: lost}\nworker:");
    desk.write(OWN_SECRET, MESH_SECRET);
    desk.fails(START, "gives no secret: cannot use lost");
    let job = "opentela-b-1|7|PENDING|0:00|1:00|1:00||Priority|\
               otela-fleet/1,fleet=prod,cluster=alpha,content=0,binary=0";
    desk.script("bin/squeue", &format!("echo '{job}'"));
    desk.script("bin/scancel", ":");
    desk.write("empty.yaml", "name: prod\ndeployments: []");
    for (command, result) in [
        ("status", "7  opentela-b-1"),
        ("logs alpha 7", "No logs"),
        ("stop alpha", "Cancelled job 7"),
        ("apply empty.yaml", "cancel job 7 on alpha: OK"),
    ] {
        assert_has(&desk.run(command), result);
    }
}

#[test]
fn the_cluster_files_secret_comes_first_then_the_variable_then_the_operators_file() {
    let desk = Desk::with_local_cluster();
    desk.script(
        "bin/sbatch",
        r#"last=${@: -1}; cp "${last%/*}/node.yaml" ~; echo 1"#,
    );
    let given = |variable: Option<&str>| {
        Process::run(
            desk.command(START)
                .envs(variable.map(|it| ("OF_MESH_SECRET", it))),
        );
        desk.read("home/node.yaml").replace('"', "")
    };
    assert_eq!(given(None), format!("mesh.secret: [{MESH_SECRET}]\n"));
    assert_eq!(given(Some("a,b")), "mesh.secret: [a,b]\n");
    assert_eq!(given(Some("[new, old]")), "mesh.secret: [new,old]\n");

    let plain = desk.read(CLUSTER_FILE);
    desk.write("named", "from-a-file");
    for (edit, settings) in [
        (
            "security: {mesh_secret_file: named}\nworker:",
            "mesh.secret: [from-a-file]\n",
        ),
        (
            "worker:\n  settings: {mesh: {secret_file: ~/s}}",
            "mesh: {secret_file:~/s}\n",
        ),
        (OPEN, "mesh.open: true\nmesh.secret: [variable]\n"),
    ] {
        desk.write(CLUSTER_FILE, &plain.replace("worker:", edit));
        assert_eq!(given(Some("variable")), settings);
    }
    desk.remove(OWN_SECRET);
    assert_eq!(given(None), "mesh.open: true\n");
}

#[test]
fn a_watcher_keeps_its_secret_when_the_file_goes_and_takes_up_a_new_one() {
    let desk = Desk::with_local_cluster();
    desk.write("fleet.yaml", FLEET);
    desk.script(
        "bin/sbatch",
        r#"last=${@: -1}; cat "${last%/*}/node.yaml" >>~/given; echo 1"#,
    );
    let mut watch = desk.spawn("apply fleet.yaml --watch --interval 100ms");
    watch.wait_for_log("OK (job 1)");
    desk.remove(OWN_SECRET);
    watch.wait_for_log(&format!("ignoring the edit: {NO_SECRET}"));
    desk.write(OWN_SECRET, "the-next-secret");
    wait_until("a job has it", || {
        desk.read("home/given").contains("the-next-secret")
    });
    assert!(!watch.log().contains("the-next-secret"));
}

/// Installs `otela` for the other account, and returns its path there.
fn others_binary(world: &World) -> &'static str {
    Process::run(Command::new("install").arg(OTELA).arg(world.path("other")));
    "~/otela"
}

/// The other account's worker, which knows where the relay is and has no secret.
fn strangers_worker(world: &World) -> Process {
    let record = world.shell("cat opentela/fleet/relay-*/started");
    let id = record.rsplit(' ').next().unwrap();
    let binary = others_binary(world);
    let script = format!(
        "{binary} sim-engine --port 9000 --model strangers & \
         {binary} start --port 0 --tcpport 0 --udpport 0 --set mesh.open=true \
         --service.name llm --service.port 9000 --bootstrap.addr /ip4/10.77.0.10/tcp/18905/p2p/{id}"
    );
    Process::spawn("stranger", &mut world.as_other_on_n1(&script))
}

fn wait_for_a_refusal(world: &World) {
    wait_until("the relay refuses the stranger", || {
        world
            .read("home/opentela/relay.log")
            .contains("has no mesh secret")
    });
}

/// The manual's steps, with a head that has every default.
#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_fleet_joins_with_the_heads_own_files_and_its_relay_admits_no_stranger() {
    let world = World::with_head(Setup::head().by_default());
    let (desk, folder) = (&world.desk, world.head.dir.path());
    std::fs::copy(folder.join("mesh-secret"), desk.path(OWN_SECRET)).unwrap();
    desk.configure("  seed: relay seed\n", "");
    assert_has(&desk.run("doctor alpha"), "ok    mesh: closed");
    let flags = format!("--preset small --wait --head {}", world.head.url());
    let said = fail(&mut world.start_job(&sim_on_socket("m"), &flags));
    assert_has(&said, "the jobs stay, but the head cannot be asked");
    assert_has(&said, "copy admin-token from the head's config folder");
    std::fs::copy(folder.join("admin-token"), desk.path(OWN_TOKEN)).unwrap();
    world.want(&[]);
    wait_until("the job serves", || {
        desk.run("status").contains("n1  serving")
    });
    // The relay is another machine that asks for a token.
    desk.fails(
        "status --head http://198.51.100.2:18092",
        "would cross the network in clear",
    );

    let key = create_key_in(folder, "app");
    world
        .head
        .send(&Request::chat("m").bearer(&key))
        .expect(200);

    let _stranger = strangers_worker(&world);
    wait_for_a_refusal(&world);
    assert_eq!(world.head.models(), ["m"]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_open_fleet_is_closed_step_by_step() {
    let world = World::with_head(Setup::head().set("mesh.open", true));
    let desk = &world.desk;
    desk.remove(OWN_SECRET);
    desk.configure("worker:", OPEN);
    world.want(&[(&sim("m"), "small", 1)]);
    let mut watch = desk.spawn(WATCH);
    watch.wait_for_log("job 1 is serving");
    desk.write(OWN_SECRET, MESH_SECRET);
    watch.wait_for_log("- cancel job 1 on alpha: OK (its settings");
    desk.configure(OPEN, "worker:");
    watch.wait_for_log("- cancel job 2 on alpha: OK (its settings");
    world.wait_for_serving(&[3]);
    let _stranger = strangers_worker(&world);
    wait_for_a_refusal(&world);
    assert_eq!(world.head.models(), ["m"]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn the_relays_seed_does_not_give_its_id_and_jobs_follow_a_new_id() {
    let world = World::start();
    let desk = &world.desk;
    world.apply(&[(&sim("m"), "small", 1), ("serve", "held", 1)]);
    Process::run(&mut world.start_job(&sim("foreign"), "--preset small"));
    world.wait_for_serving(&[1, 3]);
    let relay = || {
        world.workers()[0]["relay_peer"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (first, binary) = (relay(), others_binary(&world));
    let guess = format!("{binary} peer-id --seed 'relay seed' 2>/dev/null");
    let guess = Process::run(&mut world.as_other(&guess));
    assert!(guess.starts_with("12D3KooW") && guess.trim() != first);
    let secret = world.shell("echo $PWD/opentela/fleet/relay-*/identity-secret");
    assert!(is_private(secret.as_ref()));

    // No setting changes, as when a relay that had no identity secret restarts.
    world.shell(&format!(
        "rm {secret}; kill -KILL $(cat opentela/fleet/relay-*/pid)"
    ));
    let mut watch = desk.spawn(WATCH);
    for job in [2, 1] {
        let reason = watch.wait_for_log(&format!("- cancel job {job} on alpha: OK"));
        assert_has(&reason, "the relay's peer ID has changed");
    }
    watch.wait_for_log("job 3 of otela-fleet start cannot join");
    watch.wait_for_log("job 4 is serving");
    world.wait_for_serving(&[4]);
    world.wait_for_queue(&[3, 4, 5]);
    assert_ne!(relay(), first);
    assert!(!watch.log().contains("unasked"));
}
