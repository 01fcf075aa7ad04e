//! A single `apply`: look at every cluster, print the plan, carry it out.

use std::time::{Duration, Instant};

use super::Args;
use super::claim::Claim;
use super::footprint::Footprint;
use super::target::{Outcome, Target};
use crate::config::Directory;
use crate::error::{Error, Result, conclude};
use crate::fleet::Fleet;
use crate::output::{Trouble, progress, say, warn};
use crate::parallel;
use crate::plan::{Goal, Pace, Plan};
use crate::site::{Effort, Site};
use crate::slurm::Job;

const ROOM_PAUSE: Duration = Duration::from_secs(2);
/// What a job may take to leave the queue after it has drained.
const LEAVING: Duration = Duration::from_mins(2);

/// A cluster that could be read.
struct Survey {
    target: Target,
    site: Site,
    /// This fleet's live jobs.
    running: usize,
    plan: Plan,
    start_relay: bool,
}

pub(super) fn run(directory: &Directory, args: &Args, fleet: &Fleet) -> Result<()> {
    if fleet.scales() {
        warn("a range of replicas follows demand only under `apply --watch`");
    }
    let (footprint, claim) = (Footprint::of(fleet), Claim::check(fleet, &args.file)?);
    let mut targets = Vec::new();
    for (name, effort) in footprint.clusters(fleet, directory, args.all_clusters)? {
        let mut target = Target::new(fleet, &name, directory);
        if let Ok(target) = &mut target {
            for check in [target.open_binary(None), target.check_mesh_secret()] {
                match check {
                    Err(error) if args.dry_run => warn(error),
                    check => check?,
                }
            }
        }
        targets.push((name, effort, target));
    }
    if !args.dry_run {
        claim.take()?;
    }
    let named = targets.iter().map(|(name, ..)| name.as_str());
    let named: Vec<_> = named.filter(|name| fleet.cluster(name).is_some()).collect();
    say!(
        "Fleet file: {}\nClusters: {}\n",
        args.file.display(),
        named.join(", ")
    );

    let (mut surveys, mut all_read) = (Vec::new(), true);
    let look = |(name, effort, target): (String, Effort, Result<Target>)| {
        (
            name,
            effort,
            target.and_then(|target| Survey::take(target, effort)),
        )
    };
    for (name, effort, survey) in parallel::map(targets, look) {
        match survey {
            Ok(survey) if survey.running > 0 || fleet.cluster(&name).is_some() => {
                survey.show();
                surveys.push(survey);
            }
            Ok(_) if args.dry_run => {}
            Ok(_) => footprint.forget(&name)?,
            Err(error) if effort == Effort::Unattended => {
                warn(format!(
                    "did not look for this fleet's jobs on {name}: {error}"
                ));
            }
            // With its file gone there is no way to reach it, now or later.
            Err(Error::Usage(_)) if !directory.names()?.contains(&name) => {
                warn(format!(
                    "{name} has no cluster file any more; its jobs, if any, stay"
                ));
                if !args.dry_run {
                    footprint.forget(&name)?;
                }
            }
            Err(error) => {
                say!("  {name}: ERROR, left alone - {error}");
                all_read = false;
            }
        }
    }
    if !args.dry_run {
        footprint.remember(surveys.iter().map(|survey| &survey.target.cluster.name))?;
    }

    surveys.retain(Survey::has_work);
    show_plan(&surveys, all_read);
    if args.dry_run && !surveys.is_empty() {
        say!("\n(dry run - no changes made)");
    }
    let all_done = args.dry_run || surveys.is_empty() || carry_out(&mut surveys, &footprint)?;
    conclude(all_read && all_done)
}

/// Demand is not asked, so an entry with a range keeps the count that it has, within that range
/// and the budget. Each keeps one replica before any keeps more.
fn goal(filed: &Goal, jobs: &[Job]) -> Goal {
    let mut goal = filed.clone();
    let least: usize = (goal.wants.iter().map(|it| it.gpus as usize * it.replicas)).sum();
    let mut room = goal
        .budget
        .map_or(usize::MAX, |gpus| (gpus as usize).saturating_sub(least));
    for most in [1, usize::MAX] {
        for want in &mut goal.wants {
            if let Some(range) = &want.scaling {
                let kept = filed.found(want, jobs).min(range.max).min(most);
                let more = kept.saturating_sub(want.replicas);
                let more = more.min(room.checked_div(want.gpus as usize).unwrap_or(more));
                want.replicas += more;
                room -= more * want.gpus as usize;
            }
        }
    }
    goal
}

