//! Counts a dispatched request, however it ends.

use std::sync::Arc;
use std::time::Instant;

use otela_common::{InFlight, Peer, RetryOutcome, ServiceStats, Tier};

/// nginx's number for a client that left, which dashboards know.
const CLIENT_LEFT: u16 = 499;

pub(super) struct Tally {
    stats: Arc<ServiceStats>,
    thread: usize,
    fallback: Tier,
    started: Instant,
    /// What is recorded on drop.
    pub(super) status: u16,
    /// The worker whose reply is passed on.
    pub(super) worker: Option<(Arc<Peer>, InFlight)>,
}

impl Tally {
    pub(super) fn new(
        stats: &Arc<ServiceStats>,
        thread: usize,
        fallback: Tier,
        now: Instant,
    ) -> Self {
        Self {
            stats: Arc::clone(stats),
            thread,
            fallback,
            started: now,
            status: CLIENT_LEFT,
            worker: None,
        }
    }

    pub(super) fn record_retry(&self, outcome: RetryOutcome) {
        self.stats.shard(self.thread).record_retry(outcome);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let stats = self.stats.shard(self.thread);
        stats.record_request(self.status, self.fallback, self.started.elapsed());
    }
}
