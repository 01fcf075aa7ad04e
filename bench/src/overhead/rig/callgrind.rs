//! Counts a process's instructions in user space, with valgrind's callgrind. The count repeats
//! within a few percent, where times differ by a fifth.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::error::{Context, Result};
use crate::local::Process;
use crate::system::output;

const COUNTS_FILE: &str = "callgrind.out";

/// Valgrind's version, if it is installed.
pub(crate) fn version() -> Option<String> {
    let text = output(Command::new("valgrind").arg("--version")).ok()?;
    Some(text.strip_prefix("valgrind-")?.to_owned())
}

/// `command` under callgrind, which keeps its files in `dir`.
pub(super) fn wrap(command: &Command, dir: &Path) -> Command {
    let mut wrapped = Command::new("valgrind");
    let counts = format!("--callgrind-out-file={}", dir.join(COUNTS_FILE).display());
    wrapped.args(["--tool=callgrind", "--quiet", &counts, &pipes(dir)]);
    wrapped.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapped.env(name, value),
            None => wrapped.env_remove(name),
        };
    }
    wrapped
}

/// The instructions that all threads of `process` run while `work` does.
pub(crate) async fn count(
    process: &Process,
    dir: &Path,
    work: impl Future<Output = Result<()>>,
) -> Result<u64> {
    tell(process, dir, "zero")?;
    work.await?;
    tell(process, dir, "dump")?;
    let dump =
        fs::read(dir.join(format!("{COUNTS_FILE}.1"))).context("callgrind wrote no counts")?;
    let dump = String::from_utf8_lossy(&dump);
    let total = dump.lines().find_map(|line| line.strip_prefix("totals:"));
    let total = total.and_then(|total| total.trim().parse().ok());
    total.context("callgrind's counts have no total")
}

fn pipes(dir: &Path) -> String {
    format!("--vgdb-prefix={}", dir.join("vgdb").display())
}

fn tell(process: &Process, dir: &Path, order: &str) -> Result<String> {
    let mut vgdb = Command::new("vgdb");
    vgdb.arg(format!("--pid={}", process.id())).arg(pipes(dir));
    output(vgdb.args(["--cmd-time-out=60", order])).context(format_args!("vgdb {order}"))
}
