//! Decides what to submit and what to stop on one cluster. Nothing here does I/O or reads a clock.

mod budget;
mod failures;
mod prospects;
mod rollout;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use failures::Failures;
pub(crate) use prospects::Prospects;
pub(crate) use rollout::{Key, Rollout};

use std::cmp::Reverse;
use std::time::Duration;

use crate::config::Scaling;
use crate::slurm::{self, Job, Origin, Phase, model_tag};

const DEFAULT_RENEWAL: Duration = Duration::from_mins(30);

/// What one fleet wants of one cluster.
#[derive(Clone, Debug)]
pub(crate) struct Goal {
    pub(crate) fleet: String,
    pub(crate) cluster: String,
    /// `None` if the binary is not at hand; then a job with any binary will do.
    pub(crate) binary: Option<String>,
    /// The GPUs that the fleet's jobs may hold or wait for.
    pub(crate) budget: Option<u32>,
    pub(crate) wants: Vec<Want>,
}

/// What it wants of one entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Want {
    pub(crate) job_name: String,
    pub(crate) content: String,
    pub(crate) preset: String,
    pub(crate) gpus: u32,
    pub(crate) replicas: usize,
    /// Its model's demand has not been weighed since the entry came, so `replicas` may be too few.
    pub(crate) is_unplanned: bool,
    /// Further jobs that stay, without successors, until another entry's have come to serve.
    pub(crate) stand_ins: usize,
    /// The range within which `replicas` follows demand.
    pub(crate) scaling: Option<Scaling>,
    pub(crate) renew_before: Option<Duration>,
    /// Takes the place of the default of that, where the queue is long.
    pub(crate) early_renewal: Option<Duration>,
    /// Whether another model can lend GPUs for the successor of its last replica.
    pub(crate) may_borrow: bool,
    /// How long a new job is likely to be queued.
    pub(crate) wait: Duration,
    /// Why a new job would not come to serve.
    pub(crate) obstacle: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Pace<'a> {
    /// Reach the goal in one step.
    AtOnce,
    /// Renew jobs before their time limit, and stop a running job only when its successor serves.
    Rolling {
        /// Whether submissions must wait, after a failure.
        is_paused: &'a dyn Fn(&Want) -> bool,
        /// Whether something that may replace a job no longer in the goal has yet to serve.
        awaits_successor: &'a dyn Fn(&Job) -> bool,
        /// The same, for what is on another cluster.
        awaits_elsewhere: &'a dyn Fn(&Job) -> bool,
    },
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// An index into the goal's wants for each job to submit.
    pub(crate) submit: Vec<usize>,
    /// The same for each job that has to wait for room in the budget.
    pub(crate) withheld: Vec<usize>,
    pub(crate) stop: Vec<(Job, Reason)>,
    /// Live jobs that are not this fleet's to touch.
    pub(crate) foreign: Vec<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub(crate) enum Reason {
    #[strum(to_string = "there are too many replicas")]
    Excess,
    #[strum(to_string = "its settings or the binary changed")]
    Changed,
    #[strum(to_string = "the fleet file no longer asks for it")]
    Removed,
    #[strum(to_string = "OpenTela submitted it, so it cannot join this mesh")]
    FromOpenTela,
    #[strum(to_string = "its time limit is near, and its successor serves")]
    Expiring,
    #[strum(to_string = "it failed, and SLURM holds it")]
    Stuck,
    #[strum(to_string = "it cannot join, since the relay's peer ID has changed")]
    Stranded,
    #[strum(to_string = "the budget has no room for its successor beside it")]
    NoRoom,
    #[strum(
        to_string = "it is its entry's last replica, but the budget has no room for a successor beside it"
    )]
    NoRoomForLast,
}

impl Plan {
    pub(crate) fn is_empty(&self) -> bool {
        self.submit.is_empty() && self.stop.is_empty()
    }
}

impl Goal {
    pub(crate) fn owns(&self, job: &Job) -> bool {
        job.tag().is_some_and(|tag| {
            tag.fleet.as_ref() == Some(&self.fleet) && tag.cluster == self.cluster
        })
    }

    /// Whether `job` is a live replica of `want` as it is today, with time to spare if that matters.
    fn counts(&self, want: &Want, job: &Job, renewing: bool) -> bool {
        job.is_live()
            && !job.is_stuck()
            && !job.is_stranded
            && self.is_current(want, job)
            && !(renewing && want.is_expiring(job))
    }

    pub(crate) fn is_current(&self, want: &Want, job: &Job) -> bool {
        let is_same = |tag: &slurm::Tag| {
            tag.content == want.content && self.binary.as_ref().is_none_or(|id| *id == tag.binary)
        };
        self.owns(job) && job.name == want.job_name && job.tag().is_some_and(is_same)
    }

    /// How many live jobs `want` has, or takes over from a removed entry for its model.
    pub(crate) fn found(&self, want: &Want, jobs: &[Job]) -> usize {
        let own = || jobs.iter().filter(|job| job.is_live() && self.owns(job));
        let named = own().filter(|job| job.name == want.job_name).count();
        named.max(own().filter(|job| self.is_left_for(want, job)).count())
    }

