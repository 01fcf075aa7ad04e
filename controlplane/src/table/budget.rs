//! A rate limit on versions of one record.

use std::time::{Duration, Instant};

/// Allows a burst, then one event each period.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    burst: u32,
    period: Duration,
    /// When everything spent so far will have been earned back.
    full_at: Instant,
}

impl Budget {
    /// What a node allows itself.
    pub(super) fn for_writer(now: Instant) -> Self {
        Self {
            burst: 16,
            period: Duration::from_millis(500),
            full_at: now,
        }
    }

    /// What a node allows another: enough for two processes on one key, bunched up on the way.
    pub(super) fn for_reader(now: Instant) -> Self {
        Self {
            burst: 64,
            period: Duration::from_millis(200),
            full_at: now,
        }
    }

    pub(super) fn allows(&self, now: Instant) -> bool {
        self.full_at.saturating_duration_since(now) <= self.period * (self.burst - 1)
    }

    pub(super) fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + self.period;
    }
}
