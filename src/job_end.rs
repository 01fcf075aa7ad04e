//! When a worker's job ends. It tells the mesh, and leaves in time for its streams to finish.

use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::node::Node;
use crate::settings::Loaded;

const SLURM_TIMEOUT: Duration = Duration::from_secs(10);
/// SLURM gives a job without a limit an end a year away, until it is preempted.
const NO_END: Duration = Duration::from_hours(30 * 24);

/// Returns when the node should leave, which is never if it has no engine or no known end.
pub(crate) async fn approach(node: &Node, loaded: &Loaded) {
    let known = match loaded.expires_at {
        _ if loaded.services.is_empty() => None,
        Some(end) => Some(Some(end)),
        None => ask_slurm()
            .await
            .or_else(|| unix_time(&std::env::var("SLURM_JOB_END_TIME").ok()?).map(Some)),
    };
    let (mut end, mut is_known) = (known.flatten(), known.is_some());
    let is_in_job = !loaded.services.is_empty() && std::env::var_os("SLURM_JOB_ID").is_some();
    let pause = match is_in_job && loaded.expires_at.is_none() {
        true => Some(pause_between_looks().await),
        false => None,
    };
    let (drain_timeout, mut has_come_closer) = (loaded.settings.drain_timeout, false);
    loop {
        node.set_end(end);
        let leave_at = end.map(|at| {
            let left = at.duration_since(SystemTime::now()).unwrap_or_default();
            let leave_at = at - lead_time(left, drain_timeout, has_come_closer);
            let [at, leave] = [at, leave_at].map(humantime::format_rfc3339_seconds);
            info!("The job ends at {at}; this node leaves at {leave}");
            leave_at
        });
        let Some(moved) = next_end(end, leave_at, pause).await else {
            return;
        };
        has_come_closer = is_known && moved.is_some_and(|moved| end.is_none_or(|end| moved < end));
        (end, is_known) = (moved, true);
    }
}

/// Waits until SLURM tells of another end than `end`, or with `None` until it is time to leave.
/// Preemption sends the batch script no signal, so only asking shows it.
async fn next_end(
    end: Option<SystemTime>,
    leave_at: Option<SystemTime>,
    pause: Option<Duration>,
) -> Option<Option<SystemTime>> {
    loop {
        let left = leave_at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        match left.into_iter().chain(pause).min() {
            Some(time) => sleep(time).await,
            None => std::future::pending().await,
        }
        if pause.is_some()
            && let Some(answer) = ask_slurm().await.filter(|answer| *answer != end)
        {
            return Some(answer);
        }
        if leave_at.is_some_and(|at| at <= SystemTime::now()) {
            return None;
        }
    }
}

/// Each look costs SLURM's controller a call, so they are frequent only where jobs are preempted.
async fn pause_between_looks() -> Duration {
    let config = run("scontrol", &["show", "config"]).await;
    let is_off = |line: &str| line.split_whitespace().eq(["PreemptMode", "=", "OFF"]);
    match config.is_some_and(|config| config.lines().any(is_off)) {
        true => Duration::from_mins(5),
        false => Duration::from_secs(10),
    }
}

/// Half of what a job of `otela-fleet` allows itself, so that there the job's script acts first.
/// An end that has come closer takes that script and the heads by surprise, so streams get all the
/// time that there is.
fn lead_time(left: Duration, drain_timeout: Duration, has_come_closer: bool) -> Duration {
    match has_come_closer {
        true => left.min(drain_timeout),
        false => (left / 8).min(drain_timeout / 2),
    }
}

/// `None` if SLURM cannot be asked, and `Some(None)` if the job has no limit.
async fn ask_slurm() -> Option<Option<SystemTime>> {
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let arguments = ["--noheader", &format!("--jobs={job}"), "--format=%A %l %e"];
    end_of(&job, &run("squeue", &arguments).await?)
}

async fn run(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = timeout(SLURM_TIMEOUT, output).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// One task of an array has the array's own ID, for which squeue lists every task.
fn end_of(job: &str, queue: &str) -> Option<Option<SystemTime>> {
    let mut rows = queue.lines().filter_map(|line| line.split_once(' '));
    let (_, times) = rows.find(|(id, _)| *id == job)?;
    match times.split_once(' ')? {
        ("UNLIMITED", end) => Some(unix_time(end).filter(|end| *end < SystemTime::now() + NO_END)),
        (_, end) => unix_time(end).map(Some),
    }
}

fn unix_time(text: &str) -> Option<SystemTime> {
    let seconds: u32 = text.trim().parse().ok()?;
    (seconds > 0).then(|| UNIX_EPOCH + Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_is_that_of_this_task_of_an_array() {
        let queue = "37 1:00:00 1000\n36 1:00:00 2000\n38 UNLIMITED NONE\n";
        let own = UNIX_EPOCH + Duration::from_secs(2000);
        let ends = ["36", "38", "3"].map(|job| end_of(job, queue));
        assert_eq!(ends, [Some(Some(own)), Some(None), None]);
    }

    #[test]
    fn a_job_without_a_limit_has_an_end_only_once_it_is_preempted() {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let has_end = |left| end_of("1", &format!("1 UNLIMITED {}", now + left)) != Some(None);
        assert_eq!([365 * 86_400, 40].map(has_end), [false, true]);
    }
}