fn show_plan(surveys: &[Survey], all_read: bool) {
    let mut actions = Vec::new();
    for Survey { target, plan, .. } in surveys {
        let cluster = &target.cluster.name;
        for deployment in (plan.submit.iter().chain(&plan.withheld))
            .map(|index| &target.entries[*index].deployment)
        {
            let (backend, preset) = (&deployment.backend, &deployment.preset.name);
            actions.push(format!("  + deploy {backend} ({preset}) on {cluster}"));
        }
        let cancel = |id| format!("  - cancel job {id} on {cluster}");
        actions.extend(plan.stop.iter().map(|(job, _)| cancel(job.id)));
    }
    if !actions.is_empty() {
        say!(
            "\nPlanned actions ({}):\n{}",
            actions.len(),
            actions.join("\n")
        );
    } else if surveys.is_empty() && all_read {
        say!("\nNo changes needed. Fleet is at desired state.");
    }
}

/// Returns whether everything succeeded.
fn carry_out(surveys: &mut [Survey], footprint: &Footprint) -> Result<bool> {
    let results = parallel::map(surveys.iter_mut(), Survey::reconcile);
    let mut all_done = true;
    say!("\nSummary:");
    for (Survey { target, .. }, result) in surveys.iter().zip(results) {
        let name = &target.cluster.name;
        match &result {
            Ok(outcomes) if outcomes.is_empty() => say!("  {name}: already done meanwhile"),
            Ok(outcomes) => {
                (outcomes.iter()).for_each(|outcome| say!("  {}", target.describe(outcome)))
            }
            Err(error) => say!("  {name}: FAILED - {error}"),
        }
        let is_done = result.is_ok_and(|outcomes| outcomes.iter().all(Outcome::is_ok));
        if is_done && !target.wants_jobs() {
            footprint.forget(name)?;
        }
        all_done &= is_done;
    }
    Ok(all_done)
}

impl Survey {
    fn take(target: Target, effort: Effort) -> Result<Self> {
        if effort == Effort::Full {
            progress(
                &target.cluster.name,
                format!("connecting to {}", target.cluster.host),
            );
        }
        let mut site = Site::connect(&target.cluster, effort)?;
        let mut jobs = site.queue()?;
        site.mark_stranded(&target.cluster, &mut jobs)?;
        Ok(Self {
            running: (jobs
                .iter()
                .filter(|job| job.is_live() && target.goal.owns(job)))
            .count(),
            plan: goal(&target.goal, &jobs).plan(&jobs, Pace::AtOnce),
            start_relay: target.needs_relay_started(&mut site)?,
            target,
            site,
        })
    }

    fn has_work(&self) -> bool {
        self.start_relay || !self.plan.is_empty() || !self.plan.withheld.is_empty()
    }

    fn show(&self) {
        say!(
            "  {}: {} running jobs",
            self.target.cluster.name,
            self.running
        );
        if self.start_relay {
            say!("    the relay has to be started");
        }
        for job in &self.plan.foreign {
            say!(
                "    job {} ({}) stays: it belongs to {}",
                job.id,
                job.name,
                job.owner()
            );
        }
    }

    /// Plans again under the lock, since another `apply` may have acted after the survey. Jobs that
    /// the budget has no room for are submitted as the old ones leave.
    fn reconcile(&mut self) -> Result<Vec<Outcome>> {
        let (target, mut outcomes, mut settled) = (&self.target, Vec::new(), None);
        let deadline = Instant::now() + target.cluster.worker.drain_timeout + LEAVING;
        let mut trouble = Trouble::default();
        loop {
            let mut withheld = 0;
            outcomes.extend(self.site.exclusively(|site, jobs| {
                let start_relay = target.needs_relay_started(site)?;
                target.carry_out(site, start_relay, jobs, |jobs| {
                    let goal = settled.get_or_insert_with(|| goal(&target.goal, &jobs));
                    let plan = goal.plan(&jobs, Pace::AtOnce);
                    withheld = plan.withheld.len();
                    plan
                })
            })?);
            if withheld == 0 || !outcomes.iter().all(Outcome::is_ok) {
                return Ok(outcomes);
            }
            let waiting = format!("{withheld} job(s) wait for room in the budget");
            if Instant::now() > deadline {
                outcomes.push(Outcome::Prepared(Err(Error::Failed(
                    waiting + "; apply again",
                ))));
                return Ok(outcomes);
            }
            if let Some(news) = trouble.news(Some(waiting)) {
                progress(&target.cluster.name, news);
            }
            std::thread::sleep(ROOM_PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::tests::{job, of_b, range, two_entries};

    #[test]
    fn a_lowered_budget_takes_no_last_replica_while_another_entry_has_several() {
        let mut filed = two_entries(3, [(1, 0), (1, 0)]);
        (filed.wants[0].scaling, filed.wants[1].scaling) = (range("a"), range("b"));
        let goal = super::goal(&filed, &[job(1), job(2), job(3), of_b(job(4))]);
        assert_eq!([0, 1].map(|it| goal.wants[it].replicas), [2, 1]);
    }
}
