//! What `squeue` and `sbatch` say about jobs.

#[cfg(test)]
mod fuzz;
mod tag;
#[cfg(test)]
mod tests;

pub(crate) use tag::{Origin, Tag, model_tag};

use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use tag::{TAG_PREFIX, tag_value};

pub(crate) const NAME_PREFIX: &str = "opentela-";
/// For bash, in double quotes. The comment is last, since it may hold anything. The time left is
/// followed by the cluster's clock, the job's submission, start and end, its nodes and their GPUs.
pub(crate) const QUEUE_FORMAT: &str = "%j|%i|%T|%M|%l|%L $(date +%s) %V %S %e %D %b|%N|%r|%k";
/// SLURM gives a job without a limit an end a year away, until it is preempted.
const NO_END: Duration = Duration::from_hours(30 * 24);

/// States that a job never returns from. Any other may still serve, so it counts.
const ENDING_STATES: &[&str] = &[
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "COMPLETING",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "STAGE_OUT",
    "TIMEOUT",
];
/// `squeue` shows the last two in place of the first, while the job runs on.
const RUNNING_STATES: &[&str] = &["RUNNING", "RESIZING", "SIGNALING"];

/// Reasons for which a queued job will not start until somebody changes it or the cluster.
const BARRING_REASONS: &[&str] = &[
    "AccountNotAllowed",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidAccount",
    "InvalidQOS",
    "MaxMemPerLimit",
    "PartitionConfig",
    "PartitionDown",
    "PartitionInactive",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "QOSNotAllowed",
];
/// Parts of the reasons that name a limit on one job, of an account or a QOS.
const BARRING_LIMITS: &[&str] = &["PerJob", "PerNode", "QOSMin"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) elapsed: String,
    pub(crate) limit: String,
    /// Until its time limit or, if it is preempted, the end of its grace time.
    pub(crate) remaining: Option<Duration>,
    /// In the queue: so far, or until it started.
    pub(crate) waited: Option<Duration>,
    /// What SLURM expects of a queued job.
    pub(crate) starts_in: Option<Duration>,
    /// On all its nodes, if it asked for them by the node.
    pub(crate) gpus: Option<u32>,
    pub(crate) nodes: String,
    pub(crate) reason: String,
    pub(crate) origin: Origin,
    /// What the job's script last reported, or what a head knows better.
    pub(crate) reported: Option<Phase>,
    /// Whether its script says that it serves, and no head confirms that.
    pub(crate) is_unconfirmed: bool,
    /// Whether it dials the relay by a peer ID that the relay no longer has, and so cannot join.
    pub(crate) is_stranded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Phase {
    Queued,
    Loading,
    Serving,
    Draining,
}

