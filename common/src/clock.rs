//! The clock of the shared counters: nanoseconds that fit in an atomic.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// A second, in ticks.
pub const SECOND: u64 = 1_000_000_000;

/// `time` in ticks. Never zero, so that zero can mean "never".
pub fn ticks(time: Instant) -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    span(time.saturating_duration_since(*EPOCH)) + 1
}

/// `duration` in ticks. It stops at a century, so that sums cannot overflow.
pub fn span(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .min(u128::from(SECOND) * 3600 * 24 * 36_500) as u64
}
