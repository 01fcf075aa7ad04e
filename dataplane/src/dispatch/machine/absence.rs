//! A request's wait for a worker that is away, and expected back.

use otela_common::SECOND;

use super::{Machine, Phase};
use crate::message::NoWorker;

/// How long a request waits for a worker that is expected, and how often it looks.
pub(super) const WORKER_PATIENCE: u64 = 2 * SECOND;
const WORKER_CHECK_INTERVAL: u64 = SECOND / 100;
/// After this many looks, a worker that is still listed may have been reached another way.
const CHECKS_BETWEEN_TRIES: u16 = 20;

impl Machine {
    /// Whether it can be told [`NotYet`](super::Selection::NotYet) without coming near to failing for it.
    pub(crate) fn can_wait(&self) -> bool {
        let waited = u64::from(self.worker_checks) * WORKER_CHECK_INTERVAL;
        !self.is_admitted && waited < WORKER_PATIENCE * 3 / 4
    }

    /// No worker can have it, and the table promises none.
    pub(super) fn find_nobody(&mut self, reason: NoWorker, now: u64) {
        let is_away = self.history.found_only_absence() || self.history.has_lost_its_way();
        match (reason == NoWorker::Tried && is_away) || self.awaits_return(now) {
            true => self.await_worker(reason, now),
            false if self.history.is_only_worker => {
                self.give_up_untested(self.history.cause(reason), now);
            }
            false => self.give_up(self.history.cause(reason), now),
        }
    }

    pub(super) fn await_worker(&mut self, reason: NoWorker, now: u64) {
        let is_long = u64::from(self.worker_checks) * WORKER_CHECK_INTERVAL >= WORKER_PATIENCE;
        if is_long && !self.awaits_return(now) {
            return self.give_up(self.history.cause(reason), now);
        }
        let checks = if is_long { CHECKS_BETWEEN_TRIES } else { 1 };
        self.worker_checks = self.worker_checks.saturating_add(checks);
        // Those that it has tried have left the table, and one that returns deserves another try.
        // One may also have returned between two looks.
        let is_due = is_long || self.worker_checks.is_multiple_of(CHECKS_BETWEEN_TRIES);
        let may_be_back = self.history.has_lost_its_way()
            || (self.awaits_return(now) && self.history.engine_failures == 0);
        if reason <= NoWorker::NoMatch {
            self.history.tried.clear();
        } else if is_due && may_be_back {
            let left = self.further.as_ref().map_or(&[][..], |it| &it.left);
            self.history.tried.retain(|key| left.contains(key));
        }
        self.dequeue(true, now);
        self.phase = Phase::Sleeping(now + u64::from(checks) * WORKER_CHECK_INTERVAL);
    }

    fn awaits_return(&self, now: u64) -> bool {
        (self.further.as_ref()).is_some_and(|it| it.awaits_return_until.is_some_and(|at| now < at))
    }
}
