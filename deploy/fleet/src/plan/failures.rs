//! Notices jobs that end unasked, and spaces out their replacements.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Goal, Want};
use crate::backoff::Backoff;
use crate::slurm::{Job, Phase};

/// So many failures in a row, and an entry gives way to its model's others for a while.
const HOPELESS: u32 = 3;
const HOPELESS_FOR: Duration = Duration::from_mins(30);

/// One cluster's memory between rounds. Wants go by their content, so a corrected entry starts afresh.
#[derive(Default)]
pub(crate) struct Failures {
    /// The jobs that should still be there in the next round.
    expected: BTreeMap<u64, String>,
    streaks: BTreeMap<String, Streak>,
    binary: Option<String>,
}

/// One entry's failures.
#[derive(Default)]
pub(crate) struct Streak {
    pub(crate) backoff: Backoff,
    /// Since a job last came to serve.
    count: u32,
    /// The latest job that ended unasked.
    pub(crate) job: Option<u64>,
    /// What `sbatch` said, if it refused the latest submission.
    pub(crate) refusal: Option<String>,
}

impl Failures {
    /// Returns the jobs that have failed since the last round, each with the pause that follows.
    pub(crate) fn handle_queue(
        &mut self,
        now: Instant,
        goal: &Goal,
        jobs: &[Job],
    ) -> Vec<(u64, Duration)> {
        if self.binary != goal.binary {
            self.binary.clone_from(&goal.binary);
            self.streaks.clear();
        }
        let is_wanted = |content: &str| goal.wants.iter().any(|want| want.content == content);
        self.streaks.retain(|content, _| is_wanted(content));

        let is_fine =
            |job: &Job| !job.is_stuck() && (job.is_live() || job.reported == Some(Phase::Draining));
        let mut pauses = BTreeMap::new();
        let mut failed = Vec::new();
        for (id, content) in std::mem::take(&mut self.expected) {
            if is_wanted(&content) && !jobs.iter().any(|job| job.id == id && is_fine(job)) {
                // Replicas that fail together are one failure.
                let streak = self.streaks.entry(content.clone()).or_default();
                streak.job = Some(id);
                let pause = pauses.entry(content).or_insert_with(|| {
                    streak.count += 1;
                    streak.backoff.handle_failure(now)
                });
                failed.push((id, *pause));
            }
        }
        for want in &goal.wants {
            for job in jobs.iter().filter(|job| goal.counts(want, job, true)) {
                self.expected.insert(job.id, want.content.clone());
                if let Some(streak) = self.streaks.get_mut(&want.content)
                    && job.phase() == Phase::Serving
                    && streak.refusal.is_none()
                    && Some(job.id) > streak.job
                {
                    streak.count = 0;
                }
            }
        }
        failed
    }

    /// Needed because a job can start and fail between two rounds.
    pub(crate) fn handle_submitted(&mut self, id: u64, want: &Want) {
        self.expected.insert(id, want.content.clone());
        if let Some(streak) = self.streaks.get_mut(&want.content)
            && streak.refusal.take().is_some()
        {
            streak.count = 0;
        }
    }

    pub(crate) fn handle_refused(&mut self, now: Instant, want: &Want, cause: String) {
        if !self.is_paused(now, want) {
            let streak = self.streaks.entry(want.content.clone()).or_default();
            (streak.count, streak.refusal) = (streak.count + 1, Some(cause));
            streak.backoff.handle_failure(now);
        }
    }

    pub(crate) fn handle_stopped(&mut self, id: u64) {
        self.expected.remove(&id);
    }

    pub(crate) fn is_paused(&self, now: Instant, want: &Want) -> bool {
        self.of(want).is_some_and(|it| it.backoff.is_pausing(now))
    }

    pub(crate) fn of(&self, want: &Want) -> Option<&Streak> {
        self.streaks.get(&want.content)
    }

    pub(super) fn obstacle(&self, now: Instant, want: &Want) -> Option<String> {
        let streak = self.of(want).filter(|it| it.count >= HOPELESS)?;
        (now < streak.backoff.ends()? + HOPELESS_FOR).then(|| match streak.refusal {
            Some(_) => "sbatch keeps refusing it".into(),
            None => "its jobs keep failing".into(),
        })
    }
}
