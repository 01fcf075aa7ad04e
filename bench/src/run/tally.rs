//! Adds outcomes up, in memory that does not grow with the length of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::outcome::{Cause, Outcome};
use super::results::{Distribution, ErrorCount, Group, Named, Period, Step, Target, millis};
use super::work::Work;
use crate::table::{figure, printable};

const MAX_GROUPS: usize = 4096;
const ENOUGH_REFUSALS: u64 = 10;
const MAX_PERIODS: usize = 60;
/// Well above a timer's own coarseness.
const LATE_MS: f64 = 20.0;

struct Times(Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are a valid precision"))
    }
}

impl Times {
    fn add(&mut self, times: impl IntoIterator<Item = Duration>) {
        for time in times {
            // The histogram grows as needed, so no time within a timeout is refused.
            let _ = self.0.record(time.as_micros() as u64);
        }
    }

    fn distribution(&self) -> Option<Distribution> {
        Distribution::of(&self.0)
    }
}

#[derive(Default)]
struct GroupTally {
    counts: Group,
    misdirected: u64,
    cached_tokens: Option<u64>,
    first_token: Times,
    total: Times,
}

impl GroupTally {
    fn add(&mut self, outcome: &Outcome) {
        if outcome.failure.is_some() {
            self.counts.failed += 1;
            self.misdirected += u64::from(outcome.is_misdirected);
            return;
        }
        self.counts.succeeded += 1;
        self.counts.prompt_tokens += u64::from(outcome.usage.prompt.unwrap_or(0));
        self.counts.output_tokens += u64::from(outcome.output_tokens());
        if let Some(cached) = outcome.usage.cached {
            *self.cached_tokens.get_or_insert(0) += u64::from(cached);
        }
        self.first_token.add(outcome.first_token());
        self.total.add([outcome.total]);
    }

    /// Other failures, such as a rate limit's, say nothing either way.
    fn is_hopeless(&self) -> bool {
        self.counts.succeeded == 0 && self.misdirected >= ENOUGH_REFUSALS
    }

    fn finish(self) -> Group {
        let cached_share = self
            .cached_tokens
            .map(|cached| cached as f64 / self.counts.prompt_tokens.max(1) as f64);
        Group {
            cached_share,
            first_token_ms: self.first_token.distribution(),
            total_ms: self.total.distribution(),
            ..self.counts
        }
    }
}

/// A tally for each worker, or for each model.
#[derive(Default)]
struct Groups(BTreeMap<String, GroupTally>);

impl Groups {
    fn add(&mut self, name: &str, outcome: &Outcome) -> &GroupTally {
        let listed = self.0.len() < MAX_GROUPS || self.0.contains_key(name);
        let name = if listed { name } else { "(others)" };
        let group = self.0.entry(name.to_owned()).or_default();
        group.add(outcome);
        group
    }

    fn finish(self) -> Vec<Named> {
        let named = |(name, tally): (String, GroupTally)| Named {
            name: printable(name.as_bytes()),
            label: None,
            group: tally.finish(),
        };
        self.0.into_iter().map(named).collect()
    }
}

/// Successes, failures and the successes' total milliseconds, in periods that double when there are too many.
#[derive(Default)]
struct Timeline {
    doublings: u32,
    periods: Vec<[f64; 3]>,
}

impl Timeline {
    fn period_seconds(&self) -> f64 {
        0.125 * f64::from(self.doublings).exp2()
    }

    fn add(&mut self, outcome: &Outcome, now: Duration) {
        let sum = |a: [f64; 3], b: [f64; 3]| std::array::from_fn(|index| a[index] + b[index]);
        while now.as_secs_f64() >= self.period_seconds() * MAX_PERIODS as f64 {
            self.periods = self
                .periods
                .chunks(2)
                .map(|pair| pair.iter().copied().fold([0.0; 3], sum))
                .collect();
            self.doublings += 1;
        }
        let index = (now.as_secs_f64() / self.period_seconds()) as usize;
        self.periods
            .resize(self.periods.len().max(index + 1), [0.0; 3]);
        let counts = if outcome.failure.is_none() {
            [1.0, 0.0, millis(outcome.total)]
        } else {
            [0.0, 1.0, 0.0]
        };
        self.periods[index] = sum(self.periods[index], counts);
    }

