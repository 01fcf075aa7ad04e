//! The time that a request spends without a worker.

use otela_common::SECOND;

use super::action::QueueEntry;

/// A request that engines keep refusing goes to the back this often, in case the fault is its own.
const REFUSALS_AT_THE_FRONT: u16 = 8;
/// A "busy" answer uses up at most this much of `routing.queue_timeout`. It must use some, or a
/// request that is woken at once each time would never reach the limit.
const LONGEST_BUSY_CHARGE: u64 = SECOND / 4;

/// A request's time in the queue, over all its stays there.
#[derive(Debug, Default)]
pub(super) struct QueueTime {
    /// The start of the present stay; zero if it is not in the queue.
    since: u64,
    /// The stays that have ended.
    past: u64,
    /// The "busy" answers between its stays.
    charged: u64,
    /// Times that a worker was busy although its last report showed room: its engine answered 429,
    /// or only another of its engines is free.
    refusals: u16,
    has_queued: bool,
}

impl QueueTime {
    pub(super) fn is_queued(&self) -> bool {
        self.since > 0
    }

    pub(super) fn was_refused(&self) -> bool {
        self.refusals > 0
    }

    pub(super) fn enter(&mut self, now: u64) -> QueueEntry {
        self.since = now;
        let is_first = !std::mem::replace(&mut self.has_queued, true);
        let was_refused = self.was_refused();
        let goes_back = was_refused && self.refusals.is_multiple_of(REFUSALS_AT_THE_FRONT);
        QueueEntry {
            is_first,
            is_returning: !is_first && !goes_back,
            was_refused,
        }
    }

    pub(super) fn leave(&mut self, now: u64) {
        self.past += now.saturating_sub(std::mem::take(&mut self.since));
    }

    /// A worker has answered "busy" after `took`.
    pub(super) fn count_busy(&mut self, took: u64, had_room: bool) {
        self.refusals = self.refusals.saturating_add(had_room.into());
        if self.has_queued {
            self.charged += took.min(LONGEST_BUSY_CHARGE);
        }
    }

    /// The stays that have ended, if there was one.
    pub(super) fn total(&self) -> Option<u64> {
        (self.past > 0).then_some(self.past)
    }

    /// When the present stay brings it to `limit`.
    pub(super) fn deadline(&self, limit: u64) -> u64 {
        self.since + limit.saturating_sub(self.past + self.charged)
    }
}
