//! One entry of the fleet file, as the follower knows it.

use std::time::{Duration, Instant};

use super::meter::Meter;
use crate::fleet::Entry;
use crate::plan::{Goal, Key, Want};
use crate::scale::Answers;
use crate::slurm::{Job, Phase};

/// A way is passed over if it waits so many times as long as another, and half a cool-down more.
const FAR_LONGER: u32 = 3;
const SLOW: &str = "it waits far longer in the queue than another entry";
const UNREADABLE: &str = "its cluster cannot be read";

#[derive(Clone)]
pub(super) struct Member {
    pub(super) entry: Entry,
    pub(super) key: Key,
    /// What the plan gives it, without the part of its `min` that cannot start.
    pub(super) planned: usize,
    /// Whether a plan has been made with it, from the demand at every head.
    pub(super) is_planned: bool,
    pub(super) stand_ins: usize,
    /// Until then it keeps what it has, since the demand for it is not known.
    pub(super) held_until: Option<Instant>,
    pub(super) meter: Meter,
    /// `None` until its cluster's queue has been read.
    pub(super) jobs: Option<Jobs>,
    /// While its cluster cannot be read: what was last read there.
    last_read: Option<Jobs>,
    /// Why it gets no further replica that another entry can have.
    pub(super) passed_over: Option<String>,
    /// As a `Want`'s. A new entry may, until a plan has been made with it.
    pub(super) may_borrow: bool,
}

/// What the queue last showed of an entry.
#[derive(Clone, Default)]
pub(super) struct Jobs {
    /// By a head's word or their own.
    serving: Vec<u64>,
    /// How many of those a head has confirmed.
    pub(super) confirmed: usize,
    /// Queued or loading.
    starting: usize,
    /// Started, and not near their end.
    lasting: Vec<u64>,
    /// How many of those are not outdated.
    pub(super) current: usize,
    /// Those of a removed entry for its model that still serve.
    pub(super) left_behind: usize,
    wait: Duration,
    obstacle: Option<String>,
}

impl Jobs {
    /// `own` are the fleet's jobs on the cluster.
    pub(super) fn of(goal: &Goal, want: &Want, own: &[Job]) -> Self {
        let live = || {
            own.iter()
                .filter(|job| job.name == want.job_name && job.is_live())
        };
        let serving = Vec::from_iter(live().filter(|job| job.may_serve()).map(|job| job.id));
        // A job that is about to fail is loading too.
        let has_begun = |job: &&Job| match want.obstacle {
            Some(_) => job.may_serve(),
            None => job.is_running(),
        };
        let lasting = || {
            live()
                .filter(has_begun)
                .filter(|job| !want.is_expiring(job))
        };
        let is_left = |job: &&Job| job.may_serve() && goal.is_left_for(want, job);
        Self {
            confirmed: live().filter(|job| job.phase() == Phase::Serving).count(),
            starting: live().count() - serving.len(),
            lasting: lasting().map(|job| job.id).collect(),
            current: lasting().filter(|job| goal.is_current(want, job)).count(),
            left_behind: own.iter().filter(is_left).count(),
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
            is_planned: false,
            stand_ins: 0,
            held_until: None,
            meter: Meter::default(),
            jobs: None,
            last_read: None,
            passed_over: None,
            may_borrow: entry.replicas.scaling().is_some(),
        }
    }

    /// Returns whether they are the first that it has seen.
    pub(super) fn handle_jobs(&mut self, jobs: Jobs) -> bool {
        // Jobs that were given up and are there after all stay, until a plan has been made with them.
        if self.last_read.take().is_some() {
            self.stand_ins = jobs.serving.len().saturating_sub(self.planned);
        }
        self.jobs.replace(jobs).is_none()
    }

    pub(super) fn handle_unreadable(&mut self) {
        if let Some(jobs) = self.jobs.as_mut().filter(|_| self.last_read.is_none()) {
            (jobs.obstacle, jobs.starting) = (Some(UNREADABLE.into()), 0);
            self.last_read = Some(jobs.clone());
        }
    }

    /// While its cluster cannot be read, only the jobs that some head is connected to count.
    pub(super) fn handle_heads(&mut self, answers: &Answers) {
        let Some(mut jobs) = self.last_read.clone() else {
            return;
        };
        let is_connected = |id: &u64| {
            let mut loads = answers.values().flat_map(|answer| &answer.jobs);
            loads.any(|load| load.job == *id && load.cluster == self.key.0)
        };
        jobs.serving.retain(is_connected);
        jobs.lasting.retain(is_connected);
        jobs.confirmed = jobs.serving.len();
        self.jobs = Some(jobs);
    }

    /// Its planned replicas that a head has confirmed.
    pub(super) fn ready(&self) -> usize {
        (self.jobs.as_ref()).map_or(0, |jobs| jobs.confirmed.min(self.planned))
    }

    pub(super) fn serving(&self) -> &[u64] {
        self.jobs.as_ref().map_or(&[], |jobs| &jobs.serving)
    }

    pub(super) fn starting(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.starting)
    }

    pub(super) fn lasting(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.lasting.len())
    }

    pub(super) fn cool_down(&self) -> Option<Duration> {
        Some(self.entry.replicas.scaling()?.cool_down)
    }

    /// How long its next job would be queued, or why that would never serve.
    pub(super) fn wait(&self) -> Result<Duration, &str> {
        let jobs = self.jobs.as_ref().ok_or(UNREADABLE)?;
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
