//! Runs each benchmark command briefly and checks what it reports. No test depends on speed.

mod chaos;
mod faults;
mod limits;
mod live;
mod mesh;
mod outputs;
mod overhead;
mod policies;
mod run;
mod traces;
mod wan;
mod workloads;

use std::process::Command;
use std::sync::RwLock;

use crate::support::{Engine, Home, Process, Sim, otela};
use serde_json::Value;
use tempfile::TempDir;

/// The large overhead scenarios take every core, and a mesh beside them would miss its heartbeats.
static MACHINE: RwLock<()> = RwLock::new(());

/// A folder in which `otela bench` runs.
struct Bench {
    dir: TempDir,
    /// The flags that point `bench run` at an endpoint, if it has one.
    target: String,
    sim: Option<Sim>,
}

/// What a command printed, and its exit status.
struct Report {
    status: i32,
    text: String,
}

impl Bench {
    fn new() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            target: String::new(),
            sim: None,
        }
    }

    /// Its runs go to the model `m` on a loopback port.
    fn at(port: u16) -> Self {
        let target = format!("--url http://127.0.0.1:{port} --model m");
        Self {
            target,
            ..Self::new()
        }
    }

    fn on(engine: Engine) -> (Self, Engine) {
        (Self::at(engine.port), engine)
    }

    fn on_sim(flags: &str) -> Self {
        let sim = Sim::start(flags);
        let mut bench = Self::at(sim.port);
        bench.sim = Some(sim);
        bench
    }

    /// `line` is split at spaces. What a failed run leaves behind goes with the folder.
    fn command(&self, line: &str) -> Command {
        let mut command = otela(self.dir.path());
        command
            .current_dir(&self.dir)
            .env("TMPDIR", self.dir.path())
            .arg("bench")
            .args(line.split_whitespace());
        command
    }

    fn run(&self, line: &str) -> Report {
        Report::of(&mut self.command(line))
    }

    /// `bench run` on its endpoint.
    fn load(&self, flags: &str) -> Report {
        self.run(&format!("run {} {flags}", self.target))
    }

    fn begin_load(&self, flags: &str) -> Process {
        let line = format!("run {} {flags}", self.target);
        Process::spawn("bench", &mut self.command(&line))
    }

    /// Runs `line` in a shell, after the commands in `setup`.
    fn run_after(&self, setup: &str, line: &str) -> Report {
        let script = format!("{setup}; exec \"$0\" bench {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_otela")]);
        Report::of(shell.current_dir(&self.dir))
    }

    fn write(&self, name: &str, text: &str) {
        self.dir.write(name, text);
    }

    fn read(&self, name: &str) -> String {
        self.dir.read(name)
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The results of a `bench run` that must succeed.
    #[track_caller]
    fn results(&self, flags: &str) -> Value {
        self.load(&format!("--json run.json {flags}")).expect(0);
        self.json("run.json")
    }

    /// The only step of such a run.
    #[track_caller]
    fn step(&self, flags: &str) -> Value {
        self.results(flags)["steps"][0].take()
    }
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    #[track_caller]
    fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Checks that the output holds `words`, however they are spaced.
    #[track_caller]
    fn says(self, words: &str) -> Self {
        let text = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}
