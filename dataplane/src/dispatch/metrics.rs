//! Counts a dispatched request, however it ends.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use otela_common::dialect::resume::Obstacle;
use otela_common::{
    Decision, Detours, GroupLoad, Peer, Pool, Service, ServiceStats, StatsShard, Tier, Usage, span,
    ticks,
};

use super::context::Dispatcher;
use super::in_flight::InFlight;
use crate::message::{Completed, Dispatched, Fault, Resumed};

/// A worker whose job ends sooner than this quantile of durations is passed over.
const LONG_QUANTILE: f64 = 0.95;
/// How far one sample moves a quantile.
const QUANTILE_STEP: f64 = 0.15;
/// A trace names no more of a request's attempts on one model.
const MOST_SETBACKS: usize = 8;

/// One dispatched request's part in the metrics. It counts as open until it is dropped.
pub(crate) struct RequestMetrics {
    stats: Arc<ServiceStats>,
    pub(crate) group: Arc<CachePadded<GroupLoad>>,
    thread: usize,
    fallback: Tier,
    /// For the access log, if there is one.
    group_name: Option<Box<str>>,
    /// For the same: the worker that was tried last.
    pub(crate) last_worker: Option<Arc<Peer>>,
    attempts: u32,
    /// For its trace.
    pub(crate) decision: Option<Decision>,
    pub(crate) detours: Option<Box<Detours>>,
    /// When it found its group, in ticks.
    pub(crate) started: u64,
    pub(crate) queued: Option<Duration>,
    /// Of a stream.
    first_token: Option<Duration>,
    /// Its dispatch ended while it was in the queue.
    pub(super) was_waiting: bool,
    has_start: bool,
    has_usage: bool,
    /// Set if its reply is a stream, and resuming is on.
    pub(super) resumption: Option<Rc<Resumption>>,
    /// It stands for a further leg, whose request counts as open already.
    is_further: bool,
}

/// Where a stream notes what resuming has done for it.
#[derive(Default)]
pub(super) struct Resumption {
    so_far: Cell<Resumed>,
    left: RefCell<Vec<EarlierLeg>>,
}

/// A worker that a stream has left, with the tokens that the answer had by then.
pub(crate) type EarlierLeg = (Arc<Peer>, u64);

impl Resumption {
    pub(super) fn count_leg(&self, pause: Duration, left: &Arc<Peer>, tokens: u64) {
        self.left.borrow_mut().push((Arc::clone(left), tokens));
        self.so_far.update(|so_far| Resumed {
            moves: so_far.moves + 1,
            pause: so_far.pause + pause,
            ..so_far
        });
    }

    pub(super) fn note(&self, obstacle: Obstacle) {
        let obstacle = Some(obstacle);
        self.so_far.update(|so_far| Resumed { obstacle, ..so_far });
    }
}

impl RequestMetrics {
    pub(super) fn new(
        service: &Service,
        pool: &Pool,
        dispatcher: &Dispatcher,
        fallback: Tier,
        now: u64,
    ) -> Self {
        pool.load.open.fetch_add(1, Relaxed);
        pool.load.requests.fetch_add(1, Relaxed);
        Self {
            stats: Arc::clone(&service.stats),
            group: Arc::clone(&pool.load),
            thread: dispatcher.state.thread,
            group_name: dispatcher
                .has_access_log
                .then(|| pool.group.as_str().into()),
            last_worker: None,
            attempts: 0,
            decision: None,
            detours: None,
            queued: None,
            first_token: None,
            was_waiting: false,
            has_start: false,
            has_usage: false,
            fallback,
            started: now,
            resumption: None,
            is_further: false,
        }
    }

    /// Lets a further leg wait in the request's queue, and count its retries.
    pub(super) fn for_further_legs(&self) -> Self {
        Self {
            stats: Arc::clone(&self.stats),
            group: Arc::clone(&self.group),
            group_name: None,
            last_worker: None,
            detours: None,
            resumption: None,
            is_further: true,
            ..*self
        }
    }

