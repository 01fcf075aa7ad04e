//! Other accounts on a node's machine.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread;

use serde_json::json;
use tempfile::TempDir;

use super::{add_worker, endpoint, head, member};
use crate::support::{Engine, Home, Request, Setup, free_port, wait_until};

const PERSON: u32 = 54_321;
const SERVICE: u32 = 987;
const HELD: &str = "another account (uid 54321) holds that address, so nothing was sent";

/// Runs `work` on a thread of another account, as are the sockets and threads that it makes.
#[allow(unsafe_code)]
fn as_account<T: Send>(uid: u32, work: impl FnOnce() -> T + Send) -> T {
    let switched = || {
        // SAFETY: it takes no pointer. The bare system call changes only this thread.
        let status = unsafe { libc::syscall(libc::SYS_setresuid, uid, uid, uid) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
        work()
    };
    thread::scope(|scope| scope.spawn(switched).join().unwrap())
}

fn heard(engine: &Engine) -> usize {
    engine.call_count() + engine.probes("/health").len() + engine.probes("/v1/models").len()
}

/// Serves `engine` on a Unix socket too.
fn serve_on_socket(engine: &Engine, path: &Path) {
    let (listener, port) = (UnixListener::bind(path).unwrap(), engine.port);
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else {
                return;
            };
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| {
                        io::copy(&mut &near, &mut &far).and(far.shutdown(Shutdown::Write))
                    });
                    io::copy(&mut &far, &mut &near).and(near.shutdown(Shutdown::Write))
                })
            });
        }
    });
}

fn on_socket(path: &Path) -> Setup {
    let setup = Setup::bare("worker").flag("service.name", "llm");
    setup.flag("service.socket", path.display())
}

#[test]
fn a_worker_waits_for_its_engines_unix_socket_and_serves_from_it() {
    let (head, engine, folder) = (head().start(), Engine::new("m"), TempDir::new().unwrap());
    let path = folder.path().join("engine.sock");
    let setup = on_socket(&path).set("service.api_key", "engine-key");
    let mut worker = member(setup, &head).start();
    worker.process.wait_for_log("engine.sock is not up yet");
    serve_on_socket(&engine, &path);
    head.wait_for_worker(&worker);
    let large = json!({"model": "m", "prompt": "x".repeat(1 << 20)}).to_string();
    for _ in 0..3 {
        head.send_as_admin(&Request::post("/v1/completions", &*large))
            .expect(200);
    }
    let call = engine.last_call();
    assert_eq!(call.header("authorization"), Some("Bearer engine-key"));
    assert_eq!(call.text(), large);

    worker
        .try_admin("POST /v1/dnt/_node", worker.read("/v1/self").json())
        .expect(200);
    let services = worker.read("/v1/self").json()["service"].take();
    assert_eq!(services.as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root, to act as another account"]
fn another_account_beside_a_worker_can_neither_use_it_nor_add_an_engine() {
    let head = head().start();
    let worker = add_worker(&head, "m");
    as_account(PERSON, || {
        let own = Engine::new("m");
        let record = json!({"service": [{"name": "llm", "port": own.port}]}).to_string();
        worker
            .send(&Request::post("/v1/dnt/_node", record))
            .expect(401);
        worker.chat("m").expect(401);
        assert!(fs::read(worker.dir.path().join("admin-token")).is_err());
        assert_eq!(heard(&own), 0);
    });
}

#[test]
#[ignore = "needs root, to act as another account"]
fn nothing_is_sent_to_an_account_that_takes_the_port_while_the_engine_loads() {
    let port = free_port();
    let setup = Setup::worker(port)
        .by_default()
        .flag("subprocess", "sleep 600");
    let mut worker = setup.set("service.api_key", "engine-key").start();
    worker.process.wait_for_log("is not up yet");
    for uid in [PERSON, SERVICE] {
        let thief = as_account(uid, || Engine::at(([127, 0, 0, 1], port).into(), "m"));
        let rest = worker
            .process
            .wait_for_log(&format!("another account (uid {uid})"));
        assert!(
            rest.contains("nothing was sent") && rest.contains("service.user"),
            "{rest}"
        );
        assert_ne!(worker.chat("m").status, 200);
        assert_eq!(heard(&thief), 0);
    }
    let _engine = Engine::at(([127, 0, 0, 1], port).into(), "m");
    wait_until("its own engine serves", || worker.chat("m").status == 200);
}

#[test]
#[ignore = "needs root, to act as another account"]
fn nor_to_one_that_takes_it_between_two_health_checks() {
    let mut engine = Engine::new("m");
    let mut worker = endpoint(&engine)
        .flag("service.health_interval", "1h")
        .start();
    worker.wait_for_worker(&worker);
    engine.stop();
    let thief = as_account(PERSON, || {
        Engine::at(([127, 0, 0, 1], engine.port).into(), "m")
    });
    assert_ne!(worker.chat("m").status, 200);
    worker.process.wait_for_log(HELD);
    assert_eq!(heard(&thief), 0);
}

#[test]
#[ignore = "needs root, to act as another account"]
fn nor_to_its_unix_socket() {
    let (engine, folder) = (Engine::new("m"), TempDir::new().unwrap());
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let path = folder.path().join("engine.sock");
    as_account(PERSON, || serve_on_socket(&engine, &path));
    on_socket(&path).start().process.wait_for_log(HELD);
    assert_eq!(heard(&engine), 0);
}

#[test]
#[ignore = "needs root, to act as another account"]
fn an_engine_of_a_system_service_or_of_a_named_account_is_served() {
    for (uid, user) in [(SERVICE, ""), (PERSON, "54321"), (PERSON, "any")] {
        let engine = as_account(uid, || Engine::new("m"));
        let worker = endpoint(&engine).flag("service.user", user).start();
        worker.wait_for_worker(&worker);
        worker.chat("m").expect(200);
    }
}

#[test]
#[ignore = "needs root, to act as another account"]
fn no_command_sends_the_admin_token_to_another_accounts_port() {
    let (thief, home) = (
        as_account(PERSON, || Engine::new("m")),
        TempDir::new().unwrap(),
    );
    home.run("init");
    let probe = format!("probe --target {}", home.run("peer-id"));
    for command in ["status", "admin routing", &probe] {
        home.fails(&format!("{command} --port {}", thief.port), HELD);
    }
    assert_eq!(heard(&thief), 0);
}
