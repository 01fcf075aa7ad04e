//! Keeps a plan within its cluster's budget. Every job in the queue counts, from its submission
//! until it has drained, so no order in which SLURM starts them can exceed the budget.

use super::{Goal, Plan, Reason, Want};
use crate::slurm::{Job, Phase};

impl Goal {
    /// The GPUs that the fleet's jobs hold or wait for.
    pub(crate) fn gpus_taken(&self, jobs: &[Job]) -> u64 {
        let gpus = |job: &Job| {
            let asked = self.want_of(job).filter(|it| self.is_current(it, job));
            let asked = asked.map(|want| want.gpus).max(job.gpus);
            u64::from(asked.or(self.want_of(job).map(|it| it.gpus)).unwrap_or(0))
        };
        jobs.iter().filter(|job| self.owns(job)).map(gpus).sum()
    }

    fn want_of(&self, job: &Job) -> Option<&Want> {
        self.wants.iter().find(|want| want.job_name == job.name)
    }

    pub(super) fn keep_to_budget(&self, jobs: &[Job], plan: &mut Plan) {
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
        for (_, index) in turns {
            let gpus = self.wants[index].gpus;
            taken += u64::from(gpus);
            match taken <= budget.into() || gpus == 0 {
                true => plan.submit.push(index),
                false => plan.withheld.push(index),
            }
        }
        plan.submit.sort_unstable();
        let is_room_coming = !plan.stop.is_empty() || own.iter().any(|job| !job.is_live());
        if !plan.withheld.is_empty() && plan.submit.is_empty() && !is_room_coming {
            let job = self.giving_way(&own, &plan.withheld);
            plan.stop
                .extend(job.map(|job| (job.clone(), Reason::NoRoom)));
        }
    }

    /// An old job that has to go before its successor can come. They go one at a time, and an
    /// entry's last one serves out its time unless it is outdated.
    fn giving_way<'a>(&self, own: &[&'a Job], withheld: &[usize]) -> Option<&'a Job> {
        let is_starting = |job: &&Job| {
            job.phase() != Phase::Serving
                && self
                    .want_of(job)
                    .is_some_and(|it| self.counts(it, job, true))
        };
        let may_go = |job: &&Job| {
            let Some(want) = self.want_of(job).filter(|want| want.is_listed()) else {
                return !own.iter().any(is_starting);
            };
            let mut others = (own.iter()).filter(|it| it.name == job.name && it.id != job.id);
            let is_withheld = |index: &usize| self.wants[*index].job_name == job.name;
            !self.counts(want, job, true)
                && withheld.iter().any(is_withheld)
                && !others.clone().any(is_starting)
                && (!self.is_current(want, job) || others.any(|it| it.phase() == Phase::Serving))
        };
        (own.iter().copied().filter(may_go)).min_by_key(|job| (job.remaining, job.id))
    }
}
