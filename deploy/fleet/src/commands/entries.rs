//! The rows of `status` for a fleet file's entries: what is wanted, what there is, and why not.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use crate::config::Cluster;
use crate::error::Result;
use crate::fleet::{Entry, Fleet};
use crate::notes::Notes;
use crate::plan::{Goal, Want};
use crate::site::Site;
use crate::slurm::{Job, Phase};

/// A fleet file, and what its watcher has noted.
pub(super) struct Watched {
    fleet: Fleet,
    notes: Notes,
    has_watcher: bool,
}

/// What is wanted of an entry. It is all that is known while its cluster cannot be read.
#[derive(Serialize)]
pub(super) struct Wanted {
    backend: String,
    preset: String,
    model: Option<String>,
    job_name: String,
    wanted: usize,
}

#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    entry: Wanted,
    serving: usize,
    loading: usize,
    queued: Vec<Queued>,
    /// Why it gets no further job, other than a failure.
    hindrance: Option<String>,
    last_failure: Option<Failure>,
    /// `None` if no job is missing, or nothing would submit one.
    next_try_seconds: Option<u64>,
}

#[derive(Serialize)]
struct Queued {
    id: u64,
    reason: String,
    can_start: bool,
    starts_in_seconds: Option<u64>,
}

#[derive(Serialize)]
struct Failure {
    /// `None` if it was the submission that failed.
    job: Option<u64>,
    log: Vec<String>,
}

impl Watched {
    pub(super) fn new(fleet: Fleet) -> Result<Self> {
        let notes = Notes::load(&fleet.name)?;
        Ok(Self {
            has_watcher: notes.are_fresh(&fleet.name)?,
            fleet,
            notes,
        })
    }

    pub(super) fn rows(
        &self,
        site: &mut Site,
        cluster: &Cluster,
        jobs: &[Job],
    ) -> Result<Vec<Row>> {
        let goal = self.fleet.goal(cluster);
        let entries = self.fleet.entries_on(&cluster.name).zip(&goal.wants);
        (entries.map(|(entry, want)| self.row(site, entry, &goal, want, jobs))).collect()
    }

    pub(super) fn unread_rows(&self, cluster: &str) -> Vec<Wanted> {
        let row = |entry: &Entry| {
            let wanted = self.notes.of(&entry.key()).map_or(0, |note| note.wanted);
            Wanted::of(entry, wanted)
        };
        self.fleet.entries_on(cluster).map(row).collect()
    }

    fn row(
        &self,
        site: &mut Site,
        entry: &Entry,
        goal: &Goal,
        want: &Want,
        jobs: &[Job],
    ) -> Result<Row> {
        let noted = self.notes.of(&entry.key());
        let note = noted
            .filter(|_| self.has_watcher)
            .cloned()
            .unwrap_or_default();
        let in_phase = |phase| {
            let is_its = move |job: &&Job| {
                goal.owns(job) && job.name == want.job_name && job.phase() == phase
            };
            jobs.iter().filter(is_its)
        };
        let found = goal.found(want, jobs);
        let shown = Wanted::of(entry, if self.has_watcher { note.wanted } else { found });
        let wanted = shown.wanted;

        let failed_job = site
            .last_failure(&want.content)?
            .max(noted.and_then(|it| it.failed_job));
        let lines = |text: &str| {
            Vec::from_iter(
                text.lines()
                    .map(str::trim)
                    .filter(|it| !it.is_empty())
                    .map(str::to_owned),
            )
        };
        let last_failure = match (note.refusal, failed_job) {
            (Some(refusal), _) => Some(Failure {
                job: None,
                log: lines(&refusal),
            }),
            // It is old news once a later job serves.
            (None, Some(id))
                if in_phase(Phase::Serving).all(|job| job.id < id) || found < wanted =>
            {
                Some(Failure {
                    job: Some(id),
                    log: lines(&site.log_tail(id)),
                })
            }
            (None, _) => None,
        };
        let taken = goal.gpus_taken(jobs);
        let is_full =
            |budget: &u32| found < wanted && taken + u64::from(want.gpus) > (*budget).into();
        let no_room = goal.budget.filter(is_full);
        let no_room =
            no_room.map(|budget| format!("jobs take {taken} of the budget's {budget} GPUs"));
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let queued = |job: &Job| Queued {
            id: job.id,
            reason: job.reason.clone(),
            can_start: !job.is_barred() && !job.is_stuck(),
            starts_in_seconds: job.starts_in.map(|time| time.as_secs()),
        };
        Ok(Row {
            entry: shown,
            serving: in_phase(Phase::Serving).count(),
            loading: in_phase(Phase::Loading).count(),
            queued: in_phase(Phase::Queued).map(queued).collect(),
            next_try_seconds: (self.has_watcher && found < wanted && no_room.is_none())
                .then(|| note.next_try.unwrap_or(now).saturating_sub(now)),
            hindrance: self.fleet.misfit(entry).or(note.passed_over).or(no_room),
            last_failure,
        })
    }
}

impl Wanted {
    fn of(entry: &Entry, count: usize) -> Self {
        Self {
            backend: entry.deployment.backend.clone(),
            preset: entry.deployment.preset.name.clone(),
            model: entry.model.clone(),
            job_name: entry.deployment.job_name(),
            wanted: count.clamp(entry.replicas.least(), entry.replicas.most()),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "    {} ({})", self.backend, self.preset)?;
        (self.model.iter()).try_for_each(|model| write!(out, " for {model}"))?;
        write!(out, ": {} wanted", self.wanted)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let time = |seconds| humantime::format_duration(Duration::from_secs(seconds));
        let (entry, serving, loading, queued) =
            (&self.entry, self.serving, self.loading, self.queued.len());
        write!(
            out,
            "{entry}, {serving} serving, {loading} loading, {queued} queued"
        )?;
        for job in &self.queued {
            write!(out, "\n      job {} ", job.id)?;
            match (job.can_start, job.starts_in_seconds, &job.reason) {
                (false, _, reason) => write!(out, "cannot start: {reason}")?,
                (true, None, reason) => {
                    write!(out, "waits: {reason}; SLURM has no estimate of its start")?
                }
                (true, Some(seconds), reason) => {
                    write!(
                        out,
                        "waits: {reason}; SLURM expects it to start in {}",
                        time(seconds)
                    )?;
                }
            }
        }
        if let Some(hindrance) = &self.hindrance {
            write!(out, "\n      held back: {hindrance}")?;
        }
        if let Some(Failure { job, log }) = &self.last_failure {
            let what = job.map_or("the submission".into(), |id| format!("job {id}"));
            write!(out, "\n      last failure: {what}")?;
            (log.iter()).try_for_each(|line| write!(out, "\n        {line}"))?;
        }
        match self.next_try_seconds {
            Some(0) => write!(out, "\n      next try: at the watcher's next look"),
            Some(seconds) => write!(out, "\n      next try: in {}", time(seconds)),
            None if serving + loading + queued >= entry.wanted => Ok(()),
            None if self.hindrance.is_some() => Ok(()),
            None => write!(
                out,
                "\n      next try: at the next `apply`; no watcher runs on this machine"
            ),
        }
    }
}
