//! What stands in a job's way on a login node, and what `status`, `doctor` and `logs` say of it.

use serde_json::Value;

use super::desk::{Desk, FLEET, WATCH};
use super::slurm::{OUTSIDE, World, outside, sim};
use crate::support::{Authority, Process, Setup, assert_has, wait_for, wait_until};

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_engine_that_crashes_at_each_start_has_a_row_between_attempts() {
    let world = World::start();
    let desk = &world.desk;
    world.apply(&[("echo out of memory >&2; exit 7", "small", 1)]);
    world.wait_for_queue(&[]);
    let status = desk.run("status");
    let row =
        "    test (small): 1 wanted, 0 serving, 0 loading, 0 queued\n      last failure: job 1\n";
    assert_has(&status, row);
    assert_has(&status, "        out of memory\n");
    assert_has(&status, "next try: at the next `apply`");

    let mut watch = desk.spawn(WATCH);
    watch.wait_for_log("job 2 ended unasked");
    let row = wait_for("a pause shows", || {
        let status: Value = serde_json::from_str(&desk.run("status --json")).unwrap();
        Some(status["clusters"][0]["entries"][0].clone())
            .filter(|it| it["next_try_seconds"].as_u64() > Some(0))
    });
    assert_eq!([&row["wanted"], &row["serving"]], [1, 0]);
    assert!(row["last_failure"]["job"].as_u64() >= Some(2));
    assert_has(
        &row["last_failure"]["log"].to_string(),
        "exited with status 7",
    );

    drop(watch);
    desk.configure("--hold", "--begin=now+150minutes");
    world.apply(&[("later", "held", 1)]);
    let waits = "waits: BeginTime; SLURM expects it to start in 2h";
    wait_until("it has a start", || desk.run("status").contains(waits));
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_relay_that_does_not_know_the_heads_authority_is_explained_and_then_given_it() {
    let (world, authority) = (World::start(), Authority::new());
    let (desk, folder) = (&world.desk, world.desk.path("tls"));
    authority.install(&[OUTSIDE, "localhost"], &folder, ["cert.pem", "key.pem"]);
    let head = outside(Setup::head()).set("tls.cert", folder.join("cert.pem").display());
    let head = head
        .set("tls.key", folder.join("key.pem").display())
        .start();
    let list = format!("https://{}/v1/dnt/bootstraps", head.addr);
    desk.configure(&world.head.join_addr, &list);
    let remedy = "name your authority's certificate as";
    desk.fails("doctor alpha", remedy);

    let entry = format!(
        "{{cluster: alpha, backend: b, preset: small, cmd: '{}'}}",
        sim("m")
    );
    desk.write("fleet.yaml", &format!("deployments: [{entry}]"));
    desk.run("apply fleet.yaml");
    let cause = "it has not joined the mesh. Cannot read bootstraps from https://";
    wait_until("status says why", || desk.run("status").contains(cause));
    for said in [
        desk.run("status"),
        desk.run("logs alpha 1"),
        desk.fail("doctor alpha"),
    ] {
        assert_has(&said, cause);
        assert_has(&said, remedy);
    }

    let section = format!("security: {{ca_file: {}}}\nworker:", authority.root());
    desk.configure("worker:", &section);
    desk.run("apply fleet.yaml");
    wait_until("the job serves", || {
        let request = crate::support::Request::chat("m");
        authority.connect(head.addr).send(&request).0 == 200
    });
    assert_has(&desk.run("doctor alpha"), "ok    certificate of");
    assert_has(&desk.run("status"), "Relay: running\n");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn noclobber_a_remote_command_and_a_logind_that_kills_do_not_stop_a_job() {
    let world = World::start();
    let desk = &world.desk;
    world.write("home/.bash_profile", "set -o noclobber; export SHELLOPTS\n");
    desk.write(
        "ssh_config",
        &format!(
            "Host own\n RemoteCommand tmux attach\n RequestTTY yes\n{}",
            desk.read("ssh_config")
        ),
    );
    desk.configure("host: alpha", "host: own");
    // There is no systemd here, so scripts answer for it.
    world.shim("busctl", "printf 'b true\\nas 1 \"root\"\\n'");
    world.shim("loginctl", "echo Linger=no");
    let report = desk.fail("doctor alpha");
    assert_has(&report, "FAIL  logout: logind has KillUserProcesses");
    assert_eq!(report.matches("FAIL").count(), 1, "{report}");
    world.shim("loginctl", "echo Linger=yes");
    world.shim(
        "systemd-run",
        "echo \"${*:1:3}\" >/tmp/scope; exec \"${@:4}\"",
    );
    desk.run("doctor alpha");
    Process::run(&mut world.start_job(&sim("m"), "--preset small --replicas 2 --wait"));
    wait_until("both serve", || world.workers().len() == 2);
    assert_eq!(world.shell("cat /tmp/scope"), "--user --scope --quiet");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_jump_host_that_would_prompt_fails_at_once_where_nobody_is_asked() {
    let world = World::start();
    let desk = &world.desk;
    // It would ask whether to trust the jump host's key, and the answer would never come.
    let config = "Host alpha\n ProxyJump stranger\nHost stranger\n BatchMode no\n";
    desk.write(
        "ssh_config",
        &(config.to_owned() + &desk.read("ssh_config")),
    );
    desk.script("ask", "touch asked; sleep 30");
    desk.write("fleet.yaml", "deployments: []");
    let mut apply = desk.command("apply fleet.yaml");
    let said = Process::run(
        apply
            .env("SSH_ASKPASS", desk.path("ask"))
            .env("DISPLAY", ":none")
            .env("SSH_ASKPASS_REQUIRE", "force"),
    );
    assert_has(&said, "Host key verification failed");
    assert!(!desk.path("asked").exists());
}

#[test]
fn a_submission_that_is_refused_is_the_entrys_last_failure() {
    let desk = Desk::with_local_cluster();
    desk.write("fleet.yaml", FLEET);
    desk.script("bin/sbatch", "echo 'Invalid account' >&2; exit 1");
    let _watch = desk.spawn("apply fleet.yaml --watch --interval 200ms");
    let failure = "last failure: the submission\n        Invalid account\n      next try: ";
    wait_until("status shows it", || desk.run("status").contains(failure));
}

#[test]
fn a_cluster_that_cannot_be_prepared_gives_way_and_one_that_cannot_be_read_has_its_rows() {
    let desk = Desk::with_local_cluster();
    desk.write("fleet.yaml", FLEET);
    desk.configure("~/opentela/otela", "~/file/otela");
    desk.write("home/file", "where the binary's folder should be");
    let watch = desk.spawn("apply fleet.yaml --watch --interval 100ms");
    let cause = "held back: its cluster cannot be prepared for jobs";
    wait_until("status shows it", || desk.run("status").contains(cause));
    drop(watch);
    desk.script("bin/squeue", "exit 1");
    let row = "b (small): 1 wanted; its cluster cannot be read";
    desk.fails("status", row);
}