    fn finish(&self) -> Vec<Period> {
        let seconds = self.period_seconds();
        let period = |(&[succeeded, failed, total_ms], number): (&[f64; 3], u32)| Period {
            end_seconds: f64::from(number) * seconds,
            requests_per_second: succeeded / seconds,
            errors_per_second: failed / seconds,
            mean_total_ms: (succeeded > 0.0).then(|| total_ms / succeeded),
        };
        self.periods.iter().zip(1..).map(period).collect()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    target: Target,
    all: GroupTally,
    workers: Groups,
    models: Groups,
    has_hopeless_model: bool,
    over_budget: u64,
    errors: BTreeMap<Cause, ErrorCount>,
    timeline: Timeline,
    inter_token: Times,
    per_token: Times,
    lateness: Times,
    within_target: u64,
    resent: u64,
    work: Work,
}

impl Tally {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            ..Self::default()
        }
    }

    /// Successes and failures so far.
    pub(super) fn counts(&self) -> (u64, u64) {
        (self.all.counts.succeeded, self.all.counts.failed)
    }

    /// Why more requests would be in vain, once enough replies have said so.
    pub(super) fn reason_to_stop(&self) -> Option<&'static str> {
        if self.has_hopeless_model {
            return Some("every request for a model was refused");
        }
        (self.over_budget >= ENOUGH_REFUSALS).then_some("the key's token budget is spent")
    }

    pub(super) fn add(&mut self, outcome: &Outcome, now: Duration) {
        self.all.add(outcome);
        self.timeline.add(outcome, now);
        self.lateness.add([outcome.lateness]);
        self.resent += u64::from(outcome.resent);
        if let Some(name) = &outcome.worker {
            self.workers.add(name, outcome);
        }
        self.over_budget += u64::from(outcome.is_over_budget);
        self.has_hopeless_model |= self.models.add(&outcome.asked.model, outcome).is_hopeless();
        if let Some(failure) = &outcome.failure {
            let first = || ErrorCount {
                cause: failure.cause.to_string(),
                count: 0,
                example: failure.detail.clone(),
            };
            self.errors.entry(failure.cause).or_insert_with(first).count += 1;
            return;
        }
        self.inter_token
            .add(outcome.token_times.windows(2).map(|pair| pair[1] - pair[0]));
        self.per_token.add(outcome.per_token());
        self.within_target += u64::from(self.target.is_met_by(outcome));
        self.work.add(outcome);
    }

    pub(super) fn finish(self, elapsed: Duration) -> Step {
        let rate = |count: u64| count as f64 / elapsed.as_secs_f64().max(1e-9);
        let within_target = self.target.is_set().then_some(self.within_target);
        Step {
            seconds: elapsed.as_secs_f64(),
            warnings: self.warnings(),
            resent: self.resent,
            requests_per_second: rate(self.all.counts.succeeded),
            prompt_tokens_per_second: rate(self.all.counts.prompt_tokens),
            output_tokens_per_second: rate(self.all.counts.output_tokens),
            within_target,
            goodput_per_second: within_target.map(rate),
            inter_token_ms: self.inter_token.distribution(),
            per_token_ms: self.per_token.distribution(),
            timeline: self.timeline.finish(),
            errors: self.errors.into_values().collect(),
            workers: self.workers.finish(),
            models: self.models.finish(),
            all: self.all.finish(),
            ..Step::default()
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(late) = self
            .lateness
            .distribution()
            .filter(|late| late.p99 > LATE_MS)
        {
            warnings.push(format!(
                "the generator was the limit: it sent requests {} ms late (p99)",
                figure(late.p99)
            ));
        }
        if self.errors.contains_key(&Cause::OutOfSockets) {
            warnings.push("the generator was the limit: it ran out of files or ports".to_owned());
        }
        if self.errors.contains_key(&Cause::Status(401)) {
            warnings.push(
                "the endpoint needs a valid key, in OTELA_BENCH_API_KEY or --api-key; \
                 on an otela head, `otela keys create --name bench` makes one"
                    .to_owned(),
            );
        }
        if let Some(ErrorCount { count, .. }) = self.errors.get(&Cause::Status(429)) {
            warnings.push(format!(
                "{count} requests got status 429; if that is a limit on your key or address, \
                 the figures show that limit, and not what the endpoint can serve"
            ));
        }
        let is_refused = |it: &GroupTally| {
            it.is_hopeless() || it.counts.succeeded == 0 && it.misdirected == it.counts.failed
        };
        let refused = self.models.0.iter().filter(|(_, tally)| is_refused(tally));
        if let Some((model, _)) = refused.max_by_key(|(_, tally)| tally.misdirected) {
            warnings.push(format!(
                "every request for {} was refused: check --url, --api, --model and --api-key, \
                 and give --override-model if a file names the model",
                printable(model.as_bytes())
            ));
        }
        warnings.extend(self.work.warnings());
        warnings
    }
}

