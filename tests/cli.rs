//! The command line, a node's files, and the life of its process.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::{
    Engine, Home, Process, Request, Setup, Stream, assert_has, otela, process_state, wait_until,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

/// An engine's stand-in, with a helper process of its own. It prints both process IDs.
const FAMILY: &str = r#"sh -c 'sleep 600 & echo "$0: $$ $!"; wait' "the family""#;

fn home() -> TempDir {
    TempDir::new().expect("a temporary folder")
}

/// Unlike [`Home::run`], it leaves the command to find its config folder.
fn succeeds(home: &TempDir, line: &str) -> String {
    let output = Process::run(otela(home.path()).args(line.split_whitespace()));
    output.trim().to_owned()
}

#[track_caller]
fn fails(home: &TempDir, line: &str, words: &str) {
    let output = Process::fail(otela(home.path()).args(line.split(' ')));
    assert_has(&output, words);
}

fn is_alive(pid: &Pid) -> bool {
    process_state(pid.as_raw_nonzero()).is_some()
}

fn family(process: &mut Process) -> Vec<Pid> {
    let line = process.wait_for_log("the family: ");
    let ids = line
        .split(' ')
        .filter_map(|id| Pid::from_raw(id.parse().ok()?));
    let family: Vec<_> = ids.filter(is_alive).collect();
    assert_eq!(family.len(), 2, "{line}");
    family
}

#[test]
fn help_and_version_succeed_and_a_wrong_flag_exits_with_one() {
    let home = home();
    assert_has(&succeeds(&home, ""), "peer-id");
    let version = format!("otela version {} (commit: ", env!("CARGO_PKG_VERSION"));
    assert_has(&succeeds(&home, "version"), &version);
    fails(&home, "start --tcp-port 1", "--tcpport");
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
}

#[test]
fn init_makes_private_files_once_and_copies_no_secret_into_them() {
    let home = home();
    let folder = home.path().join(".config/opentela");
    fails(&home, "peer-id", "otela init");

    Process::run(
        otela(home.path())
            .arg("init")
            .env("OF_SERVICE_API_KEY", "hush"),
    );
    let mode = |name| home.mode(&format!(".config/opentela/{name}"));
    assert_eq!(["", "keys"].map(mode), [0o700; 2]);
    let files = ["keys/id", "cfg.yaml", "mesh-secret", "admin-token"];
    assert_eq!(files.map(mode), [0o600; 4]);
    let config = folder.join("cfg.yaml");
    assert!(!fs::read_to_string(&config).unwrap().contains("hush"));

    let id = succeeds(&home, "peer-id");
    fs::write(&config, "port: 1\n").unwrap();
    assert_has(&succeeds(&home, "init"), &id);
    assert_eq!(fs::read_to_string(&config).unwrap(), "port: 1\n");
}

#[test]
fn a_seed_decides_the_id_and_leaves_the_key_file_alone() {
    let home = home();
    succeeds(&home, "init");
    let id = |flags: &str| succeeds(&home, &format!("peer-id {flags}"));
    let (stored, seeded) = (id(""), id("--seed -7"));
    assert_ne!(stored, seeded);
    assert_eq!(id("--seed 0"), stored);
    assert_ne!(id("--seed -7 --set identity.secret=x"), seeded);

    let secret = home.read(".config/opentela/identity-secret");
    let setup = Setup::new("seeded").env("OF_IDENTITY_SECRET", secret.trim());
    let node = setup.config("seed: -7").start();
    assert_eq!(node.id, seeded);
    assert!(!node.dir.path().join("keys").exists());
}

#[test]
fn a_node_keeps_its_key_and_never_replaces_a_damaged_one() {
    let mut node = Setup::new("first").start();
    node.process.kill();
    let (folder, key) = (node.dir.path(), node.dir.path().join("keys/id"));
    let mut again = Setup::new("again").spawn(folder);
    assert_has(&again.wait_for_log("Server started: id="), &node.id);

    let damaged = &fs::read(&key).unwrap()[..20];
    fs::write(&key, damaged).unwrap();
    assert_has(
        &Setup::new("damaged").spawn(folder).failure(),
        "keys/id is not a libp2p key",
    );
    for line in ["init", "start --check"] {
        node.dir.fails(line, "keys/id is not a libp2p key");
    }
    assert_eq!(fs::read(&key).unwrap(), damaged);
}

