//! `status`: each cluster's relay and jobs, and the fleet file's entries there.

use std::fmt::Display;

use serde::Serialize;

use super::entries::{Row, Wanted, Watched};
use super::{HeadArgs, fleet_file};
use crate::config::Directory;
use crate::error::{Result, conclude};
use crate::fleet::Fleet;
use crate::head::Table;
use crate::output::{complain, say, warn};
use crate::parallel;
use crate::site::{Effort, Site};
use crate::slurm::{Job, Phase};

const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster file's name, without .yaml [default: every cluster]
    cluster: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    head: HeadArgs,
}

/// What `--json` prints. The text shows the same.
#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    head_asked: bool,
    clusters: Vec<ClusterRow<'a>>,
}

#[derive(Serialize)]
struct ClusterRow<'a> {
    cluster: &'a str,
    #[serde(flatten)]
    status: Status,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Status {
    Read(Seen),
    Unread { error: String, entries: Vec<Wanted> },
}

#[derive(Serialize)]
struct Seen {
    name: String,
    relay: String,
    relay_trouble: Option<String>,
    entries: Vec<Row>,
    second_relay: Option<String>,
    jobs: Vec<JobRow>,
}

#[derive(Serialize)]
struct JobRow {
    id: u64,
    name: String,
    state: String,
    phase: Phase,
    elapsed: String,
    limit: String,
    remaining_seconds: Option<u64>,
    nodes: String,
    reason: String,
    fleet: Option<String>,
    #[serde(skip)]
    place: String,
}

impl JobRow {
    fn new(job: Job) -> Self {
        Self {
            phase: job.phase(),
            place: job.place(),
            fleet: job.tag().and_then(|tag| tag.fleet.clone()),
            remaining_seconds: job.remaining.map(|time| time.as_secs()),
            id: job.id,
            name: job.name,
            state: job.state,
            elapsed: job.elapsed,
            limit: job.limit,
            nodes: job.nodes,
            reason: job.reason,
        }
    }
}

pub(crate) fn run(directory: &Directory, args: &Args) -> Result<()> {
    let names = match &args.cluster {
        Some(name) => vec![name.clone()],
        None => directory.some_names()?,
    };
    let table = args.head.list()?.map(|head| head.table()).transpose();
    if let Err(error) = &table {
        complain(format_args!(
            "error: cannot ask the head which jobs serve: {error}"
        ));
    }
    let known = table.as_ref().ok().and_then(Option::as_ref);
    // The jobs are worth seeing while the file is being mended.
    let watched = fleet_file(args.head.fleet.as_deref()).and_then(|file| {
        let watched = Fleet::open(file, directory).and_then(Watched::new);
        (watched.map_err(|error| warn(format!("showing no entries: {error}")))).ok()
    });
    let clusters = parallel::map(&names, |cluster| {
        let status = match read(directory, cluster, known, watched.as_ref()) {
            Ok(seen) => Status::Read(seen),
            Err(error) => Status::Unread {
                error: error.to_string(),
                entries: (watched.as_ref()).map_or(Vec::new(), |it| it.unread_rows(cluster)),
            },
        };
        ClusterRow { cluster, status }
    });
    let report = Report {
        version: JSON_VERSION,
        head_asked: known.is_some(),
        clusters,
    };
    match args.json {
        true => say!("{:#}", serde_json::json!(report)),
        false => (report.clusters.iter()).for_each(|it| show(it, report.head_asked)),
    }
    let is_read = |it: &ClusterRow| matches!(it.status, Status::Read(_));
    conclude(table.is_ok() && report.clusters.iter().all(is_read))
}

fn read(
    directory: &Directory,
    name: &str,
    table: Option<&Table>,
    watched: Option<&Watched>,
) -> Result<Seen> {
    let (cluster, _) = directory.read(name)?;
    let mut site = match cluster.relay {
        Some(_) => Site::connect(&cluster, Effort::Full)?,
        None => Site::connect_anywhere(&cluster)?,
    };
    let mut jobs = site.queue()?;
    if let Some(table) = table {
        table.correct(&mut jobs);
    }
    let second = (cluster.second_relay()).map(|it| site.second_relay_state(&it));
    Ok(Seen {
        second_relay: second.transpose()?.map(|it| it.to_string()),
        relay: site.relay_state(&cluster)?.to_string(),
        relay_trouble: site.relay_trouble(&cluster)?,
        entries: watched.map_or(Ok(Vec::new()), |it| it.rows(&mut site, &cluster, &jobs))?,
        name: cluster.title,
        jobs: jobs.into_iter().map(JobRow::new).collect(),
    })
}

fn show(row: &ClusterRow, with_phase: bool) {
    say!("=== {} ===", row.cluster);
    let seen = match &row.status {
        Status::Read(seen) => seen,
        Status::Unread { error, entries } => {
            say!("  ERROR: {error}");
            let unread = |it| format!("{it}; its cluster cannot be read");
            return show_entries(&Vec::from_iter(entries.iter().map(unread)));
        }
    };
    match &seen.relay_trouble {
        Some(trouble) => say!("  Relay: {}, but {trouble}", seen.relay),
        None => say!("  Relay: {}", seen.relay),
    }
    if let Some(state) = &seen.second_relay {
        say!("  Second relay: {state}");
    }
    match seen.jobs.len() {
        0 => say!("  Jobs: none"),
        count => say!("  Jobs ({count}):"),
    }
    for job in &seen.jobs {
        let row = format!(
            "    {}  {}  {}  {}/{}  {}",
            job.id, job.name, job.state, job.elapsed, job.limit, job.place
        );
        match with_phase {
            true => say!("{row}  {}", job.phase),
            false => say!("{row}"),
        }
    }
    show_entries(&seen.entries);
}

fn show_entries(entries: &[impl Display]) {
    if !entries.is_empty() {
        say!("  Entries ({}):", entries.len());
        entries.iter().for_each(|row| say!("{row}"));
    }
}
