//! The files in `deploy/`, and what the binary makes of the settings in them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{Home, Process, otela};

/// The config folder, below a home.
pub(crate) const CONFIG: &str = ".config/opentela";
/// A certificate and its key, as the examples name them.
pub(crate) const PAIR: [&str; 2] = ["fullchain.pem", "privkey.pem"];

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("deploy")
        .join(name)
}

pub(crate) fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

/// The text under a heading of the page on installing.
pub(crate) fn manual(heading: &str) -> &'static str {
    let mut sections = include_str!("../../docs/install.md").split("\n## ");
    sections.find(|it| it.starts_with(heading)).unwrap()
}

/// Runs the commands under that heading that make secrets and keys, and returns the client's key.
pub(crate) fn prepare_by_manual(heading: &str, home: &Path) -> String {
    let mut printed = String::new();
    for line in manual(heading).lines() {
        let command = line.split('#').next().unwrap();
        let words = command.split_whitespace().skip_while(|it| *it != "otela");
        let words = Vec::from_iter(words.skip_while(|it| *it == "otela"));
        if matches!(words[..], ["init" | "peer-id" | "keys", ..]) {
            printed += &Process::run(otela(home).current_dir(home).args(words));
        }
    }
    let mut words = printed.split_whitespace();
    let key = words.find(|word| word.starts_with(otela_common::tenants::KEY_PREFIX));
    key.unwrap().to_owned()
}

/// What a worker is given of a head's config folder.
pub(crate) fn mesh_secret(folder: &Path) -> String {
    folder.read("mesh-secret").trim().to_owned()
}

/// The output of `otela start --check`.
pub(crate) struct Checked(String);

impl Checked {
    /// A misspelt key is only a warning, so none may come.
    #[track_caller]
    pub(crate) fn run(start: &mut Command) -> Self {
        let output = Process::run(start.arg("--check"));
        for remark in ["WARN", "no effect"] {
            assert!(!output.contains(remark), "{output}");
        }
        Self(output)
    }

    /// The value of a key that was given.
    #[track_caller]
    pub(crate) fn get(&self, key: &str) -> &str {
        let start = format!("{key}: ");
        let line = self.0.lines().find_map(|line| line.strip_prefix(&start));
        let line = line.unwrap_or_else(|| panic!("no {key} in {}", self.0));
        line.split_once("  #").unwrap().0
    }

    /// From SIGTERM to the exit, with the 20 s that a subprocess can add.
    pub(crate) fn longest_stop(&self) -> Duration {
        let time = |key| humantime::parse_duration(self.get(key)).unwrap();
        time("shutdown.grace") + time("shutdown.drain_timeout") + Duration::from_secs(20)
    }
}
