//! The files in `deploy/`, and what the binary makes of the settings in them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::Process;

pub(crate) const SECRET: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1f0";

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("deploy")
        .join(name)
}

pub(crate) fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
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
