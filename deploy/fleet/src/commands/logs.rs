//! `logs`: a job's standard output and standard error.

use std::time::{Duration, Instant};

use crate::config::Directory;
use crate::error::{Error, Result};
use crate::output::{self, say};
use crate::site::{Effort, Site};

const LOG_PAUSE: Duration = Duration::from_secs(1);
/// Asking the controller costs the cluster more than reading a file.
const QUEUE_PAUSE: Duration = Duration::from_secs(5);
const LOGS: [(&str, &str); 2] = [("out", "STDOUT"), ("err", "STDERR")];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster file's name, without .yaml
    cluster: String,
    /// SLURM's number for the job, as `status` shows it
    job_id: u64,
    /// Keep printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

#[derive(Default)]
struct Printer {
    offsets: [usize; 2],
    /// The section that was printed last.
    section: Option<&'static str>,
    is_mid_line: bool,
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let cluster = directory.load(&args.cluster)?;
    let mut site = Site::connect_anywhere(&cluster)?;
    // A job's own logs show nothing wrong when it is the relay that cannot join.
    let trouble = match cluster.relay.is_none() || site.is_open_to(&cluster) {
        true => site.relay_trouble(&cluster),
        false => Site::connect(&cluster, Effort::Unattended)
            .and_then(|mut site| site.relay_trouble(&cluster)),
    };
    if let Ok(Some(trouble)) = trouble {
        output::warn(format!("the relay: {trouble}"));
    }
    let (mut printer, mut next_look) = (Printer::default(), Instant::now());
    let mut goes_on = args.follow;
    loop {
        // The queue comes first, so that the last lines are read after the job has written them.
        if goes_on && Instant::now() >= next_look {
            next_look = Instant::now() + QUEUE_PAUSE;
            goes_on = match site.queue() {
                Err(Error::Failed(_)) => true,
                jobs => jobs?.iter().any(|job| job.id == args.job_id),
            };
        }
        if !printer.catch_up(&mut site, args.job_id)? || !goes_on {
            break;
        }
        std::thread::sleep(LOG_PAUSE);
    }
    if printer.section.is_none() {
        say!("No logs found.");
    }
    Ok(())
}

impl Printer {
    /// Returns whether anyone is still reading.
    fn catch_up(&mut self, site: &mut Site, id: u64) -> Result<bool> {
        for ((extension, section), offset) in LOGS.into_iter().zip(&mut self.offsets) {
            let mut has_more = true;
            while has_more {
                let bytes = site.read_log(id, extension, *offset)?;
                let Some(&last) = bytes.last() else { break };
                if self.section.replace(section) != Some(section) {
                    say!(
                        "{}=== {section} ===",
                        if self.is_mid_line { "\n" } else { "" }
                    );
                }
                if !output::write(&bytes) {
                    return Ok(false);
                }
                *offset += bytes.len();
                self.is_mid_line = last != b'\n';
                has_more = bytes.len() == Site::LOG_CHUNK_BYTES;
            }
        }
        Ok(true)
    }
}
