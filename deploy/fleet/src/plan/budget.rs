//! Keeps a plan within its cluster's budget. Every job in the queue counts, from its submission
//! until it has drained, so no order in which SLURM starts them can exceed the budget.

use super::{Goal, Pace, Plan, Reason, Want, ends_within};
use crate::slurm::{Job, Phase};

impl Goal {
    /// The GPUs that the fleet's jobs hold or wait for.
    pub(crate) fn gpus_taken(&self, jobs: &[Job]) -> u64 {
        let gpus = |job: &Job| {
            let asked = self.want_of(job).filter(|it| self.is_current(it, job));
            let noted = job.tag().and_then(|tag| tag.gpus);
            let asked = asked.map(|want| want.gpus).max(job.gpus).max(noted);
            u64::from(asked.or(self.want_of(job).map(|it| it.gpus)).unwrap_or(0))
        };
        jobs.iter().filter(|job| self.owns(job)).map(gpus).sum()
    }

    fn want_of(&self, job: &Job) -> Option<&Want> {
        self.wants.iter().find(|want| want.job_name == job.name)
    }

    pub(super) fn keep_to_budget(&self, jobs: &[Job], pace: Pace, plan: &mut Plan) {
        let Some(budget) = self.budget else { return };
        let own: Vec<_> = jobs.iter().filter(|job| self.owns(job)).collect();
        // Entries take turns, those with the fewest jobs first.
        let mut counts = Vec::from_iter(self.wants.iter().map(|want| {
            let is_its = |job: &&&Job| job.is_live() && job.name == want.job_name;
            own.iter().filter(is_its).count()
        }));
        let mut turns = Vec::from_iter(plan.submit.drain(..).map(|index| {
            counts[index] += 1;
            (counts[index], index)
        }));
        turns.sort_unstable();
        let mut taken = self.gpus_taken(jobs);
        for (count, index) in turns {
            let want = &self.wants[index];
            let gpus = u64::from(want.gpus);
            let fits = taken + gpus <= budget.into() || gpus == 0;
            match fits {
                true => plan.submit.push(index),
                false => plan.withheld.push(index),
            }
            // A missing replica reserves the GPUs that come free, or smaller jobs would starve it.
            // A successor will have those of the job that it replaces.
            if fits || count <= want.replicas {
                taken += gpus;
            }
        }
        plan.submit.sort_unstable();
        let is_room_coming = !plan.stop.is_empty() || own.iter().any(|job| !job.is_live());
        if !plan.withheld.is_empty() && plan.submit.is_empty() && !is_room_coming {
            let stop = self.giving_way(&own, &plan.withheld, pace);
            plan.stop.extend(stop);
        }
    }

    /// An old job that has to go before its successor can come. An entry's go one at a time. Its
    /// last one goes only if it is outdated or removed, and nothing else can make room.
    fn giving_way(&self, own: &[&Job], withheld: &[usize], pace: Pace) -> Option<(Job, Reason)> {
        let withheld = || withheld.iter().map(|index| &self.wants[*index]);
        let is_starting = |job: &Job| {
            job.phase() != Phase::Serving
                && self
                    .want_of(job)
                    .is_some_and(|it| self.counts(it, job, true))
        };
        let is_any_starting = own.iter().any(|job| is_starting(job));
        let others = |job: &Job| {
            let all = own.iter().copied();
            Vec::from_iter(all.filter(|it| it.name == job.name && it.id != job.id))
        };
        let is_last = |job: &Job| others(job).iter().all(|it| it.phase() != Phase::Serving);
        let may_go = |job: &&Job| {
            let Some(want) = self.want_of(job).filter(|want| want.is_listed()) else {
                let successors = || withheld().filter(|want| want.has_model_of(job));
                let has_moved =
                    matches!(pace, Pace::Rolling { awaits_elsewhere, .. } if awaits_elsewhere(job));
                let is_kept = successors().any(|want| want.may_borrow)
                    || has_moved && successors().next().is_none();
                return !(is_any_starting || is_last(job) && is_kept);
            };
            let is_old = match self.is_current(want, job) {
                // An early successor is worth GPUs that are free, but not a job that serves.
                true => !is_last(job) && ends_within(job, want.renew_before),
                false => !(is_last(job) && (want.may_borrow || is_any_starting)),
            };
            let others = others(job);
            let has_lent = others.len() + 1 < want.replicas && is_any_starting;
            is_old
                && withheld().any(|it| it.job_name == job.name)
                && !has_lent
                && !others.into_iter().any(is_starting)
        };
        let order = |job: &&Job| (is_last(job), job.remaining, job.id);
        let job = own.iter().copied().filter(may_go).min_by_key(order)?;
        let reason = match is_last(job) {
            true => Reason::NoRoomForLast,
            false => Reason::NoRoom,
        };
        Some((job.clone(), reason))
    }
}
