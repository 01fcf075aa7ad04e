//! The signals that ask a process to stop, or to read its files again.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// A terminal's closing and the SIGHUP that goes with it come within this time, in either order.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// While the process lives, none of these signals ends it by itself any more.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    interrupted: bool,
    terminal_closed: Arc<Notify>,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        // Catching a signal forgets that it was ignored, so this comes first.
        let is_tied = has_terminal() && !ignores_hangups();
        let (hangups, terminal_closed) = (hangups()?, Arc::default());
        if is_tied {
            tokio::spawn(watch_terminal(hangups, Arc::clone(&terminal_closed)));
        }
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            interrupted: false,
            terminal_closed,
        })
    }

    /// The name of the next one. SIGHUP counts only when it comes because the terminal has closed.
    pub(crate) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            () = self.terminal_closed.notified() => "SIGHUP",
            _ = self.interrupt.recv() => {
                self.interrupted = true;
                "SIGINT"
            }
        }
    }

    /// Waits for a second Ctrl-C. Schedulers repeat SIGTERM, so only a person can be impatient.
    pub(crate) async fn impatience(&mut self) {
        loop {
            let interrupted = self.interrupted;
            if self.next().await == "SIGINT" && interrupted {
                return;
            }
            tracing::info!("Still letting open requests finish");
        }
    }
}

/// Every SIGHUP from now on, for whatever reads a file.
pub(crate) fn hangups() -> io::Result<Signal> {
    signal(SignalKind::hangup())
}

/// A process that outlives its terminal without a SIGHUP was disowned, and is meant to go on.
async fn watch_terminal(mut hangups: Signal, closed: Arc<Notify>) {
    loop {
        let had_terminal = has_terminal();
        if timeout(CLOSING_TIME, hangups.recv()).await.is_ok() {
            sleep(CLOSING_TIME).await;
            if !has_terminal() {
                return closed.notify_one();
            }
        } else if !had_terminal {
            return;
        }
    }
}

/// Only a lack of descriptors could make this fail for another reason, and then it says yes.
fn has_terminal() -> bool {
    let is_out_of_files = |error: io::Error| {
        let cause = rustix::io::Errno::from_io_error(&error);
        matches!(
            cause,
            Some(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE)
        )
    };
    File::open("/dev/tty").map_or_else(is_out_of_files, |_| true)
}

/// As under `nohup`.
fn ignores_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}