    /// Whether `job` is of a removed entry for the model of `want`.
    pub(crate) fn is_left_for(&self, want: &Want, job: &Job) -> bool {
        want.scaling.is_some()
            && want.has_model_of(job)
            && self.wants.iter().all(|want| want.job_name != job.name)
    }

    /// How many more of `want`'s replicas must serve before it needs no older job.
    pub(crate) fn shortfall(&self, want: &Want, jobs: &[Job]) -> usize {
        let serves = |job: &&Job| self.counts(want, job, true) && job.phase() == Phase::Serving;
        (want.replicas).saturating_sub(jobs.iter().filter(serves).count())
    }

    /// Whether `want` can take the place of a removed entry, on whatever cluster.
    pub(crate) fn has_arrived(&self, want: &Want, jobs: &[Job]) -> bool {
        self.shortfall(want, jobs) == 0 && !(want.is_unplanned && want.replicas == 0)
    }

    pub(crate) fn plan(&self, jobs: &[Job], pace: Pace) -> Plan {
        let mut plan = Plan::default();
        let mut by_want = vec![Vec::new(); self.wants.len()];
        for job in jobs.iter().filter(|job| job.is_live()) {
            let index = self.wants.iter().position(|want| want.job_name == job.name);
            let from_opentela = index.is_some() && job.origin == Origin::OpenTela;
            match index.filter(|index| self.wants[*index].is_listed()) {
                _ if !self.owns(job) && !from_opentela => plan.foreign.push(job.clone()),
                Some(index) => by_want[index].push(job.clone()),
                None => match pace {
                    Pace::Rolling {
                        awaits_successor, ..
                    } if job.is_running() && !job.is_stranded && awaits_successor(job) => {}
                    _ => plan.stop.push((job.clone(), Reason::Removed)),
                },
            }
        }
        for (index, jobs) in by_want.into_iter().enumerate() {
            self.plan_replicas(index, jobs, pace, &mut plan);
        }
        self.keep_to_budget(jobs, pace, &mut plan);
        plan.stop.sort_by_key(|(job, _)| Reverse(job.id));
        plan
    }

    fn plan_replicas(&self, index: usize, jobs: Vec<Job>, pace: Pace, plan: &mut Plan) {
        let want = &self.wants[index];
        let (renewing, is_paused) = match pace {
            Pace::AtOnce => (false, false),
            Pace::Rolling { is_paused, .. } => (true, is_paused(want)),
        };
        let (mut fresh, mut old): (Vec<_>, Vec<_>) =
            (jobs.into_iter()).partition(|job| self.counts(want, job, renewing));
        if !is_paused {
            let missing = want.replicas.saturating_sub(fresh.len());
            plan.submit.extend(std::iter::repeat_n(index, missing));
        }
        // The newest go first. While rolling, one that serves is worth more than an older one that does not.
        let doubt = |job: &Job| (!job.may_serve(), job.phase() != Phase::Serving);
        fresh.sort_by_key(|job| (renewing.then(|| doubt(job)), job.id));
        let excess = fresh.split_off(want.replicas.min(fresh.len()));
        let serving = excess.iter().filter(|job| job.may_serve());
        let kept = serving.count().min(want.stand_ins);
        (plan.stop).extend((excess.into_iter().skip(kept)).map(|job| (job, Reason::Excess)));

        let mut stand_ins = if renewing {
            self.shortfall(want, &fresh) + want.stand_ins - kept
        } else {
            0
        };
        old.sort_by_key(|job| (doubt(job), Reverse(job.remaining)));
        for job in old {
            let reason = match job.origin {
                _ if job.is_stranded => Reason::Stranded,
                _ if stand_ins > 0 && job.is_running() => {
                    stand_ins -= 1;
                    continue;
                }
                _ if want.replicas == 0 => Reason::Excess,
                Origin::OpenTela => Reason::FromOpenTela,
                _ if job.is_stuck() => Reason::Stuck,
                _ if self.is_current(want, &job) => Reason::Expiring,
                _ => Reason::Changed,
            };
            plan.stop.push((job, reason));
        }
    }
}

impl Want {
    /// An entry that has scaled to zero is still there, and its jobs await no replacement.
    fn is_listed(&self) -> bool {
        self.replicas > 0 || self.scaling.as_ref().is_some_and(|it| it.max > 0)
    }

    /// Only entries that scale name their model in a job's comment, so all others are alike here.
    fn has_model_of(&self, job: &Job) -> bool {
        let model = self.scaling.as_ref().map(|it| model_tag(&it.model));
        job.tag().is_some_and(|tag| tag.model == model)
    }

    /// Whether its successor is due.
    pub(crate) fn is_expiring(&self, job: &Job) -> bool {
        ends_within(job, self.renew_before.or(self.early_renewal))
    }
}

/// `None` is the default lead.
fn ends_within(job: &Job, lead: Option<Duration>) -> bool {
    let Some(remaining) = job.remaining else {
        return false;
    };
    let limit = slurm::parse_time(&job.limit).unwrap_or(Duration::from_hours(365 * 24));
    // The cap keeps a successor from being due for one of its own as soon as it starts, even
    // if SLURM granted less time than the preset asked for.
    let lead = lead.unwrap_or(DEFAULT_RENEWAL.min(limit / 2));
    job.is_running() && remaining <= lead.min(limit * 3 / 4)
}
