//! `start`: adds jobs that belong to no fleet file.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{HeadArgs, JobArgs};
use crate::config::Directory;
use crate::error::{Error, Result};
use crate::head::HeadList;
use crate::output::{Trouble, progress, say, warn};
use crate::site::{Binary, Effort, Site};
use crate::slurm::{Job, Phase};
use crate::yaml::kinds::DURATION;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// How many jobs to add
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    replicas: u16,
    /// Return when every job serves, or as soon as one fails
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the jobs stay
    #[arg(long, default_value = "24h", requires = "wait")]
    #[arg(value_name = "TIME", value_parser = |text: &str| DURATION.argument(text))]
    timeout: Duration,
    #[command(flatten)]
    head: HeadArgs,
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let (cluster, deployment) = args.job.load(directory)?;
    let head = if args.wait { args.head.list()? } else { None };
    let binary = Binary::open(&cluster, None)?;
    cluster.check_mesh_secret()?;
    let mut site = Site::connect(&cluster, Effort::Full)?;
    let ids = site.exclusively(|site, mut jobs| {
        let launcher = site.prepare(&cluster, &binary)?;
        site.mark_stranded(&cluster, &mut jobs)?;
        for job in jobs.iter().filter(|job| job.is_stranded) {
            warn(job.stranded_notice());
        }
        let submit = |_| {
            let id = launcher.submit(site, &deployment, None)?;
            say!(
                "  Submitted job {id} on {} ({})",
                cluster.name,
                deployment.job_name()
            );
            Ok(id)
        };
        (0..args.replicas).map(submit).collect::<Result<Vec<_>>>()
    })?;
    let list: Vec<_> = ids.iter().map(u64::to_string).collect();
    say!(
        "  Done! {} job(s) submitted: {}",
        ids.len(),
        list.join(", ")
    );
    if args.wait {
        wait(&mut site, &cluster.name, &ids, head.as_ref(), args.timeout)?;
        say!("  Serving: {}", list.join(", "));
    }
    Ok(())
}

fn wait(
    site: &mut Site,
    cluster: &str,
    ids: &[u64],
    head: Option<&HeadList>,
    timeout: Duration,
) -> Result<()> {
    let began = Instant::now();
    let (mut shown, mut trouble) = (BTreeMap::new(), Trouble::default());
    while began.elapsed() < timeout {
        let jobs = match look(site, head) {
            Err(error @ Error::Disconnected { .. }) => return Err(error),
            Err(Error::Usage(cause)) => {
                let cause = format!("the jobs stay, but the head cannot be asked: {cause}");
                return Err(Error::Failed(cause));
            }
            jobs => jobs,
        };
        if let Some(error) = trouble.news(jobs.as_ref().err().map(ToString::to_string)) {
            progress(cluster, format!("{error}; trying again"));
        }
        if let Ok(jobs) = jobs {
            let mut all_serve = true;
            for &id in ids {
                let Some(job) = jobs.iter().find(|job| job.id == id && job.is_live()) else {
                    let tail = site.log_tail(id);
                    return Err(Error::Failed(format!(
                        "job {id} ended before it served{tail}"
                    )));
                };
                if job.is_stuck() {
                    let reason = job.place();
                    return Err(Error::Failed(format!(
                        "SLURM holds job {id} after a failure {reason}; stop it, or release it"
                    )));
                }
                let line = format!("job {id} is {}: {}", job.phase(), job.place());
                if shown.insert(id, line.clone()).as_ref() != Some(&line) {
                    progress(cluster, line);
                }
                all_serve &= job.phase() == Phase::Serving;
            }
            if all_serve {
                return Ok(());
            }
        }
        // Quick for a small model, and easy on the controller during a long queue.
        let pause = (began.elapsed() / 20).clamp(Duration::from_secs(1), Duration::from_secs(15));
        std::thread::sleep(pause);
    }
    let timeout = humantime::format_duration(timeout);
    Err(Error::Failed(format!(
        "not serving after {timeout}; the jobs stay in the queue"
    )))
}

fn look(site: &mut Site, head: Option<&HeadList>) -> Result<Vec<Job>> {
    let mut jobs = site.queue()?;
    // Until a job says that it serves, the head has nothing to add and must not hide a failure.
    if let Some(head) = head.filter(|_| jobs.iter().any(|job| job.phase() == Phase::Serving)) {
        head.table()?.correct(&mut jobs);
    }
    Ok(jobs)
}
