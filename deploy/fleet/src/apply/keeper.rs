//! One cluster's thread under `apply --watch`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::target::{Outcome, Target};
use super::watch::{Desired, Watch, heads};
use crate::backoff::Backoff;
use crate::error::Result;
use crate::fleet::Fleet;
use crate::head::Table;
use crate::notes::{ClusterNotes, Note, Notes};
use crate::output::{Trouble, event};
use crate::parallel::lock;
use crate::plan::{Failures, Pace, Plan, Prospects, Want};
use crate::site::{Binary, Effort, Site};
use crate::slurm::{Job, Phase};

const UNREADABLE_AFTER: u64 = 3;
/// After this, a cluster that could not be prepared gets another try.
const UNPREPARED_FOR: Duration = Duration::from_mins(30);

/// Looks after one cluster for as long as the fleet names it or has jobs on it.
pub(super) struct Keeper<'a> {
    watch: &'a Watch<'a>,
    name: String,
    effort: Effort,
    is_remembered: bool,
    binary: Option<Binary>,
    failures: Failures,
    prospects: Prospects,
    /// As last saved.
    notes: ClusterNotes,
    /// Why the cluster could not be made ready for jobs, the last time that was tried.
    unprepared: Option<String>,
    /// Spaces out logins and relay starts that fail.
    setbacks: Backoff,
    phases: BTreeMap<u64, Phase>,
    foreign: BTreeSet<u64>,
    binary_trouble: Trouble,
    head_trouble: Trouble,
    relay_trouble: Trouble,
    budget_trouble: Trouble,
    notes_trouble: Trouble,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(watch: &'a Watch<'a>, name: String, effort: Effort) -> Self {
        Self {
            watch,
            name,
            effort,
            is_remembered: false,
            binary: None,
            failures: Failures::default(),
            prospects: Prospects::default(),
            notes: ClusterNotes::new(),
            unprepared: None,
            setbacks: Backoff::default(),
            phases: BTreeMap::new(),
            foreign: BTreeSet::new(),
            binary_trouble: Trouble::default(),
            head_trouble: Trouble::default(),
            relay_trouble: Trouble::default(),
            budget_trouble: Trouble::default(),
            notes_trouble: Trouble::default(),
        }
    }

    pub(super) fn run(mut self) {
        let (mut site, mut trouble) = (None, Trouble::default());
        let mut failed_rounds = 0;
        loop {
            let outcome = self.round(&mut site);
            failed_rounds = if outcome.is_ok() {
                0
            } else {
                failed_rounds + 1
            };
            // A controller that is slow to answer once should move no replica. But the plan waits
            // for a first word on every cluster.
            if failed_rounds >= UNREADABLE_AFTER || outcome.is_err() && !self.is_remembered {
                (lock(&self.watch.desired).follower).handle_unreadable(&self.name);
            }
            match outcome {
                Ok(false) => return,
                Err(error) if self.effort == Effort::Unattended => {
                    return event(&self.name, format!("not looking for jobs here: {error}"));
                }
                result => trouble.report(
                    &self.name,
                    result.err().map(|error| format!("left alone: {error}")),
                ),
            }
            thread::sleep(self.watch.args.interval);
            while site.is_none() && self.setbacks.is_pausing(Instant::now()) {
                thread::sleep(self.watch.args.interval);
            }
        }
    }

    /// Returns whether this cluster needs further rounds.
    fn round(&mut self, connection: &mut Option<Site>) -> Result<bool> {
        let fleet = self.watch.fleet();
        let mut target = Target::new(&fleet, &self.name, self.watch.directory)?;
        self.open_binary(&mut target)?;
        let site = match connection
            .take()
            .filter(|site| site.is_open_to(&target.cluster))
        {
            Some(site) => site,
            None => Site::connect(&target.cluster, self.effort).inspect_err(|_| {
                self.setbacks.handle_failure(Instant::now());
            })?,
        };
        let site = connection.insert(site);
        let table = self.ask_head(&fleet);
        let correct = |mut jobs: Vec<Job>| {
            table.iter().for_each(|table| table.correct(&mut jobs));
            jobs
        };

        let mut jobs = correct(site.queue()?);
        site.mark_stranded(&target.cluster, &mut jobs)?;
        self.scale(&fleet, &mut target, &jobs);
        let has_jobs = jobs
            .iter()
            .any(|job| job.is_live() && target.goal.owns(job));
        if !has_jobs && fleet.cluster(&self.name).is_none() {
            return self.watch.footprint.forget(&self.name).map(|()| false);
        }
        if !self.is_remembered {
            self.watch.footprint.remember([&self.name])?;
            (self.is_remembered, self.effort) = (true, Effort::Full);
        }
        self.observe(site, &target, &jobs);

        let may_start_relay = !self.setbacks.is_pausing(Instant::now());
        let needs_relay = |site: &mut Site| -> Result<bool> {
            Ok(may_start_relay && target.needs_relay_started(site)?)
        };
        if needs_relay(site)? || !self.plan(&fleet, &target, &jobs).is_empty() {
            site.exclusively(|site, jobs| {
                let start_relay = needs_relay(site)?;
                let plan = |jobs| self.plan(&fleet, &target, &correct(jobs));
                let outcomes = target.carry_out(site, start_relay, jobs, plan)?;
                outcomes
                    .iter()
                    .for_each(|outcome| self.record(&target, outcome));
                Ok(())
            })?;
        }
        self.take_notes(&target, &jobs);
        Ok(true)
    }

    fn take_notes(&mut self, target: &Target, jobs: &[Job]) {
        let (now, goal) = (Instant::now(), &target.goal);
        let note = |want: &Want| {
            let key = (self.name.clone(), want.job_name.clone());
            let (capacity, passed_over) = lock(&self.watch.desired).follower.findings(&key);
            let streak = self.failures.of(want);
            let pause_ends = streak
                .and_then(|it| it.backoff.ends())
                .max(self.setbacks.ends());
            let pause = pause_ends.and_then(|end| end.checked_duration_since(now));
            let unix =
                |pause: Duration| (UNIX_EPOCH.elapsed().unwrap_or_default() + pause).as_secs();
            let note = Note {
                wanted: want.replicas,
                jobs: goal.found(want, jobs),
                capacity,
                passed_over: passed_over.or(want.obstacle.clone()),
                failed_job: streak.and_then(|it| it.job),
                refusal: (self.unprepared.clone()).or(streak.and_then(|it| it.refusal.clone())),
                next_try: pause.map(unix),
            };
            (key.1, note)
        };
        let notes: ClusterNotes = goal.wants.iter().map(note).collect();
        if notes != self.notes {
            let failure = Notes::save(&goal.fleet, &self.name, notes.clone()).err();
            let trouble = failure.map(|error| format!("`status` will be out of date: {error}"));
            self.notes_trouble.report(&self.name, trouble);
            self.notes = notes;
        }
    }

    /// The cluster has its own copy, so renewals go on while the local one is being rebuilt.
    fn open_binary(&mut self, target: &mut Target) -> Result<()> {
        let trouble = match (target.open_binary(self.binary.as_ref()), &self.binary) {
            (Ok(()), _) => None,
            (Err(error), None) => return Err(error),
            (Err(error), Some(known)) => {
                target.use_binary(known.clone());
                Some(format!("keeping the last binary: {error}"))
            }
        };
        self.binary_trouble.report(&self.name, trouble);
        self.binary.clone_from(&target.binary);
        Ok(())
    }

    /// A head that does not answer confirms no successor, so no serving job is given up for one.
    fn ask_head(&mut self, fleet: &Fleet) -> Option<Table> {
        let table = heads(self.watch.args, fleet)?.table();
        let trouble = |error| format!("no job counts as serving until the head answers: {error}");
        self.head_trouble
            .report(&self.name, table.as_ref().err().map(trouble));
        Some(table.unwrap_or_default())
    }

    fn scale(&mut self, fleet: &Arc<Fleet>, target: &mut Target, jobs: &[Job]) {
        let (now, goal) = (Instant::now(), &mut target.goal);
        self.prospects.handle_trouble(self.cluster_trouble(now));
        self.prospects.handle_queue(now, goal, jobs, &self.failures);
        let mut desired = lock(&self.watch.desired);
        if Arc::ptr_eq(&desired.fleet, fleet) {
            desired.scaler.handle_queue(now, goal, jobs);
            desired.follower.handle_queue(now, goal, jobs);
        }
    }

    /// Why no new job here would come to serve. While the heads are down, no relay is to blame.
    fn cluster_trouble(&self, now: Instant) -> Option<String> {
        let is_recent = (self.setbacks.ends()).is_some_and(|end| now < end + UNPREPARED_FOR);
        let has_head = self.head_trouble.current().is_none();
        if self.unprepared.is_some() && is_recent {
            return Some("its cluster cannot be prepared for jobs".into());
        }
        (self.relay_trouble.current().is_some() && has_head)
            .then(|| "its cluster's relay has not joined the mesh".into())
    }

    fn observe(&mut self, site: &mut Site, target: &Target, jobs: &[Job]) {
        for (id, pause) in self
            .failures
            .handle_queue(Instant::now(), &target.goal, jobs)
        {
            let (pause, tail) = (humantime::format_duration(pause), site.log_tail(id));
            event(
                &self.name,
                format!("job {id} ended unasked; replacing it in {pause}{tail}"),
            );
        }
        let is_loading = |job: &Job| target.goal.owns(job) && job.phase() == Phase::Loading;
        if jobs.iter().any(is_loading) || self.relay_trouble.current().is_some() {
            let trouble = site.relay_trouble(&target.cluster).ok().flatten();
            (self.relay_trouble).report(&self.name, trouble.map(|it| format!("the relay: {it}")));
        }
        let before = std::mem::take(&mut self.phases);
        for job in jobs.iter().filter(|job| target.goal.owns(job)) {
            self.phases.insert(job.id, job.phase());
            if before.get(&job.id) != Some(&job.phase()) {
                event(
                    &self.name,
                    format!("job {} is {}: {}", job.id, job.phase(), job.place()),
                );
            }
        }
    }

    fn plan(&mut self, fleet: &Arc<Fleet>, target: &Target, jobs: &[Job]) -> Plan {
        let Desired {
            fleet: latest,
            rollout,
            ..
        } = &mut *lock(&self.watch.desired);
        // The next round has the new file.
        if !Arc::ptr_eq(latest, fleet) {
            return Plan::default();
        }
        let (goal, now) = (&target.goal, Instant::now());
        let key = |job_name: &String| (self.name.clone(), job_name.clone());
        for want in &goal.wants {
            rollout.handle_progress(&key(&want.job_name), goal.has_arrived(want, jobs));
        }
        let pace = Pace::Rolling {
            is_paused: &|want| self.failures.is_paused(now, want) || self.setbacks.is_pausing(now),
            awaits_successor: &|job| rollout.awaits_successor(&key(&job.name)),
            awaits_elsewhere: &|job| rollout.awaits_elsewhere(&key(&job.name)),
        };
        let plan = goal.plan(jobs, pace);
        let waiting =
            (!plan.withheld.is_empty()).then(|| "jobs wait for room in the budget".into());
        self.budget_trouble.report(&self.name, waiting);
        let listed = std::mem::replace(
            &mut self.foreign,
            plan.foreign.iter().map(|job| job.id).collect(),
        );
        for job in plan.foreign.iter().filter(|job| !listed.contains(&job.id)) {
            event(
                &self.name,
                format!("job {} stays: it belongs to {}", job.id, job.owner()),
            );
        }
        plan
    }

    fn record(&mut self, target: &Target, outcome: &Outcome) {
        event(&self.name, target.describe(outcome));
        let (now, wants) = (Instant::now(), &target.goal.wants);
        if matches!(outcome, Outcome::Prepared(_) | Outcome::Submitted(..)) {
            self.unprepared = None;
        }
        match outcome {
            Outcome::Prepared(Err(error)) => {
                self.unprepared = Some(error.to_string());
                self.setbacks.handle_failure(now);
            }
            Outcome::Submitted(index, Ok(id)) => {
                self.failures.handle_submitted(*id, &wants[*index])
            }
            Outcome::Submitted(index, Err(error)) => {
                (self.failures).handle_refused(now, &wants[*index], error.to_string())
            }
            Outcome::Stopped(id, _, Ok(())) => self.failures.handle_stopped(*id),
            Outcome::Prepared(Ok(())) | Outcome::Stopped(_, _, Err(_)) => {}
        }
    }
}
