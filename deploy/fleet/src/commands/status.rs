//! `status`: each cluster's relay and jobs, and the fleet file's entries there.

use std::fmt::Display;

use serde_json::{Value, json};

use super::entries::{Row, Wanted, Watched};
use super::{HeadArgs, fleet_file};
use crate::config::Directory;
use crate::error::{Result, conclude};
use crate::fleet::Fleet;
use crate::head::Table;
use crate::output::{complain, say, warn};
use crate::parallel;
use crate::site::{Effort, RelayState, Site};
use crate::slurm::Job;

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

struct Status {
    title: String,
    relay: RelayState,
    relay_trouble: Option<String>,
    second_relay: Option<RelayState>,
    jobs: Vec<Job>,
    entries: Vec<Row>,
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
    let statuses = parallel::map(&names, |name| {
        read(directory, name, known, watched.as_ref())
    });
    let clusters = names.iter().zip(&statuses);
    let unread = |name: &str| (watched.as_ref()).map_or(Vec::new(), |it| it.unread_rows(name));
    if args.json {
        let clusters: Value = clusters
            .map(|(name, status)| to_json(name, status, &unread(name)))
            .collect();
        let head_asked = known.is_some();
        say!(
            "{:#}",
            json!({"version": JSON_VERSION, "head_asked": head_asked, "clusters": clusters})
        );
    } else {
        clusters.for_each(|(name, status)| show(name, status, &unread(name), known.is_some()));
    }
    conclude(table.is_ok() && statuses.iter().all(Result::is_ok))
}

fn read(
    directory: &Directory,
    name: &str,
    table: Option<&Table>,
    watched: Option<&Watched>,
) -> Result<Status> {
    let (cluster, _) = directory.read(name)?;
    let mut site = match cluster.relay {
        Some(_) => Site::connect(&cluster, Effort::Full)?,
        None => Site::connect_anywhere(&cluster)?,
    };
    let mut jobs = site.queue()?;
    if let Some(table) = table {
        table.correct(&mut jobs);
    }
    let second = cluster.second_relay();
    Ok(Status {
        second_relay: second.map(|it| site.second_relay_state(&it)).transpose()?,
        relay: site.relay_state(&cluster)?,
        relay_trouble: site.relay_trouble(&cluster)?,
        entries: watched.map_or(Ok(Vec::new()), |it| it.rows(&mut site, &cluster, &jobs))?,
        title: cluster.title,
        jobs,
    })
}

fn show(name: &str, status: &Result<Status>, unread: &[Wanted], with_phase: bool) {
    say!("=== {name} ===");
    let Status {
        relay,
        relay_trouble,
        second_relay,
        jobs,
        entries,
        ..
    } = match status {
        Ok(status) => status,
        Err(error) => {
            say!("  ERROR: {error}");
            let rows = unread
                .iter()
                .map(|it| format!("{it}; its cluster cannot be read"));
            return show_entries(&Vec::from_iter(rows));
        }
    };
    match relay_trouble {
        Some(trouble) => say!("  Relay: {relay}, but {trouble}"),
        None => say!("  Relay: {relay}"),
    }
    if let Some(state) = second_relay {
        say!("  Second relay: {state}");
    }
    match jobs.len() {
        0 => say!("  Jobs: none"),
        count => say!("  Jobs ({count}):"),
    }
    for job in jobs {
        let Job {
            id,
            name,
            state,
            elapsed,
            limit,
            ..
        } = job;
        let row = format!(
            "    {id}  {name}  {state}  {elapsed}/{limit}  {}",
            job.place()
        );
        match with_phase {
            true => say!("{row}  {}", job.phase()),
            false => say!("{row}"),
        }
    }
    show_entries(entries);
}

fn show_entries(entries: &[impl Display]) {
    if !entries.is_empty() {
        say!("  Entries ({}):", entries.len());
        entries.iter().for_each(|row| say!("{row}"));
    }
}

fn to_json(name: &str, status: &Result<Status>, unread: &[Wanted]) -> Value {
    let job = |job: &Job| {
        json!({
            "id": job.id,
            "name": job.name,
            "state": job.state,
            "phase": job.phase(),
            "elapsed": job.elapsed,
            "limit": job.limit,
            "remaining_seconds": job.remaining.map(|time| time.as_secs()),
            "nodes": job.nodes,
            "reason": job.reason,
            "fleet": job.tag().and_then(|tag| tag.fleet.as_ref()),
        })
    };
    match status {
        Ok(status) => json!({
            "cluster": name,
            "name": status.title,
            "relay": status.relay.to_string(),
            "relay_trouble": status.relay_trouble,
            "entries": status.entries,
            "second_relay": status.second_relay.as_ref().map(ToString::to_string),
            "jobs": status.jobs.iter().map(job).collect::<Value>(),
        }),
        Err(error) => json!({"cluster": name, "error": error.to_string(), "entries": unread}),
    }
}
