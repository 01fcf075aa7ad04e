//! A cluster that we are connected to: its queue, its jobs' logs, and the lock on changing it.

mod binary;
mod launch;
mod relay;
mod second_relay;
mod ssh;

pub(crate) use binary::Binary;
pub(crate) use relay::RelayState;
pub(crate) use ssh::Effort;

use std::time::{Duration, Instant};

use crate::config::Cluster;
use crate::error::{Error, Result};
use crate::output::progress;
use crate::shell::quote;
use crate::slurm::{self, Job, Origin, Phase, QUEUE_FORMAT};
use second_relay::SecondLogin;
use ssh::Session;

const LOCK_PATIENCE: Duration = Duration::from_mins(15);
/// By then a job's script has begun, even if it could not say so.
const SURELY_STARTED: Duration = Duration::from_mins(2);

pub(crate) struct Site {
    name: String,
    session: Session,
    second: SecondLogin,
}

impl Site {
    pub(crate) const LOG_CHUNK_BYTES: usize = 1 << 20;

    /// Connects to `ssh.host`. Whoever changes the fleet goes there, because on some shared file
    /// systems a lock only holds within one machine.
    pub(crate) fn connect(cluster: &Cluster, effort: Effort) -> Result<Self> {
        Self::connect_to(&cluster.name, &cluster.host, effort)
    }

    /// Connects to `ssh.host_any`.
    pub(crate) fn connect_anywhere(cluster: &Cluster) -> Result<Self> {
        Self::connect_to(&cluster.name, &cluster.any_host, Effort::Full)
    }

    fn connect_to(name: &str, host: &str, effort: Effort) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            session: Session::connect(host, effort)?,
            second: SecondLogin::default(),
        })
    }

    pub(crate) fn is_open_to(&self, cluster: &Cluster) -> bool {
        self.session.is_open_to(&cluster.host)
    }

    /// Runs bash with the functions of `scripts/login.sh`, and returns its output, trimmed.
    pub(crate) fn run(&mut self, script: &str) -> Result<String> {
        let output = self.session.call(script)?;
        Ok(String::from_utf8_lossy(&output).trim().to_owned())
    }

    /// The user's `opentela-*` jobs, oldest first.
    pub(crate) fn queue(&mut self) -> Result<Vec<Job>> {
        let script = format!(
            "SLURM_TIME_FORMAT=%s squeue --all --noheader -u \"$(id -un)\" -o \"{QUEUE_FORMAT}\""
        );
        match self.run(&script) {
            Err(Error::Failed(cause)) => Err(Error::Failed(format!("squeue failed: {cause}"))),
            output => slurm::parse_queue(&output?),
        }
    }

    /// Runs `change` on the queue as it is now, while no other otela-fleet can change it.
    pub(crate) fn exclusively<T>(
        &mut self,
        change: impl FnOnce(&mut Self, Vec<Job>) -> Result<T>,
    ) -> Result<T> {
        self.lock()?;
        let outcome = self.queue().and_then(|jobs| {
            refuse_later_release(&jobs)?;
            self.sweep(&jobs)?;
            change(self, jobs)
        });
        // This fails only with the connection, which releases the lock too.
        let _ = self.run("flock -u 9");
        outcome
    }

    fn lock(&mut self) -> Result<()> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        if !self
            .session
            .call_after("open_lock", "take_lock")?
            .is_empty()
        {
            return Ok(());
        }
        progress(&self.name, "waiting for another otela-fleet to finish");
        while self.run("take_lock")?.is_empty() {
            if Instant::now() > deadline {
                let cause = "another otela-fleet has held ~/opentela/fleet/lock for 15 minutes";
                return Err(Error::Failed(cause.into()));
            }
        }
        Ok(())
    }

    /// Removes the keys and secrets of jobs that have ended.
    fn sweep(&mut self, jobs: &[Job]) -> Result<()> {
        let mut script = format!("sweep {}", quote(&self.name));
        for job in jobs {
            script += &format!(" job-{}", job.id);
            if let Some(tag) = job.tag() {
                script += &format!(" content-{}", quote(&tag.content));
            }
        }
        self.run(&script).map(drop)
    }

    /// Stops a job, once its open streams have finished if it can have any.
    pub(crate) fn drain(&mut self, job: &Job) -> Result<()> {
        let has_begun =
            job.reported.is_some() || slurm::parse_time(&job.elapsed) > Some(SURELY_STARTED);
        match job.tag() {
            Some(tag) if job.is_running() && has_begun => {
                let comment = quote(format!("{tag},phase={}", Phase::Draining));
                self.run(&format!("drain {} {comment}", job.id)).map(drop)
            }
            _ => self.cancel(job),
        }
    }

    pub(crate) fn cancel(&mut self, job: &Job) -> Result<()> {
        self.run(&format!("cancel {}", job.id)).map(drop)
    }

    /// The next part of a job's `out` or `err` log. It is empty at the end, or if there is no log.
    pub(crate) fn read_log(&mut self, id: u64, extension: &str, offset: usize) -> Result<Vec<u8>> {
        let length = Self::LOG_CHUNK_BYTES;
        let script = format!("read_log opentela_{id}.{extension} {offset} {length}");
        self.session.call(&script)
    }

    /// The latest job of this content whose script failed, within a week.
    pub(crate) fn last_failure(&mut self, content: &str) -> Result<Option<u64>> {
        let id = self.run(&format!("last_failure {} {content}", quote(&self.name)))?;
        Ok(id.parse().ok())
    }

    /// The last lines of a job's logs, indented, to explain why it ended.
    pub(crate) fn log_tail(&mut self, id: u64) -> String {
        let tail = self.run(&format!("log_tail {id}")).unwrap_or_default();
        tail.lines().map(|line| format!("\n    {line}")).collect()
    }
}

/// Such a job may be one of this fleet's replicas, and we cannot tell which files it needs.
fn refuse_later_release(jobs: &[Job]) -> Result<()> {
    let is_later = |job: &&Job| job.origin == Origin::LaterRelease;
    match jobs.iter().find(is_later) {
        Some(Job { id, .. }) => Err(Error::Failed(format!(
            "job {id} is from a later release of otela-fleet, or its comment was changed; \
             upgrade this one, or stop that job"
        ))),
        None => Ok(()),
    }
}
