//! `stop`: ends the user's `opentela-*` jobs, and no others.

use crate::config::Directory;
use crate::error::{Error, Result, conclude};
use crate::output::say;
use crate::site::Site;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster file's name, without .yaml
    cluster: String,
    /// SLURM's number for the job [default: all of your opentela-* jobs]
    job_id: Option<u64>,
    /// Cancel at once, cutting off open requests
    #[arg(long)]
    now: bool,
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let cluster = directory.load(&args.cluster)?;
    let mut site = Site::connect_anywhere(&cluster)?;
    let mut jobs = site.queue()?;
    jobs.retain(|job| args.job_id.is_none_or(|id| id == job.id));
    match args.job_id {
        _ if !jobs.is_empty() => {}
        None => say!("  No jobs to stop"),
        Some(id) => {
            return Err(Error::Usage(format!(
                "{0} has no opentela-* job {id} of yours; `otela-fleet status {0}` lists them",
                cluster.name
            )));
        }
    }
    let mut all_stopped = true;
    for job in &jobs {
        let outcome = match args.now {
            true => site.cancel(job),
            false if job.is_live() => site.drain(job),
            false => Ok(()),
        };
        all_stopped &= outcome.is_ok();
        match (outcome, args.job_id) {
            (Ok(()), Some(id)) => say!("  Cancelled job {id}"),
            (Ok(()), None) => say!("  Cancelled job {} ({})", job.id, job.name),
            (Err(error), _) => say!("  Job {}: FAILED - {error}", job.id),
        }
    }
    conclude(all_stopped)
}