    pub(super) fn count_attempt(&mut self, worker: &Arc<Peer>, decision: Decision) {
        if self.group_name.is_some() {
            self.last_worker = Some(Arc::clone(worker));
        }
        self.attempts += 1;
        self.decision = Some(decision);
    }

    pub(super) fn note_setback(&mut self, worker: &Arc<Peer>, fault: Fault) {
        let setbacks = &mut self.detours.get_or_insert_default().setbacks;
        if setbacks.len() < MOST_SETBACKS {
            setbacks.push((Arc::clone(worker), fault.to_string()));
        }
    }

    /// The attempt that won is about to be passed on.
    pub(crate) fn begin_reply(&mut self, in_flight: &InFlight) {
        self.stats().record_tier(in_flight.tier);
        self.follow(in_flight);
    }

    /// Counts what the reply has shown since the last call: at once, since it may run for minutes.
    pub(crate) fn follow(&mut self, in_flight: &InFlight) {
        if in_flight.started_at > 0 && !std::mem::replace(&mut self.has_start, true) {
            let after = Duration::from_nanos(in_flight.started_at.saturating_sub(self.started));
            let network = Duration::from_nanos(in_flight.network);
            self.stats()
                .record_start(after, self.queued.unwrap_or_default(), network);
            if in_flight.streams {
                self.first_token = Some(after);
                let at_worker = in_flight.started_at.saturating_sub(in_flight.sent_at);
                self.group.first_token.add(at_worker, in_flight.started_at);
                in_flight
                    .peer
                    .load
                    .first_token
                    .add(at_worker, in_flight.started_at);
                self.stats().record_first_token(after);
            }
        }
        if in_flight.has_ended()
            && !std::mem::replace(&mut self.has_usage, true)
            && let Some(usage) = in_flight.usage()
        {
            self.stats().record_usage(usage);
        }
    }

    /// For a background response, whose reply has not told it.
    pub(crate) fn record_usage(&self, usage: Usage) {
        self.stats().record_usage(usage);
    }

    /// Whether a worker had it when its dispatch ended.
    pub(crate) fn was_running(&self) -> bool {
        self.attempts > 0 && !self.was_waiting
    }

    pub(crate) fn take_earlier_legs(&self) -> Vec<EarlierLeg> {
        (self.resumption.as_ref()).map_or_else(Vec::new, |it| it.left.take())
    }

    pub(crate) fn dispatched(&self, ended: Instant) -> Dispatched<'_> {
        Dispatched {
            took: Duration::from_nanos(ticks(ended).saturating_sub(self.started)),
            group: self.group_name.as_deref(),
            attempts: self.attempts,
            queued: self.queued,
            first_token: self.first_token,
            resumed: self.resumption.as_ref().map(|it| it.so_far.get()),
        }
    }

    /// Counts the request's end, and the usage of a reply that did not reach its own.
    pub(crate) fn record(&self, completed: &Completed<'_>) {
        let (stats, Some(Dispatched { took, queued, .. })) = (self.stats(), completed.dispatch)
        else {
            return;
        };
        if let Some(usage) = completed.usage.filter(|_| !self.has_usage) {
            stats.record_usage(usage);
        }
        if let Some(waited) = queued {
            stats.record_queue_wait(waited);
        }
        if let Some(obstacle) = completed.not_resumed() {
            stats.record_not_resumed(obstacle);
        }
        stats.record_request(completed.status, self.fallback, took);
        if completed.status == 200 {
            track(&self.group.long_duration, span(took), LONG_QUANTILE);
        } else if completed.status >= 500 {
            self.group.errors.add(ticks(completed.ended));
        }
    }

    pub(super) fn stats(&self) -> &StatsShard {
        self.stats.shard(self.thread)
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        if !self.is_further {
            self.group.open.fetch_sub(1, Relaxed);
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
