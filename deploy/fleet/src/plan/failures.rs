//! Notices jobs that end unasked, and spaces out their replacements.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Goal, Want};
use crate::backoff::Backoff;
use crate::slurm::{Job, Phase};

/// One cluster's memory between rounds. Wants go by their content, so a corrected entry starts afresh.
#[derive(Default)]
pub(crate) struct Failures {
    /// The jobs that should still be there in the next round.
    expected: BTreeMap<u64, String>,
    backoffs: BTreeMap<String, Backoff>,
    binary: Option<String>,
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
            self.backoffs.clear();
        }
        let is_wanted = |content: &str| goal.wants.iter().any(|want| want.content == content);
        self.backoffs.retain(|content, _| is_wanted(content));

        let is_fine =
            |job: &Job| !job.is_stuck() && (job.is_live() || job.reported == Some(Phase::Draining));
        let mut pauses = BTreeMap::new();
        let mut failed = Vec::new();
        for (id, content) in std::mem::take(&mut self.expected) {
            if is_wanted(&content) && !jobs.iter().any(|job| job.id == id && is_fine(job)) {
                // Replicas that fail together are one failure.
                let pause = pauses.entry(content).or_insert_with_key(|content| {
                    self.backoffs
                        .entry(content.clone())
                        .or_default()
                        .handle_failure(now)
                });
                failed.push((id, *pause));
            }
        }
        for want in &goal.wants {
            for job in jobs.iter().filter(|job| goal.counts(want, job, true)) {
                self.handle_submitted(job.id, want);
            }
        }
        failed
    }

    /// Needed because a job can start and fail between two rounds.
    pub(crate) fn handle_submitted(&mut self, id: u64, want: &Want) {
        self.expected.insert(id, want.content.clone());
    }

    pub(crate) fn handle_refused(&mut self, now: Instant, want: &Want) {
        if !self.is_paused(now, want) {
            let backoff = self.backoffs.entry(want.content.clone()).or_default();
            backoff.handle_failure(now);
        }
    }

    pub(crate) fn handle_stopped(&mut self, id: u64) {
        self.expected.remove(&id);
    }

    pub(crate) fn is_paused(&self, now: Instant, want: &Want) -> bool {
        (self.backoffs.get(&want.content)).is_some_and(|backoff| backoff.is_pausing(now))
    }
}
