//! What SLURM says about jobs, and what we store in their comments.

#[cfg(test)]
mod fuzz;

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};

pub(crate) const NAME_PREFIX: &str = "opentela-";
/// The comment is last, since it may hold anything.
pub(crate) const QUEUE_FORMAT: &str = "%j|%i|%T|%M|%l|%L|%N|%r|%k";
const TAG_PREFIX: &str = "otela-fleet/";
const TAG_VERSION: &str = "1";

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
    "SPECIAL_EXIT",
    "STAGE_OUT",
    "TIMEOUT",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) elapsed: String,
    pub(crate) limit: String,
    pub(crate) remaining: Option<Duration>,
    pub(crate) nodes: String,
    pub(crate) reason: String,
    pub(crate) origin: Origin,
    /// What the job's script last reported, or what a head knows better.
    pub(crate) reported: Option<Phase>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    Tagged(Tag),
    /// No comment of ours: OpenTela submitted it.
    OpenTela,
    /// A comment in a format that this release does not know.
    LaterRelease,
}

/// Whose a job is, and what it was made from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tag {
    /// `None` for a job of `start`.
    pub(crate) fleet: Option<String>,
    /// Two cluster files can describe one SLURM installation.
    pub(crate) cluster: String,
    pub(crate) content: String,
    pub(crate) binary: String,
    /// Ties the job of an entry that scales to that entry's successor, which has another name.
    pub(crate) model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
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
        self.state == "RUNNING"
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.reported {
            _ if ENDING_STATES.contains(&self.state.as_str()) => Phase::Draining,
            reported if self.is_running() => reported.unwrap_or(Phase::Loading),
            _ => Phase::Queued,
        }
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

    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.splitn(9, '|').map(str::trim).collect();
        let [
            name,
            id,
            state,
            elapsed,
            limit,
            remaining,
            nodes,
            reason,
            comment,
        ] = fields[..]
        else {
            return None;
        };
        let origin = match comment.strip_prefix(TAG_PREFIX) {
            Some(tag) => Tag::parse(tag).map_or(Origin::LaterRelease, Origin::Tagged),
            None => Origin::OpenTela,
        };
        let phases = [Phase::Loading, Phase::Serving, Phase::Draining];
        let reported = |phase: &Phase| tag_value(comment, "phase") == Some(phase.to_string());
        Some(Self {
            id: id.parse().ok()?,
            name: name.into(),
            state: state.into(),
            elapsed: elapsed.into(),
            limit: limit.into(),
            remaining: parse_time(remaining),
            nodes: nodes.into(),
            reason: reason.into(),
            origin,
            reported: phases.into_iter().find(reported),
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

fn tag_value(comment: &str, key: &str) -> Option<String> {
    let mut pairs = comment.split(',').filter_map(|pair| pair.split_once('='));
    pairs.find_map(|(name, value)| (name == key).then(|| value.to_owned()))
}

impl Tag {
    fn parse(text: &str) -> Option<Self> {
        let (TAG_VERSION, pairs) = text.split_once(',')? else {
            return None;
        };
        Some(Self {
            fleet: tag_value(pairs, "fleet"),
            cluster: tag_value(pairs, "cluster")?,
            content: tag_value(pairs, "content")?,
            binary: tag_value(pairs, "binary")?,
            model: tag_value(pairs, "model"),
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{TAG_PREFIX}{TAG_VERSION}")?;
        if let Some(fleet) = &self.fleet {
            write!(formatter, ",fleet={fleet}")?;
        }
        if let Some(model) = &self.model {
            write!(formatter, ",model={model}")?;
        }
        write!(
            formatter,
            ",cluster={},content={},binary={}",
            self.cluster, self.content, self.binary
        )
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Queued => "queued",
            Self::Loading => "loading",
            Self::Serving => "serving",
            Self::Draining => "draining",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_of_time_limit() {
        for (text, seconds) in [
            ("30", 1800),
            ("4:30", 270),
            ("12:00:00", 43_200),
            ("48:00:00", 172_800),
            ("1-00:00:00", 86_400),
            ("1-2", 93_600),
            ("1-2:30", 95_400),
        ] {
            assert_eq!(parse_time(text), Some(Duration::from_secs(seconds)));
        }
        for text in ["", "UNLIMITED", "4h", "1:2:3:4", "-5", "+5", "1--2", "1:"] {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }

    #[test]
    fn reads_our_jobs_and_skips_the_users_others() {
        let comment = "otela-fleet/1,fleet=prod,model=m0,cluster=alpha,content=c0,binary=b0";
        let output = format!(
            "training|a|7|RUNNING|1:00|2:00|1:00|n1|None|two\nlines\n\
             opentela-vllm-1|100|RUNNING|0:10|1:00|0:50|n[1-2]|None|{comment},phase=serving\n\
             opentela-vllm-1|99|PENDING|0:00|UNLIMITED|UNLIMITED||Priority|a|b\n\
             opentela-vllm-1|101|RUNNING|0:10|1:00|0:50|n1|None|otela-fleet/2,cluster=alpha\n"
        );
        let [theirs, ours, later] = &parse_queue(&output).unwrap()[..] else {
            panic!("expected three jobs");
        };
        assert_eq!((theirs.id, theirs.phase()), (99, Phase::Queued));
        assert_eq!(
            (&theirs.origin, theirs.remaining),
            (&Origin::OpenTela, None)
        );
        assert_eq!(ours.tag().unwrap().to_string(), comment);
        assert_eq!(ours.phase(), Phase::Serving);
        assert_eq!(ours.remaining, Some(Duration::from_secs(50)));
        assert_eq!(later.origin, Origin::LaterRelease);
    }

    #[test]
    fn a_damaged_line_about_one_of_our_jobs_is_an_error() {
        assert!(parse_queue("opentela-vllm-1|RUNNING|otela-fleet/1,cluster=a").is_err());
    }
}
