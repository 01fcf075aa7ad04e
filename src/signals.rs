//! The signals that ask a process to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// While the process lives, neither signal ends it by itself any more.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    interrupted: bool,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            interrupted: false,
        })
    }

    /// The name of the next one.
    pub(crate) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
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
