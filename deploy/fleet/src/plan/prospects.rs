//! What a cluster's queue tells of each entry's next job: how long it would wait, and whether it
//! could start at all. Bad news is remembered for a while after the job that brought it has gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{DEFAULT_RENEWAL, Failures, Goal};
use crate::slurm::{Job, Phase, parse_time};

/// After this, an entry gets another try.
const MEMORY: Duration = Duration::from_hours(1);
/// A cluster's trouble is an obstacle once it has lasted so many rounds.
const TROUBLED_ROUNDS: u32 = 8;

/// One cluster's memory between rounds.
#[derive(Default)]
pub(crate) struct Prospects {
    /// SLURM's reason and when it was last given, by content.
    barred: BTreeMap<String, (String, Instant)>,
    /// The longest wait of a job that had not started and when it was seen, by preset.
    overdue: BTreeMap<String, (Duration, Instant)>,
    /// What keeps every new job of the cluster from serving, and for how many rounds it has.
    trouble: Option<(String, u32)>,
}

impl Prospects {
    /// Call it once a round.
    pub(crate) fn handle_trouble(&mut self, cause: Option<String>) {
        let rounds = self.trouble.take().map_or(0, |(_, rounds)| rounds);
        self.trouble = cause.map(|cause| (cause, rounds.saturating_add(1)));
    }

    /// Sets each want's `wait` and `obstacle` and, under a budget, a renewal that allows for the wait.
    pub(crate) fn handle_queue(
        &mut self,
        now: Instant,
        goal: &mut Goal,
        jobs: &[Job],
        failures: &Failures,
    ) {
        self.barred.retain(|_, (_, at)| now - *at < MEMORY);
        self.overdue.retain(|_, (_, at)| now - *at < MEMORY);
        let mut by_preset = BTreeMap::<String, Vec<&Job>>::new();
        for want in &goal.wants {
            for job in jobs.iter().filter(|job| goal.is_current(want, job)) {
                if job.is_barred() {
                    (self.barred).insert(want.content.clone(), (job.reason.clone(), now));
                } else {
                    by_preset.entry(want.preset.clone()).or_default().push(job);
                }
                if has_started_since(job, self.barred.get(&want.content), now) {
                    self.barred.remove(&want.content);
                }
            }
        }
        let mut usual = BTreeMap::new();
        for (preset, jobs) in by_preset {
            let overdue = self.overdue.get(&preset);
            if jobs.iter().any(|job| has_started_since(job, overdue, now)) {
                self.overdue.remove(&preset);
            }
            let queued = jobs.iter().filter(|job| job.phase() == Phase::Queued);
            if let Some(wait) = queued.filter_map(|job| job.waited.max(job.starts_in)).max() {
                let known = self.overdue.entry(preset.clone()).or_insert((wait, now));
                *known = (wait.max(known.0), now);
            }
            let started = jobs.iter().filter(|job| job.is_running());
            let waits: Vec<_> = started.filter_map(|job| job.waited).collect();
            let mean = (waits.iter().sum::<Duration>()).checked_div(waits.len() as u32);
            usual.insert(preset, mean.unwrap_or_default());
        }
        for want in &mut goal.wants {
            let usual = usual.get(&want.preset).copied().unwrap_or_default();
            let overdue = self.overdue.get(&want.preset);
            want.wait = overdue.map_or(usual, |(wait, _)| usual.max(*wait));
            let barred = self.barred.get(&want.content);
            let barred = barred.map(|(reason, _)| format!("SLURM cannot start it ({reason})"));
            let trouble = self.trouble.clone().filter(|it| it.1 >= TROUBLED_ROUNDS);
            want.obstacle = (barred.or_else(|| failures.obstacle(now, want)))
                .or(trouble.map(|(cause, _)| cause));
            want.early_renewal =
                Some(want.wait * 2).filter(|lead| goal.budget.is_some() && *lead > DEFAULT_RENEWAL);
        }
    }
}

fn has_started_since<T>(job: &Job, news: Option<&(T, Instant)>, now: Instant) -> bool {
    let elapsed = parse_time(&job.elapsed).filter(|_| job.is_running());
    news.zip(elapsed)
        .is_some_and(|((_, at), elapsed)| elapsed <= now - *at)
}
