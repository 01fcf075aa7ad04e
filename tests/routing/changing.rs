//! Changing a running node: by `PATCH`, and by SIGHUP.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::support::{Home, Node, Process, Request, Setup, Stream, otela, wait_until};

#[test]
fn the_file_and_a_patch_read_every_value_alike() {
    let setup = Setup::head();
    let patched = setup.start();
    // JSON is YAML, so both get the same text.
    for values in [
        json!({"hedge_after": "0s", "retry_enabled": "off", "max_retries": "1_0", "hedge_budget": "0.5"}),
        json!({"hedge_after": "OFF", "retry_enabled": 0, "max_retries": 2, "hedge_budget": "7 %"}),
        json!({"hedge_after": false, "retry_enabled": "Yes", "max_retries": " 4", "hedge_budget": 1}),
        json!({"hedge_after": "Auto", "queue_timeout": "500us", "stall_timeout": "5M", "max_race": "2"}),
    ] {
        let file = json!({ "routing": values });
        let started = setup.clone().config(&file.to_string()).start();
        let others = json!({"hedge_after": "1s", "retry_enabled": null, "max_retries": null, "hedge_budget": null});
        patched.patch_routing(&others).expect(200);
        let expected = started.read("/v1/admin/routing").json();
        assert_eq!(patched.patch_routing(&file).expect(200).json(), expected);
    }
    for values in [
        json!({"max_race": 0}),
        json!({"hedge_after": 5}),
        json!({"queue_timeout": "0s"}),
        json!({"retry_enabled": 2}),
        json!({"hedge_budget": "101%"}),
    ] {
        let file = json!({ "routing": values });
        let hint = patched.patch_routing(&file).expect(400).hint();
        setup.clone().config(&file.to_string()).fails(&hint);
    }
}

#[test]
fn sighup_reads_the_keys_again_and_reopens_the_log_while_streams_go_on() {
    let (mut head, _keys) = super::keyed::start(Setup::head().with_access_log());
    let log = head.dir.file("access.log");
    let mut worker = head.add_worker("m");
    worker.engine.hold_calls();
    let client = head.begin(&Request::chat("m").bearer(super::keyed::KEY));
    let mut stream = Stream::begin(client, worker.engine.next_call());

    fs::rename(&log, head.dir.file("access.log.1")).unwrap();
    let readings = |head: &Node| head.process.log().matches("API keys in use: 1").count();
    let before = readings(&head);
    head.process.signal(libc::SIGHUP);
    worker.node.process.signal(libc::SIGHUP);
    wait_until("the keys are read", || readings(&head) > before);
    wait_until("there is a new log", || log.exists());
    worker.node.process.wait_for_log("SIGHUP");
    stream.pass_event();
    stream.finish();
    assert!(head.process.is_running() && worker.node.process.is_running());
}

/// Starts `command` as a terminal's own process. Dropping the file closes the terminal.
#[allow(unsafe_code)]
fn in_terminal(command: &mut Command, ignores_hangups: bool) -> (Process, File) {
    let terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/ptmx")
        .unwrap();
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the descriptor is a terminal's open master, and the one that comes back is new.
    let inside = unsafe {
        assert_eq!(libc::unlockpt(terminal.as_raw_fd()), 0);
        let inside = libc::ioctl(terminal.as_raw_fd(), libc::TIOCGPTPEER, flags);
        assert!(inside >= 0);
        File::from_raw_fd(inside)
    };
    let action = if ignores_hangups {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: between fork and exec this only makes system calls.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::ioctl(inside.as_raw_fd(), libc::TIOCSCTTY, 0);
            // A process keeps its terminal open, or the kernel may take that for closed.
            libc::dup2(inside.as_raw_fd(), 0);
            libc::signal(libc::SIGHUP, action);
            Ok(())
        });
    }
    (Process::spawn("node", command), terminal)
}

#[test]
fn a_node_whose_terminal_closes_stops_unless_it_is_under_nohup() {
    let start = |ignores_hangups| {
        let dir = tempfile::tempdir().unwrap();
        let mut command = otela(dir.path());
        command.args("start --bind 127.0.0.1 --port 0 --tcpport 0 --udpport 0".split(' '));
        let (mut node, terminal) = in_terminal(&mut command, ignores_hangups);
        node.wait_for_log("Server started");
        (node, terminal, dir)
    };
    let [
        (mut closed, first, _a),
        (mut nohup, second, _b),
        (mut signalled, _open, _c),
    ] = [false, true, false].map(start);
    drop(second);
    signalled.signal(libc::SIGHUP);
    nohup.wait_for_log("SIGHUP");
    signalled.wait_for_log("SIGHUP");
    drop(first);
    assert!(closed.wait().success());
    assert!(closed.log().contains("SIGHUP: leaving the mesh"));
    for node in [&mut nohup, &mut signalled] {
        assert!(node.is_running() && !node.log().contains("leaving"));
    }
}
