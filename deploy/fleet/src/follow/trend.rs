//! One model's demand, steadied: it rises soon after the requests do, falls a cool-down later,
//! and ignores what lies within a band around it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::scale::{LONGEST_START, Reading};

/// Replicas take minutes to come, so a plan has room for this much more than the demand.
const HEADROOM: f64 = 1.2;
/// The band, as parts of the demand that was last planned for.
const RISE: f64 = 1.1;
const FALL: f64 = 0.8;
/// Any request is worth a replica.
const LEAST_RATE: f64 = 1e-3;

#[derive(Default)]
pub(super) struct Trend {
    /// In requests a second, as are the next two.
    mean: Option<f64>,
    peak: Peak,
    steady: f64,
    /// In replicas, by open requests.
    replicas: Peak,
    previous: Reading,
    last_asked: Option<Instant>,
    /// The last request, or the last moment at which a first replica was on its way for one.
    last_needed: Option<Instant>,
}

/// What the fleet knows of a model beside the heads' reading.
pub(super) struct Setting {
    pub(super) cool_down: Duration,
    pub(super) requests_each: usize,
    /// Whether the file says what a replica serves, so that open requests tell nothing.
    pub(super) has_capacity: bool,
    /// Of the replicas that serve.
    pub(super) capacity: f64,
    pub(super) is_starting: bool,
}

/// The largest value within a span of time: each one that no later one has reached.
#[derive(Default)]
struct Peak(VecDeque<(Instant, f64)>);

impl Trend {
    /// `span` is the time since the reading before. Returns whether the workers were all full.
    pub(super) fn handle_reading(
        &mut self,
        now: Instant,
        span: Duration,
        reading: Reading,
        setting: &Setting,
    ) -> bool {
        let previous = std::mem::replace(&mut self.previous, reading);
        // A burst that one reading catches is over long before a job could help.
        let by_open = (reading.open().min(previous.open())).div_ceil(setting.requests_each);
        let is_full = reading.queued.min(previous.queued) > 0 || reading.has_refused;
        let mut rate = reading.arrived as f64 / span.as_secs_f64();
        // Clients that wait for each answer send no more than is served, however much they want.
        if is_full || !setting.has_capacity && by_open > reading.workers {
            rate = rate.max(setting.capacity);
        }
        let weight = 1.0 - (-5.0 * span.as_secs_f64() / setting.cool_down.as_secs_f64()).exp();
        let mean = self.mean.map_or(rate, |mean| mean + (rate - mean) * weight);
        self.mean = Some(mean);
        let peak = self.peak.add(now, mean, setting.cool_down).max(LEAST_RATE);
        if mean > self.steady * RISE || peak < self.steady * FALL {
            self.steady = peak;
        }
        let by_queue = if is_full {
            reading.workers.min(previous.workers) + 1
        } else {
            1
        };
        (self.replicas).add(now, by_open.max(by_queue) as f64, setting.cool_down);

        let missed = reading.missed.and_then(|ago| now.checked_sub(ago));
        let is_asked = reading.arrived > 0 || reading.open() > 0;
        self.last_asked = self.last_asked.max(missed).max(is_asked.then_some(now));
        // A wait in SLURM's queue can outlast the cool-down, and then the model would never come.
        let is_awaited = setting.is_starting
            && reading.workers == 0
            && self.last_asked.is_some_and(|at| now - at < LONGEST_START);
        let needed = self
            .last_needed
            .max(self.last_asked)
            .max(is_awaited.then_some(now));
        self.last_needed = needed.filter(|at| now - *at < setting.cool_down);
        is_full
    }

    pub(super) fn is_needed(&self) -> bool {
        self.last_needed.is_some()
    }

    /// The requests a second to plan for.
    pub(super) fn rate(&self) -> f64 {
        if self.is_needed() {
            self.steady.max(LEAST_RATE) * HEADROOM
        } else {
            0.0
        }
    }

    /// The replicas to plan for, until it is known what one serves.
    pub(super) fn replicas(&self) -> f64 {
        let peak = self.replicas.0.front().filter(|_| self.is_needed());
        peak.map_or(0.0, |(_, count)| *count)
    }

    pub(super) fn mean(&self) -> f64 {
        self.mean.unwrap_or(0.0)
    }

    pub(super) fn workers(&self) -> usize {
        self.previous.workers
    }
}

impl Peak {
    fn add(&mut self, now: Instant, value: f64, span: Duration) -> f64 {
        (self.0).retain(|(at, earlier)| *earlier > value && now - *at < span);
        self.0.push_back((now, value));
        self.0[0].1
    }
}
