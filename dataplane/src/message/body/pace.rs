//! Finds the unfinished bodies that only take up room.

use std::time::{Duration, Instant};

use super::UNCOUNTED_BYTES;
use super::budget::Budget;

const INTERVAL: Duration = Duration::from_secs(1);
/// While room is short, a body must grow by this part of its size in each interval. To hold memory
/// then costs bandwidth in proportion.
const GROWTH_DIVISOR: usize = 16;

pub(crate) struct Pace {
    looked_at: Instant,
    held: usize,
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            looked_at: now,
            held: 0,
        }
    }

    /// How long a body of `held` bytes, which may wait for `patience`, can be left alone.
    pub(crate) fn next_look(held: usize, patience: Duration) -> Duration {
        match held {
            ..=UNCOUNTED_BYTES => patience,
            _ => patience.min(INTERVAL),
        }
    }

    /// Whether a body that has `held` bytes should be refused for the sake of others.
    pub(crate) fn is_hoarding(&mut self, now: Instant, held: usize, budget: &Budget) -> bool {
        if now - self.looked_at < INTERVAL {
            return false;
        }
        let grown = held - self.held;
        (self.looked_at, self.held) = (now, held);
        held > UNCOUNTED_BYTES
            && grown < held / GROWTH_DIVISOR
            && budget.used().saturating_sub(held) > budget.limit / 2
    }
}

#[cfg(test)]
mod tests {
    use super::super::Charge;
    use super::*;

    #[test]
    fn a_slow_body_yields_only_when_others_need_the_room() {
        let (budget, start) = (Budget::new(1_000_000, || {}), Instant::now());
        let (mut pace, mut used) = (Pace::new(start), Charge::default());
        let mut look = |seconds, held| pace.is_hoarding(start + INTERVAL * seconds, held, &budget);
        used.raise_within(550_000, &budget, budget.limit);
        assert!(!look(1, 100_000) && !look(2, 100_001));
        used.raise_within(700_000, &budget, budget.limit);
        assert!(!look(3, 110_000));
        assert!(look(4, 112_000));
    }
}
