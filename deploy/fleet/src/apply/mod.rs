//! `apply`: makes the clusters run what a fleet file lists, once or for good.

mod claim;
mod footprint;
mod keeper;
mod once;
mod target;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use crate::config::Directory;
use crate::error::Result;
use crate::fleet::Fleet;
use crate::head::{HEAD_URL, HeadUrl};
use crate::output::warn;
use crate::yaml::kinds::DURATION;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The fleet file
    file: PathBuf,
    /// Print the plan and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,
    /// Also look for this fleet's jobs on the clusters that it never used from this machine
    #[arg(long)]
    all_clusters: bool,
    /// Keep reconciling: replace failed jobs, renew jobs before their time limit, follow edits
    /// and demand
    #[arg(long)]
    watch: bool,
    /// How often --watch looks at each cluster
    #[arg(long, default_value = "15s", requires = "watch")]
    #[arg(value_name = "TIME", value_parser = |text: &str| DURATION.argument(text))]
    interval: Duration,
    /// A head that --watch asks about jobs and demand (repeatable) [default: the file's `head`]
    #[arg(long, requires = "watch")]
    #[arg(value_name = "URL", value_parser = |text: &str| HEAD_URL.argument(text))]
    head: Vec<HeadUrl>,
    /// The heads' admin token [default: the file's `admin_token_file`, else your own admin-token]
    #[arg(long, requires = "watch", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let fleet = Fleet::open(&args.file, directory)?;
    fleet.warnings.iter().for_each(warn);
    match args.watch {
        true => watch::run(directory, args, fleet),
        false => once::run(directory, args, &fleet),
    }
}