#[cfg(test)]
mod tests {
    use super::super::outcome::{Asked, Failure, Usage};
    use super::*;

    /// Three tokens, 10 ms apart, of a half-cached prompt.
    fn success(worker: &str, first_token_ms: u64) -> Outcome {
        Outcome {
            worker: Some(worker.to_owned()),
            asked: Asked {
                output_tokens: 3,
                prompt_words: Some(100),
                stream: true,
                ..Asked::default()
            },
            streamed: true,
            token_times: [0, 10, 20]
                .map(|later| Duration::from_millis(first_token_ms + later))
                .to_vec(),
            total: Duration::from_millis(first_token_ms + 20),
            usage: Usage {
                prompt: Some(100),
                cached: Some(50),
                output: Some(3),
                reasoning: None,
            },
            ..Outcome::default()
        }
    }

    #[test]
    fn failures_are_counted_and_kept_out_of_every_other_figure() {
        let mut tally = Tally::new(Target {
            first_token_ms: Some(250.0),
            ..Target::default()
        });
        for ms in 1..=1000 {
            tally.add(
                &success(["a", "b"][ms as usize % 2], ms),
                Duration::from_millis(ms * 99),
            );
        }
        tally.add(
            &Outcome {
                failure: Some(Failure::new(Cause::Cut, "gone")),
                ..success("a", 1)
            },
            Duration::ZERO,
        );
        let step = tally.finish(Duration::from_secs(100));

        assert_eq!(
            (step.requests_per_second, step.output_tokens_per_second),
            (10.0, 30.0)
        );
        assert_eq!(
            (step.goodput_per_second, step.all.cached_share),
            (Some(2.5), Some(0.5))
        );
        let first_token = step.all.first_token_ms.unwrap().values();
        for (measured, exact) in first_token
            .into_iter()
            .zip([500.5, 500.0, 900.0, 990.0, 999.0, 1000.0])
        {
            assert!(
                (measured / exact - 1.0_f64).abs() < 0.002,
                "{measured} for {exact}"
            );
        }
        assert_eq!(step.inter_token_ms.unwrap().max.round(), 10.0);
        assert_eq!(
            (step.errors[0].cause.as_str(), step.errors[0].count),
            ("cut reply", 1)
        );
        let workers: Vec<_> = step
            .workers
            .iter()
            .map(|worker| (worker.group.succeeded, worker.group.failed))
            .collect();
        assert_eq!(workers, [(500, 1), (500, 0)]);
        assert_eq!(step.timeline.len(), 50);
        assert_eq!(
            step.timeline
                .iter()
                .map(|period| 2.0 * period.requests_per_second)
                .sum::<f64>(),
            1000.0
        );
        assert_eq!(step.warnings, [""; 0]);
    }

    #[test]
    fn ten_refusals_end_a_run_whatever_else_failed_unless_one_request_succeeded() {
        let failure = |status| Outcome {
            failure: Some(Failure::new(Cause::Status(status), "")),
            is_misdirected: status == 404,
            ..Outcome::default()
        };
        for (first, stops) in [(failure(429), true), (success("a", 1), false)] {
            let mut tally = Tally::default();
            tally.add(&first, Duration::ZERO);
            for _ in 0..10 {
                assert_eq!(tally.reason_to_stop(), None);
                tally.add(&failure(404), Duration::ZERO);
            }
            assert_eq!(tally.reason_to_stop().is_some(), stops);
            assert_eq!(tally.warnings().concat().contains("was refused"), stops);
        }
    }

    #[test]
    fn doubtful_figures_come_with_a_warning() {
        type Change = fn(&mut Outcome);
        let cases: [(Change, _); 7] = [
            (
                |it| it.lateness = Duration::from_millis(80),
                "the generator was the limit",
            ),
            (|it| it.asked.output_tokens = 30, "10% of the tokens"),
            (|it| it.usage = Usage::default(), "no usage"),
            (
                |it| it.asked.output_tokens = 2,
                "1 replies were longer than their limit: 3 tokens where 2",
            ),
            (
                |it| it.asked.prompt_words = Some(400),
                "counted 100 tokens in 1 prompts of 400 words",
            ),
            (
                |it| it.asked.prompt_words = Some(10),
                "counted 100 tokens in 1 prompts of 10 words",
            ),
            (|it| it.token_times.clear(), "in one piece"),
        ];
        for (change, warning) in cases {
            let mut outcome = success("a", 100);
            change(&mut outcome);
            let mut tally = Tally::default();
            tally.add(&outcome, Duration::ZERO);
            assert!(tally.warnings().concat().contains(warning), "{warning}");
        }
    }
}
