//! Stopping a node, and the life of its child process.

use std::path::Path;

use crate::support::{
    Connection, Load, Node, Request, Setup, Stream, Worker, stay_on_http1, wait_for, wait_until,
};

/// A worker with a child that ends by itself when the worker is gone, and the child's process ID.
fn add_worker_with_child(head: &Node) -> (Worker, String) {
    let child = "sh -c 'echo child is $$; while kill -0 $PPID; do sleep 0.1; done'";
    let mut worker = head.add_worker_with("m", |setup| setup.flag("subprocess", child));
    let pid = wait_for("the child starts", || {
        let log = worker.node.process.log();
        Some(
            log.lines()
                .find_map(|line| line.strip_prefix("child is "))?
                .to_owned(),
        )
    });
    assert!(worker.node.process.is_running());
    (worker, pid)
}

fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[test]
fn a_stopping_worker_finishes_its_streams_and_takes_no_more() {
    let head = Setup::head().start();
    let (mut leaving, child) = add_worker_with_child(&head);
    leaving.engine.hold_calls();
    let mut streams = [(); 5].map(|()| Stream::open(head.connect(), &leaving.engine));
    let (mut unanswered, call) = (head.begin(&Request::chat("m")), leaving.engine.next_call());
    let staying = head.add_worker("m");

    leaving.node.process.terminate();
    wait_until("it has left", || !head.lists(&leaving));
    // SLURM signals a job more than once.
    for stream in &mut streams {
        leaving.node.process.terminate();
        assert_eq!(head.chat("m").worker(), staying.id);
        stream.pass_event();
    }
    (leaving.node.process).wait_for_log("Still letting open requests finish");
    call.ok();
    assert_eq!(unanswered.response().worker(), leaving.id);
    assert!(exists(&child), "the engine must outlive the streams");

    let _clients = streams.map(Stream::finish);
    assert!(leaving.node.process.wait().success());
    assert!(!exists(&child), "the child was left running");
    assert_eq!(leaving.engine.call_count(), 6);
}

#[test]
fn stopping_a_worker_under_load_fails_no_request_even_without_resending() {
    let setup = Setup::head().set("routing.retry_after_send", false);
    let (head, [mut leaving, _staying]) = setup.with_workers();
    let load = Load::start(head.addr, 16, &Request::chat("m"));
    load.wait_for_answers(300);
    leaving.node.process.stop();
    load.wait_for_answers(100);
    load.expect_no_failure();
}

#[test]
fn a_stopping_head_says_so_but_serves_through_its_grace() {
    let (mut head, [_worker]) = Setup::head().set("shutdown.grace", "10m").with_workers();
    head.wait_until_ready();
    head.process.terminate();
    wait_until("it is not ready", || head.get("/v1/ready").status == 503);
    head.get("/v1/health").expect(200);
    for _ in 0..20 {
        head.chat("m").expect(200);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

#[test]
fn a_draining_head_finishes_its_streams_and_takes_no_more() {
    stay_on_http1();
    let (mut head, [worker]) = Setup::head()
        .set("shutdown.grace", "0s")
        .with_holding_workers();
    let stream = Stream::open(head.connect(), &worker.engine);
    let mut idle = head.connect();
    idle.send(&Request::get("/v1/health")).expect(200);
    let (mut late, mut new) = (head.connect(), head.connect());
    let request = Request::chat("m").bytes();
    late.write([&Request::get("/v1/health").bytes(), &request[..9]].concat());
    late.response().expect(200);
    head.process.signal(libc::SIGINT);
    idle.expect_close();

    // A proxy moves on from a refused connection, but not from a 503.
    wait_until("the port is closed", || {
        Connection::try_open(head.addr).is_err()
    });
    late.write(&request[9..]);
    late.response().refusal(503);
    late.expect_close();
    new.write(&request);
    worker.engine.next_call().ok();
    new.response().expect(200);
    new.expect_close();

    stream.finish().expect_close();
    assert!(head.process.wait().success());
}

#[test]
fn the_childs_command_is_split_as_a_shell_would_but_not_expanded() {
    let command =
        r#"sh -c 'printf "[%s]" "$@"; echo' sh "two words" '{"a": 1}' back\ slash '' '$HOME' '*'"#;
    let dir = tempfile::tempdir().unwrap();
    let mut node = Setup::new("worker")
        .flag("subprocess", command)
        .spawn(dir.path());
    assert_eq!(
        node.wait_for_log("[two words]"),
        r#"[{"a": 1}][back slash][][$HOME][*]"#
    );
}
