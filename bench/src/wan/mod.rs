//! `otela bench wan`: each of our paths to a distant worker, beside nginx over the same distance.

mod measure;
mod plan;
mod report;
mod rig;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use tempfile::TempDir;

use crate::error::{Context, Result};
use crate::local::version;
use crate::net::{self, Namespace, Shape};
use crate::output::Output;
use crate::peers::{Peer, Product};
use crate::system;
use crate::table::{figure, name};
use measure::{Sample, measure};
use plan::{Trial, Way};
use report::{Conditions, Row};
use rig::Rig;

const BACKLOG_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(crate) struct WanArgs {
    /// The time that a packet takes to the worker and back
    #[arg(long, value_name = "TIME", default_value = "80ms", value_parser = net::round_trip)]
    rtt: Duration,
    /// The packets that are lost in each direction, in the work events-loss
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = net::share)]
    loss: f64,
    /// Lose them in every work
    #[arg(long)]
    loss_everywhere: bool,
    /// The rate in each direction
    #[arg(long, value_name = "RATE", default_value = "1Gbit", value_parser = net::bandwidth)]
    bandwidth: f64,
    /// TCP's congestion control at both ends, such as cubic or bbr
    #[arg(long, value_name = "NAME", default_value = "cubic")]
    congestion: String,
    /// Paths to measure, separated by commas; ratios need nginx [default: all]
    #[arg(long = "path", value_name = "NAME", value_delimiter = ',')]
    ways: Vec<Way>,
    /// Works to measure, separated by commas [default: all]
    #[arg(long = "work", value_name = "NAME", value_delimiter = ',')]
    trials: Vec<Trial>,
    /// Measurements of each work over each path, interleaved
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long events are watched, and the most that a request is repeated for
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = system::duration)]
    duration: Duration,
    /// How long a worker has been in the mesh before its first request
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = system::duration)]
    idle: Duration,
    /// The otela binary to measure [default: this one]
    #[arg(long, value_name = "FILE")]
    otela: Option<PathBuf>,
    /// A setting for every node (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Where install-peers.sh put nginx [default: ~/.cache/otela/peers]
    #[arg(long, value_name = "DIR", env = "OTELA_BENCH_PEERS")]
    peers: Option<PathBuf>,
    /// Keep each measurement's logs, in a new folder inside this one
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Write every round's figures here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// Those that were named, in their usual order, or all.
fn chosen<T: ValueEnum + Copy + PartialEq>(named: &[T]) -> impl Iterator<Item = T> {
    let all = T::value_variants().iter().copied();
    all.filter(|it| named.is_empty() || named.contains(it))
}

impl WanArgs {
    fn rig(&self) -> Result<Rig> {
        let mut nginx = None;
        if chosen(&self.ways).any(|way| matches!(way, Way::Nginx | Way::MeshWss)) {
            let missing =
                "the paths nginx and mesh-wss need nginx; bench/install-peers.sh installs it";
            let found = Peer::find(Product::Nginx, self.peers.as_deref());
            nginx = Some(found.context(missing)?);
        }
        Ok(Rig {
            shape: Shape {
                round_trip: self.rtt,
                loss: self.loss,
                bits_a_second: self.bandwidth,
                congestion: self.congestion.clone(),
            },
            otela: self.otela.clone().map_or_else(system::this_program, Ok)?,
            settings: self.settings.clone(),
            nginx,
        })
    }

    fn conditions(&self, rig: &Rig) -> Result<Conditions> {
        let is_brief =
            self.duration < BACKLOG_TIME && chosen(&self.trials).any(|it| it == Trial::EventsLoss);
        let notes = [
            (
                cfg!(debug_assertions),
                "this is a debug build, whose own delays count in every figure; build with --release",
            ),
            (
                is_brief,
                "a link that cannot keep up needs time to fall behind, so under 10s events-loss can look too good",
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies);
        Ok(Conditions {
            machine: system::machine(),
            otela: version(&rig.otela)?,
            nginx: rig.nginx.as_ref().map(|nginx| nginx.version.clone()),
            rtt_ms: self.rtt.as_micros() as f64 / 1e3,
            loss_percent: (1e8 * self.loss).round() / 1e6,
            loss_everywhere: self.loss_everywhere,
            mbit_a_second: self.bandwidth / 1e6,
            congestion: self.congestion.clone(),
            duration_s: self.duration.as_secs_f64(),
            idle_s: self.idle.as_secs_f64(),
            settings: self.settings.clone(),
            notes: notes.map(|(_, note)| note.to_owned()).collect(),
        })
    }

    /// A folder for one measurement.
    fn folder(&self, row: &Row) -> Result<TempDir> {
        let prefix = format!("otela-{}-{}-", name(row.trial), name(row.way));
        let parent = self.logs.clone().unwrap_or_else(std::env::temp_dir);
        let mut dir = TempDir::with_prefix_in(prefix, parent).context("cannot make a folder")?;
        dir.disable_cleanup(self.logs.is_some());
        Ok(dir)
    }
}

/// Fails if a process crashed or a reply was wrong. A missed target is a result, not a failure.
pub(crate) fn wan(args: &WanArgs) -> Result<ExitCode> {
    let [json] = Output::prepare([args.json.as_deref()], &[args.otela.as_deref()])?;
    let rig = args.rig()?;
    let mut conditions = args.conditions(&rig)?;
    Namespace::isolate()?;
    // What the machine lacks is said once, and not for every row.
    drop(net::Path::new(&rig.shape, None)?);

    let row = |trial, way| Row {
        trial,
        way,
        rounds: Vec::new(),
        failure: None,
    };
    let rows =
        chosen(&args.trials).flat_map(|trial| chosen(&args.ways).map(move |way| row(trial, way)));
    let mut rows = Vec::from_iter(rows);
    // On this thread alone, since it moves from one namespace to the next.
    if system::block_on(system::unless_interrupted(run(args, &rig, &mut rows)))?.is_none() {
        conditions
            .notes
            .push("interrupted: some rounds are missing".to_owned());
    }

    rows.retain(|row| !row.rounds.is_empty() || row.failure.is_some());
    system::print(&report::text(&conditions, &rows));
    let is_good = !rows.is_empty() && rows.iter().all(|row| row.failure.is_none());
    json.write_json(&report::json(&conditions, &rows), is_good)?;
    Ok(u8::from(!is_good).into())
}

async fn run(args: &WanArgs, rig: &Rig, rows: &mut [Row]) -> Result<()> {
    for round in 1..=args.rounds {
        for row in rows.iter_mut().filter(|row| row.failure.is_none()) {
            let dir = args.folder(row)?;
            let outcome: Result<Sample> = async {
                let mut running = rig.deploy(row.way, dir.path()).await?;
                let sample = measure(&mut running, row.trial, args).await;
                running.check_alive().and(sample)
            }
            .await;
            let summary = match &outcome {
                Ok(sample) => format!("{} ms", figure(sample.ms)),
                Err(failure) => format!("FAILED: {failure}"),
            };
            let (trial, way) = (name(row.trial), name(row.way));
            eprintln!(
                "round {round}/{}  {trial:<14} {way:<13} {summary}",
                args.rounds
            );
            match outcome {
                Ok(sample) => row.rounds.push(sample),
                Err(failure) => row.failure = Some(failure.to_string()),
            }
        }
    }
    Ok(())
}
