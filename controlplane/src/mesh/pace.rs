//! When the driver refreshes next.

use std::time::{Duration, Instant};

/// Refreshes that nothing asked for: they age listings, names and idle connections.
const ROUTINE_REFRESH: Duration = Duration::from_secs(5);
const SHORTEST_GAP: Duration = Duration::from_millis(5);
const LONGEST_GAP: Duration = Duration::from_millis(200);

pub(super) struct Pace {
    pub(super) next: Instant,
    /// Refreshes are spaced by a multiple of their cost, so a storm of changes cannot hog the task.
    earliest: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            next: now,
            earliest: now,
        }
    }

    pub(super) fn hurry(&mut self) {
        self.next = self.next.min(self.earliest);
    }

    pub(super) fn take_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.next = now + ROUTINE_REFRESH;
        }
        is_due
    }

    /// However long a refresh took, most of the time is left for the events that wait.
    pub(super) fn handle_refresh(&mut self, started: Instant, next_dial: Option<Instant>) {
        let cost = started.elapsed();
        self.earliest = Instant::now() + (cost * 10).clamp(SHORTEST_GAP, LONGEST_GAP).max(cost * 3);
        if let Some(due) = next_dial {
            self.next = self.next.min(due.max(self.earliest));
        }
    }
}