impl Job {
    pub(crate) fn tag(&self) -> Option<&Tag> {
        match &self.origin {
            Origin::Tagged(tag) => Some(tag),
            _ => None,
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        RUNNING_STATES.contains(&self.state.as_str())
    }

    /// Whether SLURM has put it back in the queue after a failure, where it waits for a release
    /// that nobody knows to give. A hold that a person asked for has another reason.
    pub(crate) fn is_stuck(&self) -> bool {
        self.phase() == Phase::Queued
            && (self.state == "SPECIAL_EXIT"
                || self.reason == "JobHoldMaxRequeue"
                || self.reason.ends_with("requeued held"))
    }

    /// Whether it is queued for a reason that waiting does not mend.
    pub(crate) fn is_barred(&self) -> bool {
        self.phase() == Phase::Queued
            && (BARRING_REASONS.contains(&self.reason.as_str())
                || BARRING_LIMITS.iter().any(|part| self.reason.contains(part)))
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.reported {
            _ if ENDING_STATES.contains(&self.state.as_str()) => Phase::Draining,
            reported if self.is_running() => reported.unwrap_or(Phase::Loading),
            _ => Phase::Queued,
        }
    }

    /// Whether it serves by a head's word or its own. That is enough to keep it, but not to give
    /// up another job for it.
    pub(crate) fn may_serve(&self) -> bool {
        self.phase() == Phase::Serving || self.is_unconfirmed && self.is_running()
    }

    /// Whether it serves or still will.
    pub(crate) fn is_live(&self) -> bool {
        self.phase() != Phase::Draining
    }

    /// Where it runs, or why it does not.
    pub(crate) fn place(&self) -> String {
        match self.nodes.is_empty() {
            true => format!("({})", self.reason),
            false => self.nodes.clone(),
        }
    }

    /// Whose it is, for a listing.
    pub(crate) fn owner(&self) -> String {
        match &self.origin {
            Origin::Tagged(Tag { fleet: None, .. }) => "otela-fleet start".into(),
            Origin::Tagged(Tag {
                fleet: Some(fleet),
                cluster,
                ..
            }) => format!("fleet {fleet}, cluster file {cluster}"),
            Origin::OpenTela => "OpenTela".into(),
            Origin::LaterRelease => "a later otela-fleet".into(),
        }
    }

    /// What to say of a stranded job that is not ours to stop.
    pub(crate) fn stranded_notice(&self) -> String {
        let (id, owner) = (self.id, self.owner());
        format!(
            "job {id} of {owner} cannot join, since the relay's peer ID has changed; replace it"
        )
    }

    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.splitn(9, '|').map(str::trim).collect();
        let [
            name,
            id,
            state,
            elapsed,
            limit,
            figures,
            nodes,
            reason,
            comment,
        ] = fields[..]
        else {
            return None;
        };
        let phases = [Phase::Loading, Phase::Serving, Phase::Draining];
        let reported = |phase: &Phase| tag_value(comment, "phase") == Some(phase.to_string());
        // The time left is INVALID for a job that a site lets run past its limit.
        let left_of_limit = || Some(parse_time(limit)?.saturating_sub(parse_time(elapsed)?));
        let mut figures = figures.split_whitespace();
        let remaining = figures.next().and_then(parse_time).or_else(left_of_limit);
        let [now, submitted, start, end, node_count] =
            [(); 5].map(|()| figures.next()?.parse::<u32>().ok());
        let between = |from: Option<u32>, to: Option<u32>| {
            Some(Duration::from_secs(to?.saturating_sub(from?).into()))
        };
        let has_started = !nodes.is_empty();
        let until_end = between(now, end).filter(|left| has_started && *left < NO_END);
        let gpus = figures.next().map(gpus_in).filter(|gpus| *gpus > 0);
        Some(Self {
            id: id.parse().ok()?,
            name: name.into(),
            state: state.into(),
            elapsed: elapsed.into(),
            limit: limit.into(),
            remaining: remaining.into_iter().chain(until_end).min(),
            waited: between(submitted, if has_started { start } else { now }),
            starts_in: between(now, start).filter(|_| !has_started),
            gpus: gpus.zip(node_count).map(|(gpus, n)| gpus.saturating_mul(n)),
            nodes: nodes.into(),
            reason: reason.into(),
            origin: Origin::of(comment),
            reported: phases.into_iter().find(reported),
            is_unconfirmed: false,
            is_stranded: false,
        })
    }
}

/// The `opentela-*` jobs in `squeue`'s output, oldest first.
pub(crate) fn parse_queue(output: &str) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for line in output.lines().filter(|line| line.starts_with(NAME_PREFIX)) {
        match Job::parse(line) {
            Some(job) => jobs.push(job),
            // Missing one of our own would mean submitting it again.
            None if line.contains(TAG_PREFIX) => {
                return Err(Error::Failed(format!("cannot read squeue's line {line:?}")));
            }
            None => {}
        }
    }
    jobs.sort_by_key(|job| job.id);
    Ok(jobs)
}

/// The GPUs in a list of resources, such as `gpu:a100:4,tmp:1` or `gres/gpu:2`.
pub(crate) fn gpus_in(resources: &str) -> u32 {
    let count = |resource: &str| {
        let mut parts = resource
            .split([':', '/', '='])
            .skip_while(|it| *it == "gres");
        let is_gpu = parts.next() == Some("gpu");
        is_gpu.then(|| parts.last().and_then(|it| it.parse().ok()).unwrap_or(1))
    };
    (resources.split(',').filter_map(count)).fold(0, u32::saturating_add)
}

/// The job that `sbatch --parsable` names, as `ID` or `ID;CLUSTER`. A site's wrapper may print
/// other lines around it, or drop the flag.
pub(crate) fn parse_submitted(output: &str) -> Option<u64> {
    let id = |line: &str| {
        let id = match line.trim().split_once("Submitted batch job ") {
            Some((_, sentence)) => sentence.split(' ').next(),
            None => line.trim().split(';').next(),
        };
        id?.parse().ok()
    };
    output.lines().rev().find_map(id)
}

/// `MINUTES`, `MINUTES:SECONDS`, `HOURS:MINUTES:SECONDS` or `DAYS-HOURS[:MINUTES[:SECONDS]]`.
pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let number = |text: &str| {
        let digits = text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse::<u32>().ok().filter(|_| digits).map(u64::from)
    };
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (days, parts.len()) {
        (_, 4..) => return None,
        (None, 1 | 2) => &[60, 1],
        _ => &[3600, 60, 1],
    };
    let seconds: u64 = parts.iter().zip(units).map(|(n, unit)| n * unit).sum();
    Some(Duration::from_secs(days.unwrap_or(0) * 86_400 + seconds))
}
