//! How many of a model's workers are not this fleet's.
//!
//! The heads and the queues are read at different moments, so while the fleet's own jobs come or
//! go the number is only known to lie within bounds. It stays as it is for as long as it does.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Others {
    count: Option<usize>,
    /// Since when there have surely been more.
    rising_since: Option<Instant>,
}

impl Others {
    /// More count only after `delay`, so that a worker that passes through drains no replica.
    pub(super) fn handle_bounds(
        &mut self,
        now: Instant,
        least: usize,
        most: usize,
        delay: Duration,
    ) {
        let count = self.count.unwrap_or(least).min(most);
        self.rising_since = (least > count).then(|| self.rising_since.unwrap_or(now));
        let has_held = self.rising_since.is_some_and(|since| now - since >= delay);
        self.count = Some(if has_held { least } else { count });
    }

    pub(super) fn count(&self) -> usize {
        self.count.unwrap_or(0)
    }
}