#[test]
fn check_shows_which_source_won_and_accepts_opentelas_flags() {
    let home = home();

    let saved_on_windows = "\u{FEFF}port: 1\r\ntcpport: 1\r\nudpport: 1\r\nlb_polcy: x\r\n";
    home.write(".config/ocf/cfg.yaml", saved_on_windows);
    let flags =
        "start --check --set port=4 --port 3 --cleanslate=false --admin.enabled --mode full";
    let mut command = otela(home.path());
    command
        .args(flags.split(' '))
        .envs([("OF_PORT", "2"), ("OF_TCPPORT", "2")]);
    let output = Process::run(&mut command);
    assert_has(
        &output,
        "\nport: 3  # --port\ntcpport: 2  # OF_TCPPORT\nudpport: 1  # ",
    );
    assert_has(
        &output,
        "cfg.yaml:4: unknown key lb_polcy is ignored; did you mean lb-policy?",
    );
    assert_has(&output, "no effect here: admin.enabled, cleanslate\n");
}

#[test]
fn bad_settings_stop_start_up_before_anything_is_made() {
    for (yaml, message) in [
        ("role: head\nlb-policy: fastest", "cfg.yaml:2: lb-policy"),
        ("role: head\n  port: [", "cfg.yaml:2: not valid YAML"),
        (
            "security:\n  control_plane.url: https://example.org",
            "cfg.yaml:2: security.control_plane.url asks",
        ),
    ] {
        let home = home();
        assert_has(
            &Setup::new("bad").config(yaml).spawn(home.path()).failure(),
            message,
        );
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    }
    home().fails(
        "start --check --config absent.yaml",
        "absent.yaml does not exist",
    );
}

#[test]
fn a_file_that_an_editor_has_named_otherwise_is_not_passed_over() {
    for name in [
        "cfg.yml",
        "cfg.yaml.txt",
        "mesh-secret.txt",
        "api-keys.json.txt",
    ] {
        let home = home();
        home.write(name, "");
        let advice = format!("{name} is not read; rename it");
        home.fails("start --check", &advice);
        if !name.starts_with("api-keys") {
            home.fails("init --mesh-secret", &advice);
            assert!(!home.file("cfg.yaml").exists());
        }
    }
}

