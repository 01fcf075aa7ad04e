//! The engine that a node runs beside itself.
//!
//! It has a process group of its own. So a terminal's Ctrl-C reaches only the node, which lets
//! streams finish first, and the processes that the engine starts are stopped with it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use otela_dataplane::Monitor;
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use crate::settings::{self, CommandLine};

/// From SIGTERM to SIGKILL.
const PATIENCE: Duration = Duration::from_secs(10);

/// Stops group `$1` once its input closes, which the kernel sees to however the node dies. A
/// parent-death signal would reach the engine alone, and leave its helpers holding the GPUs.
const GUARD: &str = r#"trap '' HUP INT TERM; read -r _; kill -s TERM -- "-$1"; left=$2
while kill -s 0 -- "-$1"; do
  [ "$left" -gt 0 ] || { kill -s KILL -- "-$1"; exit; }
  sleep 1; left=$((left - 1))
done"#;

pub(crate) struct Subprocess {
    /// The engine's process ID, which is also that of its group.
    group: Pid,
    status: Option<ExitStatus>,
    guard: Child,
    exits: unix::Signal,
}

impl Subprocess {
    pub(crate) fn spawn(line: &CommandLine, monitor: &Monitor) -> Result<Self> {
        let exits = unix::signal(SignalKind::child())?;
        // Adopting the engine's orphans is the only way to learn when the last of them has gone.
        process::set_child_subreaper(Some(process::getpid()))?;
        let mut command = Command::new(&line.program);
        // Outside the terminal's foreground group, reading the terminal would suspend it.
        command.args(&line.arguments).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(settings::is_node_secret) {
                command.env_remove(name);
            }
        }
        monitor.keep_out(&mut command);
        let engine = command.process_group(0).spawn().with_context(|| {
            format!(
                "subprocess: cannot run {:?} (it is not run by a shell; for variables or pipes, \
                 write sh -c '...')",
                line.program
            )
        })?;
        let group = Pid::from_child(&engine);
        let mut shell = Command::new("/bin/sh");
        monitor.keep_out(&mut shell);
        let guard = shell
            .args(["-c", GUARD, "subprocess-guard"])
            .args([engine.id().to_string(), PATIENCE.as_secs().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .inspect_err(|_| signal(group, Signal::KILL))
            .context("subprocess: cannot run /bin/sh, which stops it if this node is killed")?;
        tracing::info!("Started subprocess {} (pid {})", line.program, engine.id());
        Ok(Self {
            group,
            status: None,
            guard,
            exits,
        })
    }

    /// Waits until the engine's own process has ended.
    pub(crate) async fn exited(&mut self) -> ExitStatus {
        loop {
            self.reap();
            if let Some(status) = self.status {
                return status;
            }
            self.exits.recv().await;
        }
    }

    /// Ends the whole group, and returns once it has gone.
    pub(crate) async fn stop(mut self) {
        for severity in [Signal::TERM, Signal::KILL] {
            if self.reap() {
                break;
            }
            signal(self.group, severity);
            let gone = async {
                while !self.reap() {
                    self.exits.recv().await;
                }
            };
            if timeout(PATIENCE, gone).await.is_err() {
                tracing::warn!("The subprocess still runs after {PATIENCE:?}; killing it");
            }
        }
        // The group's ID is free for reuse now, so the guard must not fire.
        let _ = self.guard.kill();
        let _ = self.guard.wait();
    }

    /// Collects the members of the group that have ended. `true` means that none is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::waitpgid(self.group, WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.group => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }
}

fn signal(group: Pid, signal: Signal) {
    // It fails only if the group has gone already.
    let _ = process::kill_process_group(group, signal);
}
