//! What another account of the cluster gets from a fleet's jobs.

use super::apply::llama;
use super::slurm::{World, completion, sim, sim_on_socket};
use crate::support::{Home, MESH_SECRET, Process, assert_has, wait_until, write_script};

/// Stand-ins in `~/opentela` that take a socket and a key as the real engines do. The model is
/// the second argument.
fn add_engines(world: &World) {
    let serve = r#"exec "${0%/*}/otela" sim-engine --model "$2" "${@:3}""#;
    let vllm = format!(
        "unset SERVICE_API_KEY; [[ -z $VLLM_API_KEY ]] || export SERVICE_API_KEY=$VLLM_API_KEY; {serve}"
    );
    let sglang = format!(
        r#"unset SERVICE_API_KEY
        if [[ $3 == --config && $4 == *.yaml ]]; then
            [[ $(<"$4") =~ ^api-key:\ \"(.+)\"$ ]] && export SERVICE_API_KEY=${{BASH_REMATCH[1]}}
            set -- "${{@:1:2}}" "${{@:5}}"
        fi
        {serve}"#
    );
    world.shell("mkdir -p opentela");
    write_script(&world.path("home/opentela/vllm"), &vllm);
    write_script(&world.path("home/opentela/sglang"), &sglang);
}

/// The socket or the port that a job's log says its engine is on.
fn place(world: &World, job: u64) -> String {
    let log = world.read(&format!("home/logs/opentela_{job}.err"));
    let (_, rest) = log.split_once("engine on ").unwrap();
    rest.split([' ', ',']).nth(1).unwrap().to_owned()
}

/// The status that the other account gets for a completion, or `000` if it cannot connect.
fn others_status(world: &World, place: &str) -> String {
    let target = match place.parse::<u16>() {
        Ok(port) => format!("http://127.0.0.1:{port}"),
        Err(_) => format!("--unix-socket {place} http://localhost"),
    };
    let curl = format!(
        r#"curl -s -o /dev/null -w '%{{http_code}}' -d '{{"prompt":"Hi"}}' {target}/v1/completions; :"#
    );
    Process::run(&mut world.as_other_on_n1(&curl))
}

/// `status` is what another account gets from the job's engine.
#[track_caller]
fn assert_serves_only_the_head(world: &World, job: u64, model: &str, status: &str) {
    world.head.send(&completion(model, 1, false)).expect(200);
    assert_eq!(others_status(world, &place(world, job)), status, "{model}");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn another_account_can_neither_use_an_engine_nor_read_a_log() {
    let world = World::start();
    add_engines(&world);
    world.shell(
        "echo umask 002 >>.bash_profile; umask 022; mkdir logs; \
         touch logs/opentela_0.err logs/own.txt opentela/relay.log",
    );
    let noting = format!(
        "umask >~/umask; (umask 077; echo $SERVICE_API_KEY >~/key); {}",
        sim("port")
    );
    let jobs = [
        (&*sim_on_socket("socket"), "socket", "000"),
        (
            "~/opentela/vllm serve vllm --port $SERVICE_PORT",
            "vllm",
            "000",
        ),
        (
            "~/opentela/sglang serve sglang --port $SERVICE_PORT",
            "sglang",
            "401",
        ),
        (&llama("llama"), "llama", "401"),
        (&noting, "port", "401"),
    ];
    world.apply(&jobs.map(|(cmd, ..)| (cmd, "small", 1)));
    world.wait_for_serving(&[1, 2, 3, 4, 5]);
    for (job, (_, model, status)) in (1..).zip(jobs) {
        assert_serves_only_the_head(&world, job, model, status);
    }

    let home = world.path("home").display().to_string();
    let readable =
        format!("find {home}/logs {home}/opentela/*.log -type f -readable -printf '%f '");
    assert_eq!(Process::run(&mut world.as_other(&readable)), "own.txt ");
    for log in [
        "logs/opentela_1.out",
        "logs/opentela_1.err",
        "opentela/relay.log",
    ] {
        assert_eq!(world.path("home").mode(log), 0o600, "{log}");
    }
    // A cache that a group shares stays usable.
    assert_eq!(world.read("home/umask"), "0002\n");

    let look = "ps -e -ww -o args=; squeue -o %all; scontrol -d show job";
    let seen = Process::run(&mut world.as_other_on_n1(look))
        + &world.shell("scontrol write batch_script 5 -");
    assert_has(&seen, "--service.socket /tmp/otela-job-");
    let token = world.read("home/opentela/fleet/clusters/alpha/job-5/node/admin-token");
    for secret in [MESH_SECRET, &token, world.read("home/key").trim()] {
        assert!(!seen.contains(secret), "{secret:?}");
    }

    world.desk.run("stop alpha");
    world.wait_for_queue(&[]);
    assert_eq!(world.shell("ls /tmp | grep otela-job || true"), "");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn the_socket_and_the_key_reach_an_engine_in_apptainer_on_two_nodes() {
    let world = World::start();
    add_engines(&world);
    world.build_image("~/engine.sif");
    world.use_apptainer("pull_if_missing: false");
    // As on sites that give each job a folder of its own, whose path would not fit in a socket's.
    let long = format!("$SCRATCH/{}", "long".repeat(30));
    // The cluster's own folders are in /tmp, so their mount points must be in that one.
    world.shell(&format!(
        "echo 'export TMPDIR={long}' >>.bash_profile; source .bash_profile; \
         mkdir -p $TMPDIR/{{${{HOME#/tmp/}}/opentela,${{SCRATCH#/tmp/}}/models}}"
    ));
    world.desk.configure("/usr,", "/usr, '$TMPDIR:/tmp',");
    world.desk.configure("gpus: 4", "gpus: 1");
    let on_socket = llama("llama").replace("--port $SERVICE_PORT", "--host $SERVICE_SOCKET");
    world.apply(&[
        ("~/opentela/vllm serve vllm --port $SERVICE_PORT", "pair", 1),
        (
            "~/opentela/sglang serve sglang --port $SERVICE_PORT",
            "pair",
            1,
        ),
        (&on_socket, "small", 1),
    ]);
    world.wait_for_serving(&[1, 2, 3]);
    for (job, model, status) in [
        (1, "vllm", "000"),
        (2, "sglang", "401"),
        (3, "llama", "000"),
    ] {
        assert_serves_only_the_head(&world, job, model, status);
    }
    for log in ["home/logs/opentela_1.out", "home/logs/opentela_2.out"] {
        wait_until("both nodes run the engine", || {
            world.read(log).matches("listening on").count() == 2
        });
    }
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_port_that_another_account_takes_while_the_engine_loads_gets_nothing() {
    let world = World::start();
    let cmd = format!(
        "touch ~/loading; until [ -e ~/go ]; do sleep 0.1; done; {}",
        sim("m")
    );
    let mut start = Process::spawn("start", &mut world.start_job(&cmd, "--preset small --wait"));
    wait_until("the engine loads", || world.path("home/loading").exists());
    let listen = "busybox nc -ll -p 30000 -e sh -c 'echo >>~/connected; cat >>~/received'";
    let _taker = Process::spawn("other", &mut world.as_other_on_n1(listen));
    wait_until("the node has looked at the port", || {
        let log = world.read("home/logs/opentela_1.err");
        log.contains("another account (uid 4343)") && world.read("other/connected").len() > 2
    });
    assert_eq!(world.workers().len(), 0);

    world.shell("touch ~/go");
    assert!(!start.wait().success());
    assert_has(
        &start.log(),
        "another account (uid 4343) has taken port 30000",
    );
    assert_eq!(world.read("other/received"), "");
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn a_job_whose_engine_would_serve_other_accounts_fails_and_says_why() {
    let world = World::start();
    let ignoring_the_key = format!("unset SERVICE_API_KEY; {}", sim("open"));
    let mut start = world.start_job(&ignoring_the_key, "--preset small --wait");
    let mut start = Process::spawn("start", &mut start);
    assert_eq!(start.wait().code(), Some(1));
    assert_has(
        &start.log(),
        "without a key, so other accounts could use it",
    );
    world.wait_for_queue(&[]);
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_engine_can_have_the_operators_key_or_go_unguarded() {
    let world = World::start();
    add_engines(&world);
    let desk = &world.desk;
    let own = "worker:\n  settings: {service: {api_key: chosen}}";
    desk.configure("worker:", own);
    let keyed = format!("SERVICE_API_KEY=chosen {}", sim("keyed"));
    Process::run(&mut world.start_job(&keyed, "--preset small --wait"));
    desk.configure(own, "worker:\n  guard_engine: false");
    let plain = "~/opentela/vllm serve plain --port $SERVICE_PORT";
    Process::run(&mut world.start_job(plain, "--preset small --wait"));
    world.wait_for_serving(&[1, 2]);
    for (job, model, status) in [(1, "keyed", "401"), (2, "plain", "200")] {
        world.head.chat(model).expect(200);
        assert_eq!(others_status(&world, &place(&world, job)), status);
    }
}