#[test]
fn a_taken_port_stops_start_up_before_the_subprocess_runs() {
    let (node, taken) = (
        Setup::head().start(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let taken = taken.local_addr().unwrap().port();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    for (flag, port) in [
        ("port", node.addr.port()),
        ("port", taken),
        ("tcpport", taken),
        ("wsport", taken),
        ("udpport", udp.local_addr().unwrap().port()),
    ] {
        let second = Setup::head().flag(flag, port).flag("subprocess", FAMILY);
        let log = second.spawn(home().path()).failure();
        assert_has(&log, &format!("127.0.0.1:{port}"));
        assert_has(&log, &format!("--{flag}"));
        assert!(!log.contains("Started subprocess"), "{log}");
    }
}

#[test]
fn start_up_logs_in_order_and_as_json_on_request() {
    let setup = Setup::head().set("production_logging", true);
    let setup = setup
        .set("dataplane.driver", "epoll")
        .set("dataplane.threads", 3);
    let home = home();
    let mut process = setup.flag("lb-policy", "least-recent").spawn(home.path());
    process.wait_for_log("Server started");
    let log = process.log();
    let lines = log.lines().map(|line| serde_json::from_str(line).unwrap());
    let mut messages = lines.map(|line: serde_json::Value| line["message"].to_string());
    for expected in [
        "Load balancing policy: least-recent",
        "I/O driver: epoll, threads: 3",
        "HTTP listening on 127.0.0.1:",
        "Workers join with: otela start --bootstrap.addr /ip4/127.0.0.1/tcp/",
        "bootstrap_connected=false",
    ] {
        assert!(
            messages.any(|message| message.contains(expected)),
            "{expected}: {log}"
        );
    }
}

/// Starts a node as a shell starts a job: in a process group of its own, after `preamble`.
fn job(home: &Path, preamble: &str, subprocess: &str) -> Process {
    let start = "start --bind 127.0.0.1 --port 0 --tcpport 0 --udpport 0 --subprocess";
    let mut command = Command::new("sh");
    command
        .arg("-c")
        .arg(format!("{preamble}; exec \"$0\" {start} \"$1\""));
    command.args([env!("CARGO_BIN_EXE_otela"), subprocess]);
    command
        .env_clear()
        .env("HOME", home)
        .env("PATH", "/usr/bin:/bin");
    let mut process = Process::spawn("job", command.process_group(0));
    process.wait_for_log("Server started");
    process
}

fn pid_of(process: &Process) -> Pid {
    Pid::from_raw(process.pid().cast_signed()).expect("a process ID is positive")
}

#[test]
fn the_limit_on_open_files_is_raised() {
    let home = home();
    let node = job(home.path(), "ulimit -Sn 256 && ulimit -Hn 900", "");
    let limits = fs::read_to_string(format!("/proc/{}/limits", node.pid())).unwrap();
    let limits = limits.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&limits, "Max open files 900 900");
}

#[test]
fn ctrl_c_does_not_reach_the_subprocess_nor_do_the_nodes_secrets() {
    let home = home();
    let engine = r#"sh -c 'trap "echo got INT" INT; trap "echo got TERM; exit" TERM
        echo "secret: [$OF_IDENTITY_SECRET] [$OTHER]"; while :; do sleep 0.05; done'"#;
    let mut node = job(home.path(), "export OF_IDENTITY_SECRET=x OTHER=y", engine);
    assert_eq!(node.wait_for_log("secret: "), "[] [y]");
    kill_process_group(pid_of(&node), Signal::INT).unwrap();
    assert!(node.wait().success());
    assert_has(&node.log(), "got TERM");
    assert!(!node.log().contains("got INT"));
}

#[test]
fn the_subprocess_and_its_helpers_do_not_outlive_a_killed_node() {
    let mut node = Setup::new("node").flag("subprocess", FAMILY).start();
    let family = family(&mut node.process);
    node.process.kill();
    wait_until("the family ends", || !family.iter().any(is_alive));
}

#[test]
fn the_death_of_the_subprocess_makes_the_node_leave_and_fail() {
    let (head, engine) = (Setup::head().start(), Engine::new("m"));
    let mut worker = Setup::worker(engine.port)
        .flag("subprocess", FAMILY)
        .serve(&head);
    let family = family(&mut worker.process);
    kill_process(family[0], Signal::KILL).unwrap();
    assert_eq!(worker.process.wait().code(), Some(1));
    assert_has(&worker.process.log(), "the subprocess ended (signal: 9");
    assert!(!family.iter().any(is_alive));
    wait_until("the head forgets the worker", || !head.lists(&worker));

    let absent = Setup::new("node").flag("subprocess", "'no such engine' --port 1");
    absent.fails("cannot run \"no such engine\"");
}

#[test]
fn the_drain_timeout_or_a_second_ctrl_c_cuts_a_stream_off_visibly() {
    for (timeout, interrupts, code) in [("100ms", 1, 0), ("1h", 2, 1)] {
        let engine = Engine::holding("m");
        let setup = Setup::worker(engine.port).set("shutdown.drain_timeout", timeout);
        let mut worker = setup.start();
        worker.wait_for_worker(&worker);
        let mut stream = Stream::open(worker.connect(), &engine);
        for _ in 0..interrupts {
            worker.process.signal(libc::SIGINT);
            worker.process.wait_for_log("SIGINT: leaving the mesh");
        }
        assert_eq!(worker.process.wait().code(), Some(code));
        stream.client.broken_response();
    }
}

#[test]
fn the_demo_streams_an_answer_and_touches_none_of_the_users_settings() {
    let home = home();
    let folder = home.path().join(".config/opentela");
    home.write(".config/opentela/cfg.yaml", "not: [yaml");
    let mut command = otela(home.path());
    command.args(["demo", "--once"]).env("OF_PORT", "none");
    let output = Process::run(command.current_dir(&folder));
    assert_eq!(output.matches("simulated engine at 127.0.0.1:").count(), 2);
    let (_, rest) = output.split_once("one sentence.\n").unwrap();
    let (answer, ending) = rest.split_once("Model sim, streamed by worker ").unwrap();
    assert!(answer.split_whitespace().count() > 10, "{output}");
    assert_eq!(
        output.matches(ending.trim().trim_end_matches('.')).count(),
        2
    );
    assert!(!output.contains("WARN"), "{output}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn the_demo_serves_a_backend_until_it_is_stopped() {
    let (home, mut engine) = (home(), Engine::holding("real"));
    let backend = format!("http://127.0.0.1:{}/v1/", engine.port);
    let line = format!("demo --port 0 --backend {backend}");
    let mut demo = Process::spawn("demo", otela(home.path()).args(line.split(' ')));
    let call = engine.next_call();
    call.begin_stream();
    call.event(r#"{"choices":[{"delta":{"content":"Scattering.\n"}}]}"#);
    demo.wait_for_log("Scattering.");
    call.event("[DONE]");
    call.end_stream();

    let curl = shell_words::split(&demo.wait_for_log("curl -N http://")).unwrap();
    let (addr, path) = curl[0].split_at(curl[0].find('/').unwrap());
    assert_has(&demo.log(), &format!("The console is at http://{addr}/ui/"));
    let client = crate::support::Connection::open(addr.parse().unwrap());
    client.write(Request::post(path, curl[4].as_str()).bytes());
    engine.next_call().ok();
    assert_eq!(engine.last_call().json()["model"], "real");
    demo.signal(libc::SIGINT);
    assert!(demo.wait().success());

    engine.stop();
    fails(&home, &line, "cannot list the models at http://127.0.0.1:");
}
