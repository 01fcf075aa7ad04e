//! Real llama.cpp and Ollama, with the real openai and anthropic SDKs.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::pool::{resuming, wait_until_it_continues};
use crate::mesh::hidden;
use crate::support::{Node, Ollama, Process, Setup, llama_server, python, wait_until};

/// The events that may still pass, and what ends the wait after them.
type Order = Mutex<Option<(usize, Receiver<()>)>>;

/// Stands before an engine, and can stop a stream at an event, so that a kill comes exactly there.
struct Gate {
    port: u16,
    order: Arc<Order>,
}

impl Gate {
    fn before(engine: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, order) = (listener.local_addr().unwrap().port(), Arc::default());
        let gate = Self { port, order };
        let order = Arc::clone(&gate.order);
        thread::spawn(move || {
            for worker in listener.incoming().flatten() {
                let order = Arc::clone(&order);
                thread::spawn(move || {
                    let _ = Self::pass(&worker, engine, &order);
                    worker.shutdown(Shutdown::Both)
                });
            }
        });
        gate
    }

    fn pass(mut worker: &TcpStream, engine: u16, order: &Order) -> io::Result<()> {
        let engine = TcpStream::connect(("127.0.0.1", engine))?;
        let (mut from, mut to) = (worker.try_clone()?, engine.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let (mut buffer, mut last) = ([0; 4096], 0);
        while let count @ 1.. = (&engine).read(&mut buffer)? {
            for (at, byte) in buffer[..count].iter().enumerate() {
                if [std::mem::replace(&mut last, *byte), *byte] != *b"\n\n" {
                    continue;
                }
                let reached = order.lock().unwrap().take_if(|(events, _)| {
                    *events -= 1;
                    *events == 0
                });
                if let Some((_, end)) = reached {
                    worker.write_all(&buffer[..=at])?;
                    let _ = end.recv();
                    return engine.shutdown(Shutdown::Both);
                }
            }
            worker.write_all(&buffer[..count])?;
        }
        Ok(())
    }

    /// The next stream stops after so many events, and breaks when the result is dropped.
    fn stop_after(&self, events: usize) -> Sender<()> {
        let (hold, end) = channel();
        *self.order.lock().unwrap() = Some((events, end));
        hold
    }
}

/// `streams.py`, which reads one stream after another.
struct Sdks {
    python: Process,
    orders: TempDir,
    begun: usize,
}

impl Sdks {
    fn of(head: &Node) -> Self {
        let (mut python, orders) = (python("resume/streams.py"), TempDir::new().unwrap());
        python.arg(head.url()).arg(orders.path());
        let python = Process::spawn("the SDKs", &mut python);
        Self {
            python,
            orders,
            begun: 0,
        }
    }

    /// Returns when the stream has had so many pieces of text.
    fn begin(&mut self, api: &str, pieces: usize) {
        fs::write(self.orders.path().join(self.begun.to_string()), api).unwrap();
        (self.python).wait_for_log(&format!("{} has {pieces} pieces", self.begun));
        self.begun += 1;
    }

    fn result(&mut self) -> Value {
        serde_json::from_str(
            &self
                .python
                .wait_for_log(&format!("{} ends ", self.begun - 1)),
        )
        .unwrap()
    }
}

/// Keeps first legs from `worker` while `begin` runs.
fn sparing(head: &Node, worker: &Node, begin: impl FnOnce()) {
    head.drain(worker);
    begin();
    head.undrain(worker);
}

/// `OTELA_TEST_EVERY_EVENT=1` kills each victim at each event of each API, which takes minutes.
#[test]
#[ignore = "needs .ci/install/engines"]
fn llama_cpp_gives_the_uncut_answer_whatever_is_killed() {
    let head = hidden::start(resuming());
    let (_survivor, port) = llama_server("m", 512, &[]);
    let survivor = Setup::worker(port).serve(&head);
    let mut sdks = Sdks::of(&head);
    wait_until_it_continues(&head, &survivor);
    let abilities = json!(["chat", "completions", "messages", "responses", "tokenize"]);
    assert_eq!(
        head.record(&survivor)["service"][0]["continues"]["model=m"],
        abilities
    );

    let (mut first_engine, mut moves) = (None, 0.0);
    let is_thorough = std::env::var_os("OTELA_TEST_EVERY_EVENT").is_some();
    // Each API with its events before and after the text, and where a short run kills.
    for (api, before, after, usual) in [
        (
            "chat",
            1,
            1,
            &[("worker", 1), ("worker", 13), ("relay", 5), ("engine", 9)][..],
        ),
        ("completions", 0, 0, &[("worker", 3)]),
        ("messages", 2, 1, &[("worker", 6)]),
        ("responses", 4, 3, &[("worker", 6)]),
    ] {
        sdks.begin(api, 1);
        let uncut = sdks.result();
        let pieces = uncut["pieces"].as_array().unwrap().len();
        assert!(
            uncut["error"].is_null() && uncut["tokens"][1] == pieces,
            "{uncut}"
        );
        let all = ["worker", "relay", "engine"].into_iter();
        let all = Vec::from_iter(all.flat_map(|it| (1..=pieces + after).map(move |at| (it, at))));
        for &(victim, at) in if is_thorough { &all } else { usual } {
            let (_, port) = first_engine.get_or_insert_with(|| llama_server("m", 512, &[]));
            let gate = Gate::before(*port);
            let mut relay = (victim == "relay").then(|| hidden::start(hidden::relay_of(&head)));
            let setup = Setup::worker(gate.port).set("service.resume", false);
            let mut worker = match &relay {
                Some(relay) => hidden::start(setup.set("reachability", "private").joining(relay)),
                None => setup.joining(&head).start(),
            };
            head.wait_for_worker(&worker);
            let hold = gate.stop_after(before + at);
            sparing(&head, &survivor, || sdks.begin(api, at.min(pieces)));
            match victim {
                "worker" => worker.process.kill(),
                "relay" => relay.as_mut().unwrap().process.kill(),
                _ => drop((first_engine.take(), hold)),
            }
            assert_eq!(sdks.result(), uncut, "{api}: the {victim} at event {at}");
            moves += 1.0;
            assert_eq!(head.metric("otela_routing_resumed_total", &[]), moves);
            worker.process.kill();
            wait_until("the worker is gone", || !head.lists(&worker));
        }
    }
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn ollama_with_a_template_that_closes_the_answer_gives_a_visible_cut() {
    let (head, ollama) = (resuming().start(), Ollama::serving("m"));
    let mut survivor = Setup::worker(ollama.port).serve(&head);
    let mut sdks = Sdks::of(&head);
    survivor
        .process
        .wait_for_log("cannot continue a cut answer");
    let gate = Gate::before(ollama.port);
    let setup = Setup::worker(gate.port).set("service.resume", false);
    let (mut worker, _hold) = (setup.serve(&head), gate.stop_after(3));
    sparing(&head, &survivor, || sdks.begin("chat", 3));
    worker.process.kill();
    let cut = sdks.result();
    assert!(
        cut["error"].is_string() && cut["pieces"][3].is_null(),
        "{cut}"
    );
    let reason = [("reason", "no_worker")];
    assert_eq!(head.metric("otela_routing_not_resumed_total", &reason), 1.0);
}
