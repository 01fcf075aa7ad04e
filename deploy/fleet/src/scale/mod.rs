//! Decides how many replicas the entries with a range get in a fleet without budgets, where each
//! model scales alone. Nothing here does I/O or reads a clock.
//!
//! Demand gives a total, never a step up, so jobs that are queued or loading count towards it.

mod demand;
mod pool;
#[cfg(test)]
mod tests;

pub(crate) use demand::{Answers, Reading};
pub(crate) use pool::LONGEST_START;

use std::collections::BTreeMap;
use std::time::Instant;

use crate::config::Scaling;
use crate::plan::{Goal, Key};
use crate::slurm::{Job, Phase, model_tag};
use pool::{Own, Pool};

#[derive(Default)]
pub(crate) struct Scaler {
    /// By model.
    pools: BTreeMap<String, Pool>,
    /// Each head's latest answer, kept while it is silent, to tell what its counters have added.
    answers: Answers,
    /// The fleet's jobs, by cluster.
    jobs: BTreeMap<String, Vec<Job>>,
}

impl Scaler {
    /// Takes the entries that have a range, in the file's order.
    pub(crate) fn handle_file(&mut self, entries: &[(Key, Scaling)]) {
        let mut earlier = std::mem::take(&mut self.pools);
        for (_, Scaling { model, .. }) in entries {
            if !self.pools.contains_key(model) {
                let mut pool = earlier.remove(model).unwrap_or_default();
                pool.handle_entries(entries.iter().filter(|(_, it)| it.model == *model));
                self.pools.insert(model.clone(), pool);
            }
        }
    }

    /// Sets the replicas of the goal's wants that have a range. An entry starts from the jobs
    /// that it is found with, so that neither a restart nor an edit costs any.
    pub(crate) fn handle_queue(&mut self, now: Instant, goal: &mut Goal, jobs: &[Job]) {
        let found: Vec<_> = (goal.wants.iter())
            .map(|want| goal.found(want, jobs))
            .collect();
        let own: Vec<_> = jobs.iter().filter(|job| goal.owns(job)).cloned().collect();
        for (want, found) in goal.wants.iter_mut().zip(found) {
            let key = (goal.cluster.clone(), want.job_name.clone());
            let pool = (want.scaling.as_ref()).and_then(|it| self.pools.get_mut(&it.model));
            let serving = (own.iter()).filter(|job| job.name == want.job_name && job.may_serve());
            let limit = want.obstacle.as_ref().map(|_| serving.count());
            want.is_unplanned = pool.as_ref().is_some_and(|pool| !pool.knows_demand);
            let replicas = pool.and_then(|pool| pool.handle_found(now, &key, found, limit));
            want.replicas = replicas.unwrap_or(want.replicas);
        }
        self.jobs.insert(goal.cluster.clone(), own);
    }

    /// `is_complete` is whether every head has answered. Returns a line for each model whose total
    /// has changed.
    pub(crate) fn handle_demand(
        &mut self,
        now: Instant,
        answers: Answers,
        is_complete: bool,
    ) -> Vec<String> {
        let mut news = Vec::new();
        for (model, pool) in &mut self.pools {
            let reading = Reading::of(model, &answers, &self.answers);
            let (before, own) = (pool.total(), own_jobs(&self.jobs, model, pool));
            pool.handle_reading(now, reading, own, is_complete);
            let (after, running, queued) = (pool.total(), reading.running, reading.queued);
            if after != before {
                news.push(format!(
                    "scaling {model} from {before} to {after} ({running} running, {queued} queued)"
                ));
            }
        }
        if is_complete {
            self.answers.clear();
        }
        self.answers.extend(answers);
        news
    }
}

fn own_jobs(jobs: &BTreeMap<String, Vec<Job>>, model: &str, pool: &Pool) -> Own {
    let (mut own, model) = (Own::default(), Some(model_tag(model)));
    for (cluster, jobs) in jobs {
        let is_in_pool = |job: &&Job| {
            pool.has(&(cluster.clone(), job.name.clone()))
                || job.tag().is_some_and(|tag| tag.model == model)
        };
        for job in jobs.iter().filter(is_in_pool) {
            own.running += usize::from(job.is_running());
            own.is_starting |= matches!(job.phase(), Phase::Queued | Phase::Loading);
        }
    }
    own
}
