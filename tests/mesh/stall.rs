//! Forwarding goes on while a node's control plane stands still.

use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use crate::support::{Call, Load, Node, Request, Setup, Stream, wait_until};

/// Stops the control plane's threads, as a debugger would, until the calling thread ends.
#[allow(unsafe_code)]
fn stall_control_plane(node: &Node) {
    let tasks = fs::read_dir(format!("/proc/{}/task", node.process.pid())).unwrap();
    let mut stalled = 0;
    for task in tasks.map(Result::unwrap) {
        if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "otela-control\n")
        {
            let id: libc::pid_t = task.file_name().to_str().unwrap().parse().unwrap();
            for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
                let none = ptr::null_mut::<libc::c_void>();
                // SAFETY: neither request reads or writes this process's memory.
                let result = unsafe { libc::ptrace(request, id, none, none) };
                assert_eq!(result, 0, "ptrace: {}", io::Error::last_os_error());
            }
            stalled += 1;
        }
    }
    assert!(stalled > 0, "the control plane's threads were not found");
}

#[test]
#[ignore = "needs leave to trace a child process"]
fn a_head_whose_control_plane_stalls_keeps_forwarding() {
    /// Longer than peers wait before they give up on a silent node.
    const STALL: Duration = Duration::from_secs(10);
    let (head, [worker]) = Setup::head()
        .set("link.transport", "direct")
        .with_holding_workers();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    worker.engine.script(Call::ok);
    let load = Load::start(head.addr, 2, &Request::chat("m"));
    thread::scope(|scope| {
        scope.spawn(|| {
            stall_control_plane(&head);
            let api = head.begin(&Request::get("/v1/dnt/table"));
            let since = Instant::now();
            while since.elapsed() < STALL {
                stream.pass_event();
                load.wait_for_answers(1);
                head.get("/v1/health").expect(200);
                thread::sleep(Duration::from_millis(200));
            }
            assert!(!api.is_answered(), "the API still answers");
        });
    });
    // The worker has hung up on the silent head, which learns of it only now.
    let connected = format!("Connected to worker {}", worker.id);
    wait_until("the worker is back", || {
        head.process.log().matches(&connected).count() > 1
    });
    load.wait_for_answers(100);
    load.expect_no_failure();
    stream.finish();
}
