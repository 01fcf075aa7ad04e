//! A request that crashes its engine, with engines that are processes and really die.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{Engine, Node, Process, Request, Setup, in_turn, wait_until};

const TEST: &str =
    "routing::crashes::a_request_crashes_two_engines_at_most_and_its_neighbours_move";
/// Makes this test's binary an engine. The value is a file that the first crash creates.
const AS_ENGINE: &str = "OTELA_TEST_CRASHING_ENGINE";
/// Long enough for the requests that move after a crash to be on their engines together.
const PREFILL: Duration = Duration::from_millis(300);

fn be_an_engine(crashed: PathBuf) -> ! {
    let engine = Engine::new("m");
    engine.script(move |call| match call.header("x-kind") {
        Some("poison") => {
            std::thread::sleep(PREFILL / 2);
            std::fs::write(&crashed, "").unwrap();
            std::process::exit(1);
        }
        Some("neighbour") => {
            wait_until("an engine crashes", || crashed.exists());
            std::thread::sleep(PREFILL);
            call.ok();
        }
        _ => call.ok(),
    });
    println!("Engine at port {}", engine.port);
    loop {
        std::thread::park();
    }
}

fn add_worker(head: &Node, crashed: &Path) -> (Process, Node) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", TEST, "--nocapture"]);
    let mut engine = Process::spawn("engine", command.env(AS_ENGINE, crashed));
    let port = engine.wait_for_log("Engine at port ").parse().unwrap();
    let worker = Setup::worker(port).set("dataplane.threads", 1).serve(head);
    (engine, worker)
}

#[test]
fn a_request_crashes_two_engines_at_most_and_its_neighbours_move() {
    if let Some(crashed) = std::env::var_os(AS_ENGINE) {
        be_an_engine(crashed.into());
    }
    let chat = |kind| Request::chat_at("/v1/chat/completions", "m").header("X-Kind", kind);
    // Without neighbours it arrives on a kept-alive connection. With many, some must follow it.
    for (engines, neighbours) in [(12, 0), (4, 32)] {
        let folder = tempfile::tempdir().unwrap();
        let crashed = folder.path().join("crashed");
        let head = in_turn().start();
        let mut workers = Vec::from_iter((0..engines).map(|_| add_worker(&head, &crashed)));
        (0..engines).for_each(|_| drop(head.send(&chat("quick")).expect(200)));
        let clients = Vec::from_iter((0..neighbours).map(|_| head.begin(&chat("neighbour"))));
        head.wait_for_in_flight(neighbours);

        let response = head.send(&chat("poison")).expect(502);
        assert_eq!(response.header("x-should-retry"), Some("false"));
        for mut client in clients {
            client.response().expect(200);
        }
        head.send(&chat("quick")).expect(200);
        let alive = workers.iter_mut().map(|(engine, _)| engine.is_running());
        assert_eq!(alive.filter(|is_alive| !is_alive).count(), 2);
    }
}
