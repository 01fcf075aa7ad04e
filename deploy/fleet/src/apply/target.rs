//! One cluster's part of a fleet, and how a plan for it is carried out.

use std::collections::BTreeSet;

use crate::config::{Cluster, Directory};
use crate::error::{Error, Result};
use crate::fleet::{Entry, Fleet};
use crate::output::warn;
use crate::plan::{Goal, Plan, Reason};
use crate::site::{Binary, Site};
use crate::slurm::Job;

pub(super) struct Target {
    pub(super) cluster: Cluster,
    /// In the order of the goal's wants.
    pub(super) entries: Vec<Entry>,
    pub(super) goal: Goal,
    pub(super) binary: Option<Binary>,
}

/// One thing that was tried. The number is an index into the entries.
pub(super) enum Outcome {
    Prepared(Result<()>),
    Submitted(usize, Result<u64>),
    Stopped(u64, Reason, Result<()>),
}

impl Target {
    /// The cluster need not be one that the fleet names; then nothing is wanted of it.
    pub(super) fn new(fleet: &Fleet, name: &str, directory: &Directory) -> Result<Self> {
        let cluster = match fleet.cluster(name) {
            Some(cluster) => cluster.clone(),
            None => directory.read(name)?.0,
        };
        let entries = fleet.entries_on(name).cloned().collect();
        let goal = fleet.goal(&cluster);
        Ok(Self {
            cluster,
            entries,
            goal,
            binary: None,
        })
    }

    pub(super) fn wants_jobs(&self) -> bool {
        self.entries.iter().any(|entry| entry.replicas.most() > 0)
    }

    /// Removing jobs needs no binary.
    pub(super) fn open_binary(&mut self, known: Option<&Binary>) -> Result<()> {
        if self.wants_jobs() {
            self.use_binary(Binary::open(&self.cluster, known)?);
        }
        Ok(())
    }

    /// Nor does it need the mesh secret.
    pub(super) fn check_mesh_secret(&self) -> Result<()> {
        match self.wants_jobs() {
            true => self.cluster.check_mesh_secret(),
            false => Ok(()),
        }
    }

    pub(super) fn use_binary(&mut self, binary: Binary) {
        self.goal.binary = Some(binary.id().to_owned());
        self.binary = Some(binary);
    }

    pub(super) fn needs_relay_started(&self, site: &mut Site) -> Result<bool> {
        Ok(self.wants_jobs() && site.needs_relay_started(&self.cluster)?)
    }

    /// Starts the relay, plans for `jobs`, submits, then stops. The relay is first, since one that
    /// starts with another peer ID strands jobs. Call it with the cluster's lock held.
    pub(super) fn carry_out(
        &self,
        site: &mut Site,
        start_relay: bool,
        mut jobs: Vec<Job>,
        plan: impl FnOnce(Vec<Job>) -> Plan,
    ) -> Result<Vec<Outcome>> {
        let prepare = |site: &mut Site| Some(site.prepare(&self.cluster, self.binary.as_ref()?));
        let mut launcher = if start_relay { prepare(site) } else { None };
        site.mark_stranded(&self.cluster, &mut jobs)?;
        let plan = plan(jobs);
        let is_replaced = |job: &Job, reason: Reason| job.is_running() && reason != Reason::Excess;
        // A job goes before its successor is submitted only if `sbatch` would take that.
        let mut untried = BTreeSet::new();
        if (plan.stop.iter()).any(|(job, reason)| is_replaced(job, *reason)) {
            untried.extend(plan.withheld.iter().copied());
        }
        let has_successors = !plan.submit.is_empty() || !untried.is_empty();
        if launcher.is_none() && has_successors {
            launcher = prepare(site);
        }
        let mut outcomes = Vec::new();
        match launcher {
            None => {}
            Some(Err(error)) => outcomes.push(Outcome::Prepared(Err(error))),
            Some(Ok(launcher)) => {
                if start_relay {
                    outcomes.push(Outcome::Prepared(Ok(())));
                    let stranded = plan.foreign.iter().filter(|job| job.is_stranded);
                    stranded.map(Job::stranded_notice).for_each(warn);
                }
                let mut refused = None;
                for &index in &plan.submit {
                    // The next replica would be refused for the same reason.
                    if refused != Some(index) {
                        let deployment = &self.entries[index].deployment;
                        let id = launcher.submit(site, deployment, Some(&self.goal.fleet));
                        refused = id.is_err().then_some(index);
                        outcomes.push(Outcome::Submitted(index, id));
                    }
                    untried.remove(&index);
                }
                for index in untried {
                    if let Err(error) = launcher.try_submit(site, &self.entries[index].deployment) {
                        outcomes.push(Outcome::Submitted(index, Err(error)));
                    }
                }
            }
        }
        let lacks_replacements = has_successors && !outcomes.iter().all(Outcome::is_ok);
        for (job, reason) in &plan.stop {
            let stopped = if lacks_replacements && is_replaced(job, *reason) {
                let cause = "kept, since a job that may replace it was not submitted";
                Err(Error::Failed(cause.into()))
            } else {
                site.drain(job)
            };
            outcomes.push(Outcome::Stopped(job.id, *reason, stopped));
        }
        Ok(outcomes)
    }

    pub(super) fn describe(&self, outcome: &Outcome) -> String {
        let cluster = &self.cluster.name;
        let (action, result) = match outcome {
            Outcome::Prepared(Ok(())) => {
                (format!("+ start the relay on {cluster}"), Ok("OK".into()))
            }
            Outcome::Prepared(Err(error)) => (format!("+ prepare {cluster}"), Err(error)),
            Outcome::Submitted(index, id) => (
                format!(
                    "+ deploy {} on {cluster}",
                    self.entries[*index].deployment.backend
                ),
                id.as_ref().map(|id| format!("OK (job {id})")),
            ),
            Outcome::Stopped(id, reason, result) => (
                format!("- cancel job {id} on {cluster}"),
                result.as_ref().map(|()| format!("OK ({reason})")),
            ),
        };
        let result = result.unwrap_or_else(|error| format!("FAILED - {error}"));
        format!("{action}: {result}")
    }
}

impl Outcome {
    pub(super) fn is_ok(&self) -> bool {
        matches!(
            self,
            Self::Prepared(Ok(())) | Self::Submitted(_, Ok(_)) | Self::Stopped(_, _, Ok(()))
        )
    }
}
