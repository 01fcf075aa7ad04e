//! The signs of life of a connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// When a connection last brought anything. Link streams count: a heartbeat can queue behind them.
#[derive(Debug)]
pub(crate) struct Pulse {
    origin: Instant,
    heard_ms: AtomicU64,
}

impl Pulse {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            origin: Instant::now(),
            heard_ms: AtomicU64::new(0),
        })
    }

    pub(crate) fn hear(&self) {
        let elapsed = self.origin.elapsed();
        self.heard_ms.store(elapsed.as_millis() as u64, Relaxed);
    }

    pub(crate) fn last_heard(&self) -> Instant {
        self.origin + Duration::from_millis(self.heard_ms.load(Relaxed))
    }
}
