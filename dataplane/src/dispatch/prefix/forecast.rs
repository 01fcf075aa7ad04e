//! What was expected of one attempt, and what its first token teaches.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{PeerLoad, SECOND};

/// Heads that choose at the same moment would all choose the same worker. So a worker hands a
/// request back if its backlog is this much longer than the head thought, which is worth a round
/// trip.
const BACKLOG_SURPRISE: u64 = SECOND / 5;

/// What was expected of one attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    /// The bytes that the worker will have to read.
    pub(crate) cost: u32,
    pub(super) rank: u8,
    pub(super) backlog: u64,
    pub(super) total: u32,
    /// The longest prefix that the rank was sent before, and how many bytes it has been sent since.
    pub(super) matched: u32,
    pub(super) age: u32,
}

impl Forecast {
    /// The backlog at which its worker should hand the request back, in microseconds.
    pub(crate) fn backlog_limit(self) -> Option<NonZeroU32> {
        let micros = ((self.backlog + BACKLOG_SURPRISE) / 1000).try_into().ok()?;
        NonZeroU32::new(micros)
    }

    /// Compares it with what the worker has just reported of this prompt, and moves the horizon a
    /// small step if that was wrong: one timing is a noisy witness.
    pub(crate) fn settle(self, load: &PeerLoad) {
        let load = load.rank(self.rank);
        let Some(speed) = load.prefill_speed() else {
            return;
        };
        if self.matched < self.total / 2 || self.age == 0 {
            return;
        }
        let read = load.last_prefill() as f64 / SECOND as f64 * f64::from(speed);
        let was_cached = read < f64::from(self.total - self.matched / 2);
        let (age, horizon) = (u64::from(self.age), load.cache_horizon.load(Relaxed));
        let horizon = match was_cached {
            false if horizon == 0 => age,
            false if age < horizon => horizon - horizon / 6,
            true if horizon > 0 && age > horizon => horizon + horizon / 5,
            _ => return,
        };
        load.cache_horizon.store(horizon, Relaxed);
    }
}
