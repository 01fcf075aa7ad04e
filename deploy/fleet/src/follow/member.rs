//! One entry of the fleet file, as the follower knows it.

use std::time::{Duration, Instant};

use super::meter::Meter;
use crate::fleet::Entry;
use crate::plan::{Key, Want};
use crate::slurm::{Job, Phase};

/// A way is passed over if it waits so many times as long as another, and half a cool-down more.
const FAR_LONGER: u32 = 3;
const SLOW: &str = "it waits far longer in the queue than another entry";

#[derive(Clone)]
pub(super) struct Member {
    pub(super) entry: Entry,
    pub(super) key: Key,
    /// What the plan gives it, without the part of its `min` that cannot start.
    pub(super) planned: usize,
    pub(super) stand_ins: usize,
    /// Until then it keeps what it has, since the demand for it is not known.
    pub(super) held_until: Option<Instant>,
    pub(super) meter: Meter,
    /// `None` until its cluster's queue has been read.
    pub(super) jobs: Option<Jobs>,
    /// Why it gets no further replica that another entry can have.
    pub(super) passed_over: Option<String>,
}

/// What the queue last showed of an entry.
#[derive(Clone, Default)]
pub(super) struct Jobs {
    pub(super) serving: Vec<u64>,
    /// Queued or loading.
    pub(super) starting: usize,
    /// Started, and not near their end.
    pub(super) lasting: usize,
    pub(super) wait: Duration,
    pub(super) obstacle: Option<String>,
}

impl Jobs {
    /// `own` are the fleet's jobs on the cluster.
    pub(super) fn of(want: &Want, own: &[Job]) -> Self {
        let live = || {
            own.iter()
                .filter(|job| job.name == want.job_name && job.is_live())
        };
        let serving = live().filter(|job| job.phase() == Phase::Serving);
        let serving = Vec::from_iter(serving.map(|job| job.id));
        // A job that is about to fail is loading too.
        let has_begun = |job: &&Job| match want.obstacle {
            Some(_) => job.phase() == Phase::Serving,
            None => job.is_running(),
        };
        Self {
            starting: live().count() - serving.len(),
            lasting: live()
                .filter(has_begun)
                .filter(|job| !want.is_expiring(job))
                .count(),
            wait: want.wait,
            obstacle: want.obstacle.clone(),
            serving,
        }
    }
}

impl Member {
    pub(super) fn new(entry: &Entry) -> Self {
        Self {
            entry: entry.clone(),
            key: entry.key(),
            planned: entry.replicas.least(),
            stand_ins: 0,
            held_until: None,
            meter: Meter::default(),
            jobs: None,
            passed_over: None,
        }
    }

    pub(super) fn serving(&self) -> &[u64] {
        self.jobs.as_ref().map_or(&[], |jobs| &jobs.serving)
    }

    pub(super) fn starting(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.starting)
    }

    pub(super) fn lasting(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.lasting)
    }

    pub(super) fn cool_down(&self) -> Option<Duration> {
        Some(self.entry.replicas.scaling()?.cool_down)
    }

    /// How long its next job would be queued, or why that would never serve.
    pub(super) fn wait(&self) -> Result<Duration, &str> {
        let jobs = self.jobs.as_ref().ok_or("its cluster cannot be read")?;
        jobs.obstacle.as_deref().map_or(Ok(jobs.wait), Err)
    }

    /// `shortest` is the least wait among its model's other ways that can start. Returns whether
    /// the verdict is new.
    pub(super) fn judge(&mut self, shortest: Option<Duration>) -> bool {
        let margin = self.cool_down().map(|time| time / 2);
        let verdict = match (self.wait(), shortest.zip(margin)) {
            (Err(obstacle), _) => Some(obstacle),
            // Its wait stops growing once its job has given way, while the other's begins to.
            (Ok(wait), Some((other, margin))) if self.passed_over.as_deref() == Some(SLOW) => {
                (wait > margin && wait * FAR_LONGER > other).then_some(SLOW)
            }
            (Ok(wait), Some((other, margin))) => {
                (wait > other * FAR_LONGER + margin).then_some(SLOW)
            }
            (Ok(_), None) => None,
        };
        let verdict = verdict.map(str::to_owned);
        std::mem::replace(&mut self.passed_over, verdict) != self.passed_over
    }
}
