//! The search for the knee: double the rate until it is served badly, then close in.

use super::results::Step;
use crate::table::figure;

const MAX_STEPS: usize = 16;
/// With no good rate after this many halvings, the load is not what is wrong.
const MAX_HALVINGS: usize = 4;
const CLOSE_ENOUGH: f64 = 1.2;
/// Keeps scheduling noise from condemning an endpoint that answers in a millisecond.
const SLACK_MS: f64 = 5.0;
const ENOUGH_REQUESTS: u64 = 10;

pub(super) struct Sweep {
    unloaded_ms: f64,
    first_rate: f64,
    steps: usize,
    good: Option<f64>,
    bad: Option<f64>,
    /// The most that came back in a good step. A queue can hide a higher rate for as long as a step lasts.
    served: f64,
}

impl Sweep {
    /// `unloaded` sent one request at a time. There is no sweep if none of them succeeded.
    pub(super) fn new(unloaded: &Step, first_rate: Option<f64>) -> Option<Self> {
        let unloaded_ms = unloaded.all.total_ms.as_ref()?.p50;
        let first_rate = first_rate.unwrap_or(unloaded.requests_per_second);
        Some(Self {
            unloaded_ms,
            first_rate,
            steps: 0,
            good: None,
            bad: None,
            served: 0.0,
        })
    }

    pub(super) fn next_rate(&self) -> Option<f64> {
        let rate = match (self.good, self.bad) {
            (None, None) => Some(self.first_rate),
            (Some(good), None) => Some(good * 2.0),
            (None, Some(bad)) => (self.steps <= MAX_HALVINGS).then_some(bad / 2.0),
            (Some(good), Some(bad)) => (bad / good > CLOSE_ENOUGH).then_some((good * bad).sqrt()),
        };
        rate.filter(|_| self.steps < MAX_STEPS)
    }

    /// A rate is served well if at most 1% of requests fail, and 90% meet the target or,
    /// without a target, the median takes at most twice as long as with no load.
    pub(super) fn handle_step(&mut self, rate: f64, step: &Step) -> bool {
        let ended = step.ended();
        let fast = match step.within_target {
            Some(within) => 10 * within >= 9 * ended,
            None => step
                .all
                .total_ms
                .as_ref()
                .is_some_and(|total| total.p50 <= 2.0 * self.unloaded_ms + SLACK_MS),
        };
        let served_well = fast && 100 * step.all.failed <= ended;
        *(if served_well {
            &mut self.good
        } else {
            &mut self.bad
        }) = Some(rate);
        self.steps += 1;
        if served_well {
            self.served = self.served.max(step.requests_per_second.min(rate));
        }
        served_well
    }

    pub(super) fn knee(&self) -> Option<f64> {
        self.bad.and(self.good).map(|_| self.served)
    }

    pub(super) fn warnings(&self, steps: &[Step]) -> impl Iterator<Item = String> {
        let thin = steps.iter().filter(|step| step.ended() < ENOUGH_REQUESTS);
        let thin = thin.min_by_key(|step| step.ended()).map(|step| {
            format!(
                "the step at {} rests on only {} requests; raise --duration or --requests",
                step.load,
                step.ended()
            )
        });
        let ahead = self.good.filter(|offered| self.served < 0.9 * offered);
        let ahead = ahead.map(|offered| {
            format!(
                "{} requests/s passed, but only {} came back: a queue was growing, or the steps are \
                 short beside one request; raise --duration or --requests",
                figure(offered),
                figure(self.served)
            )
        });
        thin.into_iter().chain(ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::super::results::{Distribution, Group};
    use super::*;

    fn step(median_ms: f64, failed: u64, within_target: Option<u64>) -> Step {
        let total_ms = Some(Distribution {
            p50: median_ms,
            ..Distribution::default()
        });
        Step {
            all: Group {
                succeeded: 100,
                failed,
                total_ms,
                ..Group::default()
            },
            within_target,
            requests_per_second: f64::MAX,
            ..Step::default()
        }
    }

    fn knee(first_rate: f64, server: impl Fn(f64) -> Step) -> Option<f64> {
        let mut sweep = Sweep::new(&step(100.0, 0, None), Some(first_rate)).unwrap();
        while let Some(rate) = sweep.next_rate() {
            sweep.handle_step(rate, &server(rate));
        }
        sweep.knee()
    }

    #[test]
    fn the_knee_is_found_from_below_and_from_above() {
        let overloads = [
            || step(900.0, 0, None),
            || step(100.0, 5, None),
            || step(100.0, 0, Some(80)),
        ];
        for (first_rate, overloaded) in [1.0, 300.0, 37.0].into_iter().zip(overloads) {
            let found = knee(first_rate, |rate| {
                if rate > 37.0 {
                    overloaded()
                } else {
                    step(150.0, 0, None)
                }
            });
            assert!(
                (37.0 / CLOSE_ENOUGH..=37.0).contains(&found.unwrap()),
                "{found:?}"
            );
        }
    }

    #[test]
    fn the_knee_is_never_above_the_rate_that_was_served() {
        let mut sweep = Sweep::new(&step(500.0, 0, None), Some(2.0)).unwrap();
        // The queue stays within a lenient target up to 2.4 a second.
        while let Some(rate) = sweep.next_rate() {
            let mut step = step(500.0, 0, Some(if rate < 2.4 { 100 } else { 50 }));
            step.requests_per_second = rate.min(2.0);
            sweep.handle_step(rate, &step);
        }
        assert_eq!(sweep.knee(), Some(2.0));
        let mut thin = step(500.0, 0, None);
        thin.all.succeeded = 1;
        let warnings = Vec::from_iter(sweep.warnings(&[thin]));
        assert!(warnings[0].contains("rests on only 1 requests"));
        assert!(warnings[1].starts_with("2.38 requests/s passed, but only 2.00"));
    }

    #[test]
    fn a_sweep_ends_even_if_there_is_no_knee() {
        assert_eq!(knee(1.0, |_| step(100.0, 0, None)), None);
        assert_eq!(knee(1.0, |_| step(900.0, 0, None)), None);
    }
}
