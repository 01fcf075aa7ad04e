//! When a worker's job ends. It tells the mesh, and leaves in time for its streams to finish.

use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::node::Node;
use crate::settings::Loaded;

const SQUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns when the node should leave, which is never if it has no engine or no known end.
pub(crate) async fn approach(node: &Node, loaded: &Loaded) {
    let mut end = match loaded.expires_at {
        _ if loaded.services.is_empty() => None,
        Some(end) => Some(end),
        None => ask_slurm()
            .await
            .unwrap_or_else(|| unix_time(&std::env::var("SLURM_JOB_END_TIME").ok()?)),
    };
    while let Some(at) = end {
        node.set_end(end);
        let left = at.duration_since(SystemTime::now()).unwrap_or_default();
        let lead = lead_time(left, loaded.settings.drain_timeout);
        let time = humantime::format_rfc3339_seconds;
        info!(
            "The job ends at {}; this node leaves at {}",
            time(at),
            time(at - lead)
        );
        sleep(left - lead).await;
        // An administrator may have raised the limit since.
        let answer = if loaded.expires_at.is_none() {
            ask_slurm().await
        } else {
            None
        };
        match answer {
            Some(later) if later.is_none_or(|later| later > at) => end = later,
            _ => return,
        }
    }
    node.set_end(None);
    std::future::pending().await
}

/// Half of what a job of `otela-fleet` allows itself, so that there the job's script acts first.
fn lead_time(left: Duration, drain_timeout: Duration) -> Duration {
    (left / 8).min(drain_timeout / 2)
}

/// `None` if SLURM cannot be asked, and `Some(None)` if the job has no limit.
async fn ask_slurm() -> Option<Option<SystemTime>> {
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", &format!("--jobs={job}"), "--format=%A %l %e"]);
    squeue
        .env("SLURM_TIME_FORMAT", "%s")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = timeout(SQUEUE_TIMEOUT, squeue.output()).await.ok()?.ok()?;
    end_of(&job, &String::from_utf8_lossy(&output.stdout))
}

/// One task of an array has the array's own ID, for which squeue lists every task.
fn end_of(job: &str, queue: &str) -> Option<Option<SystemTime>> {
    let mut rows = queue.lines().filter_map(|line| line.split_once(' '));
    let (_, times) = rows.find(|(id, _)| *id == job)?;
    match times.split_once(' ')? {
        ("UNLIMITED", _) => Some(None),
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
}
