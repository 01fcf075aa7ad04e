//! Counts a dispatched request, however it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use otela_common::{GroupLoad, Pool, Service, ServiceStats, StatsShard, Tier, span};

/// nginx's number for a client that left, which dashboards know.
const CLIENT_LEFT: u16 = 499;
/// A worker whose job ends sooner than this quantile of durations is passed over.
const LONG_QUANTILE: f64 = 0.95;
/// How far one sample moves a quantile.
const QUANTILE_STEP: f64 = 0.15;

pub(crate) struct Tally {
    stats: Arc<ServiceStats>,
    pub(super) group: Arc<CachePadded<GroupLoad>>,
    thread: usize,
    fallback: Tier,
    started: Instant,
    /// What is recorded on drop.
    pub(crate) status: u16,
}

impl Tally {
    pub(super) fn new(
        service: &Service,
        pool: &Pool,
        thread: usize,
        fallback: Tier,
        now: Instant,
    ) -> Self {
        pool.load.open.fetch_add(1, Relaxed);
        pool.load.requests.fetch_add(1, Relaxed);
        Self {
            stats: Arc::clone(&service.stats),
            group: Arc::clone(&pool.load),
            thread,
            fallback,
            started: now,
            status: CLIENT_LEFT,
        }
    }

    pub(super) fn stats(&self) -> &StatsShard {
        self.stats.shard(self.thread)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let took = self.started.elapsed();
        self.stats()
            .record_request(self.status, self.fallback, took);
        self.group.open.fetch_sub(1, Relaxed);
        if self.status == 200 {
            track(&self.group.long_duration, span(took), LONG_QUANTILE);
        }
    }
}

/// Moves `estimate` so that it settles where that share of the samples is below it.
pub(super) fn track(estimate: &AtomicU64, sample: u64, quantile: f64) {
    let moved = match estimate.load(Relaxed) {
        0 => sample as f64,
        old if sample > old => old as f64 * (1.0 + QUANTILE_STEP * quantile) + 1.0,
        old => old as f64 * (1.0 - QUANTILE_STEP * (1.0 - quantile)),
    };
    estimate.store(moved as u64, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_finds_its_quantile_from_a_bad_start() {
        let (estimate, mut random) = (AtomicU64::new(0), fastrand::Rng::with_seed(1));
        track(&estimate, 1 << 40, 0.95);
        let mut is_above = |_: &u32| {
            let sample = random.u64(1_000_000..9_000_000);
            let is_above = sample > estimate.load(Relaxed);
            track(&estimate, sample, 0.95);
            is_above
        };
        (0..2000).for_each(|round| _ = is_above(&round));
        let above = (0..10_000).filter(is_above).count();
        assert!((450..600).contains(&above), "{above}");
    }
}
