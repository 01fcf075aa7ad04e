//! The course of a run: its warm-ups, and one step, a sweep, or a step for each policy.

use super::args::{Bound, Pace, RunArgs};
use super::drive::{Driven, Generator, Purpose};
use super::heads::Heads;
use super::results::Run;
use super::shape::Extent;
use super::sweep::Sweep;
use super::workload::Pass;
use crate::error::{Error, Result};

pub(super) struct Steps<'a> {
    pub(super) args: &'a RunArgs,
    pub(super) generator: Generator<'a>,
    pub(super) run: Run,
    /// The most that a step sent of a trace.
    pub(super) extent: Extent,
    pub(super) passes: u64,
}

impl Steps<'_> {
    /// Whatever the result, the steps so far are in the run.
    pub(super) async fn take_all(&mut self, heads: &mut Heads) -> Result<()> {
        let (args, pace) = (self.args, self.args.pace());
        for policy in &args.policies {
            heads.set(policy).await?;
            let goes_on = self.warm_up().await? && self.measure(pace, Some(policy)).await?;
            if !goes_on {
                break;
            }
            let warnings = heads.check(policy).await;
            if let Some(step) = self.run.steps.last_mut() {
                step.warnings.extend(warnings);
            }
        }
        if args.policies.is_empty()
            && self.warm_up().await?
            && self.measure(pace, None).await?
            && args.sweep
        {
            self.sweep().await?;
        }
        Ok(())
    }

    async fn sweep(&mut self) -> Result<()> {
        let Some(mut sweep) = Sweep::new(&self.run.steps[0], self.args.rate) else {
            return Ok(());
        };
        while let Some(rate) = sweep.next_rate()
            && self.measure(Pace::Poisson(rate), None).await?
            && let Some(step) = self.run.steps.last_mut()
        {
            step.served_well = Some(sweep.handle_step(rate, step));
        }
        self.run.knee = sweep.knee();
        self.run.warnings.extend(sweep.warnings(&self.run.steps));
        Ok(())
    }

    /// False if it was interrupted.
    async fn warm_up(&mut self) -> Result<bool> {
        let Some(bound) = self.args.warm_up() else {
            return Ok(true);
        };
        let pass = self.next_pass(self.args.pace(), bound, true);
        if let Some(most) = pass.bound.requests.filter(|it| Some(*it) < bound.requests) {
            self.warn(format!(
                "a warm-up had only {most} requests, as it takes the part of the trace that is measured"
            ));
        }
        let driven = self.drive(pass, Purpose::WarmUp).await;
        if let Some(error) = driven.step.errors.first() {
            let (failed, ended) = (driven.step.all.failed, driven.step.ended());
            let (cause, example) = (&error.cause, &error.example);
            let text =
                format!("{failed} of {ended} requests of a warm-up failed: {cause}: {example}");
            if let Some(reason) = driven.reason_to_stop {
                return Err(Error::new(format!("stopped early, as {reason}; {text}")));
            }
            self.run.warnings.push(text);
        }
        driven
            .failure
            .map_or(Ok(!self.generator.interrupt.happened), Err)
    }

    /// False if it was interrupted.
    async fn measure(&mut self, pace: Pace, policy: Option<&str>) -> Result<bool> {
        let pass = self.next_pass(pace, self.args.bound(), self.args.has_steps());
        let Driven {
            step,
            extent,
            reason_to_stop,
            failure,
            ..
        } = self.drive(pass, Purpose::Measure { policy }).await;
        self.run.steps.push(step);
        self.extent = std::cmp::max_by_key(self.extent, extent, |it| it.requests);
        let stopped = reason_to_stop.map(|it| Error::new(format!("stopped early, as {it}")));
        (failure.or(stopped)).map_or(Ok(!self.generator.interrupt.happened), Err)
    }

    async fn drive(&mut self, pass: Pass, purpose: Purpose<'_>) -> Driven {
        let driven = self.generator.drive(pass, purpose).await;
        if driven.lacks_mark {
            self.warn("prompts of token IDs get no mark, so a cache may have held them from an earlier step".to_owned());
        }
        driven
    }

    fn warn(&mut self, warning: String) {
        if !self.run.warnings.contains(&warning) {
            self.run.warnings.push(warning);
        }
    }

    /// Each pass that `shares_caches` with others gets text of its own.
    fn next_pass(&mut self, pace: Pace, bound: Bound, shares_caches: bool) -> Pass {
        self.passes += 1;
        // Policies get the same sizes at the same times. A sweep's verdicts should not share one run's luck.
        let variant = if self.args.sweep {
            self.run.steps.len() as u64
        } else {
            0
        };
        Pass {
            pace,
            bound: self.generator.workload.bound(bound),
            seed: u64::from(self.run.seed) | variant << 32,
            number: if shares_caches { self.passes } else { 0 },
        }
    }
}
