//! `start`, `status`, `logs`, `stop` and `doctor` on real SLURM.

use std::path::Path;

use serde_json::{Value, json};

use super::desk::{OTELA, fail, is_private};
use super::slurm::{CLUSTER_FILE, OUTSIDE, World, sim};
use crate::support::{Process, Setup, assert_has, column, wait_until};

fn phases(world: &World) -> Value {
    let status = world
        .desk
        .run(&format!("status --json --head {}", world.head.url()));
    let status: Value = serde_json::from_str(&status).unwrap();
    column(&status["clusters"][0]["jobs"], "phase")
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_job_is_queued_loads_serves_and_drains() {
    let world = World::start();
    let desk = &world.desk;
    assert_eq!(
        desk.run("status"),
        "=== alpha ===\n  Relay: stopped\n  Jobs: none\n"
    );
    assert_eq!(desk.run("logs alpha 1"), "No logs found.\n");
    let cmd = format!(
        "echo begun; until [ -e ~/go ]; do sleep 0.1; done; {} --decode-rate 10",
        sim("m")
    );
    let flags = format!("--preset held --wait --head {}", world.head.url());
    let mut start = Process::spawn("start", &mut world.start_job(&cmd, &flags));
    start.wait_for_log("job 1 is queued");
    assert_has(&start.log(), "  Submitted job 1 on alpha (opentela-test-");
    assert_has(&start.log(), "  Done! 1 job(s) submitted: 1\n");
    assert_eq!(phases(&world), json!(["queued"]));

    let mut logs = desk.spawn("logs alpha 1 --follow");
    world.shell("scontrol release 1");
    logs.wait_for_log("begun");
    assert_eq!(phases(&world), json!(["loading"]));
    assert!(start.is_running());
    world.shell("touch ~/go");
    assert!(start.wait().success());
    world.head.chat("m").expect(200);
    world.want(&[]);
    let status = desk.run("status alpha");
    assert_has(
        &status,
        "  Relay: running\n  Jobs (1):\n    1  opentela-test-",
    );
    assert_has(&status, "/12:00:00  n1  serving\n");

    // The reply takes longer than SLURM lets a cancelled job live.
    let mut stream = world.stream("m", 120);
    assert_eq!(desk.run("stop alpha 1"), "  Cancelled job 1\n");
    assert_eq!(phases(&world), json!(["draining"]));
    assert_has(&stream.response().expect(200).text(), "data: [DONE]");
    assert!(logs.wait().success());
    assert_eq!(world.queue(), [0; 0]);
    let logs = desk.run("logs alpha 1");
    assert!(logs.starts_with("=== STDOUT ===\n"), "{logs}");
    assert_has(&logs, "\n=== STDERR ===\n");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn jobs_on_one_node_have_their_own_ports_and_identities() {
    let world = World::start();
    let settings = "worker:\n  settings: {labels: {site: alpha}}";
    world.desk.configure("worker:", settings);
    // Neither engine binds its port until both jobs have chosen theirs.
    let cmd = |model| {
        let wait = "until [ -e ~/ports-a -a -e ~/ports-b ]; do sleep 0.1; done";
        format!(
            "echo $SERVICE_PORT $MASTER_PORT >~/ports-{model}; {wait}; {}",
            sim(model)
        )
    };
    world.apply(&[(&cmd("a"), "small", 1), (&cmd("b"), "small", 1)]);
    world.wait_for_serving(&[1, 2]);
    let ports = world.read("home/ports-a") + &world.read("home/ports-b");
    let ports: std::collections::BTreeSet<_> = ports.split_whitespace().collect();
    assert_eq!(Vec::from_iter(ports), ["29500", "29510", "30000", "30010"]);
    let [a, b] = ["a", "b"].map(|model| world.head.chat(model));
    assert_ne!(a.worker(), b.worker());
    assert_eq!(world.workers()[0]["labels"]["site"], "alpha");
    assert_eq!([&a.json()["model"], &b.json()["model"]], ["a", "b"]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn the_relay_and_the_jobs_are_given_the_mesh_secret_in_private() {
    const SECRET: &str = "the-secret-of-this-mesh";
    let world = World::with_head(Setup::head().env("OF_MESH_SECRET", SECRET));
    let desk = &world.desk;
    desk.write("clusters/mesh-secret", &format!("{SECRET}\n"));
    let section = "security: {mesh_secret_file: mesh-secret}\nworker:";
    desk.configure("worker:", section);
    let said = world.apply(&[(&sim("m"), "small", 1)]);
    world.wait_for_serving(&[1]);
    world.head.chat("m").expect(200);

    let seen = world.shell("cat /proc/*/cmdline ~/logs/* ~/opentela/relay.log 2>&1 | tr '\\0' ' '");
    assert_has(&seen, "--role relay");
    assert!(!(said + &seen).contains(SECRET));
    let holders = world.shell(&format!("grep -rl {SECRET} ~/opentela"));
    let is_hidden = |path| is_private(Path::new(path));
    assert!(holders.lines().all(is_hidden), "{holders}");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_job_that_cannot_serve_fails_and_says_why() {
    let world = World::start();
    let said =
        fail(&mut world.start_job("echo out of memory >&2; exit 7", "--preset small --wait"));
    assert_has(&said, "job 1 ended before it served");
    assert_has(&said, "out of memory");
    assert_has(&said, "the engine exited with status 7");

    let second_fails = format!(
        "((NODE_RANK == 0)) || exit 3; {}",
        sim("m").replace("$SERVICE_PORT", "0")
    );
    assert_has(
        &fail(&mut world.start_job(&second_fails, "--preset pair --wait")),
        "n2: task 1: Exited with exit code 3",
    );

    world.wait_for_queue(&[]);
    world
        .desk
        .configure("worker:", "worker:\n  startup_timeout: 2s");
    let wrong_port = sim("m").replace("$SERVICE_PORT", "8000");
    let said = fail(&mut world.start_job(&wrong_port, "--preset small --wait"));
    assert_has(&said, "no healthy answer from port 30000");
    world.wait_for_queue(&[]);
    assert_eq!(
        world.shell("ps -e -o args= | grep -c -e 'sim-engin[e]' -e 'fleet_jo[b]' || true"),
        "0"
    );
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_job_ends_in_order_when_its_node_leaves_first_or_it_cannot_ask_for_its_limit() {
    let world = World::start();
    Process::run(&mut world.start_job(&sim("m"), "--preset small --wait"));
    let node = world.shell("pgrep -f 'job-1/nod[e] '");
    world.shell(&format!("kill -TERM {node}"));
    world.wait_for_queue(&[]);

    // The variables are those that a later SLURM than the test's sets.
    world.shim(
        "squeue",
        r#"[[ -z $SLURM_JOB_ID ]] && exec /usr/bin/squeue "$@""#,
    );
    let times = "export SLURM_JOB_START_TIME=$((EPOCHSECONDS - 90)) \
        SLURM_JOB_END_TIME=$((EPOCHSECONDS + 30))";
    world.write("home/.bash_profile", times);
    Process::run(&mut world.start_job(&sim("m"), "--preset brief"));
    world.wait_for_queue(&[]);
    assert_has(&world.desk.run("logs alpha 2"), "the time limit is near");
    let states = world.shell("squeue --noheader --states=all --format=%T");
    assert_eq!(states, "COMPLETED\nCOMPLETED");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn the_relay_and_the_binary_are_kept_without_touching_the_users_files() {
    let world = World::start();
    let desk = &world.desk;
    let own_config = "home/.config/opentela/cfg.yaml";
    world.shell("mkdir -p .config/opentela; printf 'not: [ours' >.config/opentela/cfg.yaml");
    world.apply(&[(&sim("m"), "small", 1)]);
    world.wait_for_serving(&[1]);
    let relay = world.workers()[0]["relay_peer"].clone();
    assert!(relay.is_string());

    // Other users of the machine can neither change a node nor reach an engine through it.
    let ask = r#"exec 3<>/dev/tcp/127.0.0.1/$1
        printf "$2 HTTP/1.0\r\n$3Content-Length: 13\r\n\r\n{\"model\":\"m\"}" >&3; head -n 1 <&3"#;
    let ask = |launcher: &str, port: u16, request: &str, header: &str| {
        world.shell(&format!(
            "{launcher} bash -c '{ask}' bash {port} '{request}' '{header}'"
        ))
    };
    let (in_job, forward) = ("srun --jobid=1 --overlap", "GET /v1/_service/llm/v1/models");
    for (launcher, port) in [("", 18092), (in_job, 8092)] {
        for request in ["DELETE /v1/dnt/_node", "POST /v1/chat/completions", forward] {
            assert_has(&ask(launcher, port, request, ""), " 401 ");
        }
    }
    let token = world.read("home/opentela/fleet/clusters/alpha/job-1/node/admin-token");
    let header = format!("Authorization: Bearer {token}\\r\\n");
    assert_has(&ask(in_job, 8092, forward, &header), " 200 ");
    assert!(is_private(&world.path("home/opentela/fleet")));

    let record = world.shell("cat opentela/fleet/relay-*/started");
    assert!(record.starts_with("otela-fleet/1 "), "{record}");
    let pid = world.shell("cat opentela/fleet/relay-*/pid");
    world.shell(&format!("kill -KILL {pid}"));
    assert_has(&desk.run("status"), "Relay: stopped");
    assert_has(
        &desk.run("apply fleet.yaml"),
        "+ start the relay on alpha: OK",
    );
    wait_until("the worker is back", || world.head.chat("m").status == 200);
    assert_eq!(
        (world.queue(), &world.workers()[0]["relay_peer"]),
        (vec![1], &relay)
    );

    // Writing into a program that runs would fail.
    let mut next_release = std::fs::read(OTELA).unwrap();
    next_release.push(0);
    std::fs::write(desk.path("otela"), &next_release).unwrap();
    desk.configure(OTELA, "./otela");
    assert_has(&desk.run("apply fleet.yaml"), "- cancel job 1 on alpha: OK");
    assert!(std::fs::read(world.path("home/opentela/otela")).unwrap() == next_release);
    let replaced = std::fs::read(world.path("home/opentela/fleet/replaced/1")).unwrap();
    assert!(replaced == next_release[..next_release.len() - 1]);
    world.wait_for_serving(&[2]);

    desk.script("otela", "exit 1");
    desk.fails("apply fleet.yaml", "the binary does not run on login");
    assert!(std::fs::read(world.path("home/opentela/otela")).unwrap() == next_release);
    assert_eq!(world.read(own_config), "not: [ours");
    assert_eq!(world.shell("ls -A .config/opentela"), "cfg.yaml");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn doctor_names_each_fault_and_changes_nothing() {
    let world = World::start();
    let desk = &world.desk;
    world.use_apptainer("image: example/engine");
    let per_task = "gpus: 1\n    extra_sbatch: [--ntasks-per-node=1, --gpus-per-task=1]";
    let sites = format!(
        "  per_task:\n    <<: *small\n    {per_task}\n  \
         per_node:\n    <<: *small\n    gpus: 4\n    nodes: 2\n    \
         extra_sbatch: [--gpus-per-node=4]\n"
    );
    desk.write(CLUSTER_FILE, &(desk.read(CLUSTER_FILE) + &sites));
    let report = desk.run("doctor alpha");
    for check in [
        "ssh",
        "architecture",
        "SLURM: slurm",
        "preset pair",
        "preset per_task",
        "preset per_node",
        "runtime: apptainer",
        "route",
    ] {
        assert_has(&report, &format!("  ok    {check}"));
    }
    desk.configure("partition: gpu", "partition: gone");
    desk.configure("image: example/engine", "pull_if_missing: false");
    desk.configure(&world.head.join_addr, &format!("http://{OUTSIDE}:9/list"));
    desk.configure("host: alpha", "host: alpha\n  host_any: down");
    world.shim("uname", "echo ppc64le");
    let report = desk.fail("doctor alpha");
    for check in ["ssh", "architecture", "preset small", "runtime", "route"] {
        assert_has(&report, &format!("  FAIL  {check}"));
    }
    assert_eq!(world.queue(), [0; 0]);
    assert!(!world.path("home/opentela").exists());
}
