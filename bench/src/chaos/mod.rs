//! `otela bench chaos`: a mesh of real processes under load, while faults strike it.
//!
//! `schedule` decides the faults and `stage` carries them out. `load` sends requests whose replies
//! `content` can check, `judge` says which endings the faults excuse, and `rest` looks for leaks.
//! With a store, `tenants` makes keys, and holds their usage against the clients' `books`.

mod books;
mod cast;
mod chat;
mod connection;
mod content;
mod engine;
mod hosts;
mod judge;
mod ledger;
mod load;
mod rest;
mod schedule;
mod stage;
mod tenants;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::error::{Context, Error, Result};
use crate::net::{Distance, Packets};
use crate::system;
use cast::{HEADS, Model, Part};
use connection::{Connection, Shared};
pub(crate) use engine::{ChaosEngineArgs, chaos_engine};
use hosts::Hosts;
use judge::Offence;
use ledger::Ledger;
use load::Caller;
use schedule::{LANES, lane, schedule};
use stage::Stage;
use tenants::Tenants;

const LONGEST: Duration = Duration::from_secs(24 * 3600);
const START_TIME: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// Of so many clients, those that speak HTTP/2 share one connection to each head.
const NEIGHBOURS: usize = 24;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(crate) struct ChaosArgs {
    /// Decides the faults and the requests
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How long load and faults go on, up to 24h
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = system::duration)]
    duration: Duration,
    /// The I/O driver of every node
    #[arg(long, default_value = "auto", value_parser = ["auto", "io_uring", "epoll"])]
    driver: String,
    /// Requests a second, at most
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rate: u16,
    /// The longest that a request may be silent, a node drain, or the mesh take to come to rest
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = system::duration)]
    patience: Duration,
    #[command(flatten)]
    distance: Distance,
    /// Turn routing.resume on, and allow no cut stream that a healthy worker could continue
    #[arg(long)]
    resume: bool,
    /// A PostgreSQL database for the heads that nothing else uses; clients then have keys, whose usage is checked
    #[arg(long, value_name = "URL", conflicts_with = "plant")]
    store: Option<String>,
    /// Half of the clients speak HTTP/2, several on a connection
    #[arg(long)]
    http2: bool,
    /// A setting for every node; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Plant a defect, to see the run fail; repeatable
    #[arg(long, value_name = "DEFECT")]
    plant: Vec<Plant>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Plant {
    /// Engines swap, repeat, shorten, fail and withhold replies
    Replies,
    /// A stray client leaves a request, connections and an upload open on a head
    Leaks,
}

pub(crate) fn chaos(args: &ChaosArgs) -> Result<ExitCode> {
    if args.duration > LONGEST {
        return Err(Error::new("--duration may be 24h at most"));
    }
    let shape = args.distance.shape();
    let hosts = shape.as_ref().map(Hosts::enter).transpose()?;
    let dir = TempDir::with_prefix("otela-chaos-").context("cannot make a temporary folder")?;
    let (mut ledger, mut at_rest) = (None, String::new());
    let running = run(args, hosts.as_ref(), dir.path(), &mut ledger, &mut at_rest);
    let outcome = system::block_on(system::unless_interrupted(running))
        .and_then(|it| it.context("interrupted"));

    let length = humantime::format_duration(args.duration);
    let mut report = format!("Seed {}, {length}, driver {}\n", args.seed, args.driver);
    if let Some((shape, hosts)) = shape.zip(hosts) {
        let Packets {
            delivered,
            lost,
            late,
        } = hosts.path.take_packets();
        report += &format!(
            "{shape}: {delivered} packets delivered, {late} of them late, and {lost} lost\n"
        );
    }
    report.push('\n');
    if let Some(ledger) = &ledger {
        report += &ledger.summary();
        if args.resume {
            report += &resumed(dir.path());
        }
        report += &(at_rest + &ledger.findings());
    }
    let failure = match (outcome, ledger) {
        (Err(error), _) => error.to_string(),
        (_, Some(ledger)) if ledger.offences() > 0 => format!("{} findings", ledger.offences()),
        (_, Some(ledger)) if ledger.answered() > 0 => {
            system::print(&(report + "\nPassed.\n"));
            return Ok(ExitCode::SUCCESS);
        }
        _ => "no request was answered".to_owned(),
    };
    let logs = dir.keep();
    system::print(&format!(
        "{report}\nFailed: {failure}\nThe logs are in {}\n",
        logs.display()
    ));
    Ok(ExitCode::FAILURE)
}

/// No client can see a seam, so only the heads' logs tell how many there were.
fn resumed(dir: &Path) -> String {
    let log = |n| std::fs::read_to_string(stage::access_log(dir, Part::Head(n)));
    let logs = String::from_iter((0..HEADS).flat_map(log));
    let count = logs.matches(r#""resumed":"#).count();
    format!("The heads logged {count} resumed streams.\n")
}

async fn run(
    args: &ChaosArgs,
    hosts: Option<&Hosts>,
    dir: &Path,
    ledger: &mut Option<Ledger>,
    at_rest: &mut String,
) -> Result<()> {
    eprintln!("Starting the mesh, with its logs in {}", dir.display());
    let stage = Stage::start(args, hosts, dir).await?;
    let tenants = match args.store {
        Some(_) => Some(Tenants::create(&stage).await?),
        None => None,
    };
    rest::until_serving(&stage, START_TIME).await?;
    let before = rest::baseline(&stage).await?;
    eprintln!("Load and faults begin");
    if let Some(hosts) = hosts {
        hosts.path.begin_loss();
    }
    let ledger = &*ledger.insert(Ledger::new());

    let trial = async {
        let load = load(args, &stage, tenants.as_ref(), ledger);
        tokio::try_join!(strike_all(args, &stage, ledger), load)?;
        eprintln!("Waiting for the mesh to come to rest");
        let since = ledger.now();
        if let Err(error) = rest::until_serving(&stage, args.patience).await {
            ledger.accuse(Offence::NotAtRest, since, &error.to_string());
        }
        let _strays = match args.plant.contains(&Plant::Leaks) {
            true => leak(&stage).await.context("cannot plant the leaks")?,
            false => Vec::new(),
        };
        let after = rest::until_at_rest(&stage, &before, args.patience).await?;
        *at_rest = rest::summary(&before, &after);
        for excess in rest::excess(&before, &after) {
            ledger.accuse(Offence::NotAtRest, since, &excess);
        }
        if let Some(tenants) = &tenants {
            *at_rest += &tenants.audit(&stage, ledger, args.patience).await?;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = trial => outcome,
        outcome = watch(&stage, ledger) => outcome,
    };
    // A task can panic without ending its process.
    for part in Part::all() {
        if let Some(line) = stage
            .logged(part)
            .lines()
            .find(|it| it.contains("panicked at"))
        {
            ledger.accuse(Offence::Crash, ledger.now(), &format!("{part}: {line}"));
        }
    }
    outcome
}

async fn strike_all(args: &ChaosArgs, stage: &Stage<'_>, ledger: &Ledger) -> Result<()> {
    let faults = schedule(args.seed, args.duration);
    let lanes = (0..LANES).map(async |number| {
        for fault in faults.iter().filter(|fault| lane(fault.part) == number) {
            sleep(fault.at.saturating_sub(ledger.now())).await;
            stage.strike(*fault, ledger).await?;
        }
        Ok(())
    });
    try_join_all(lanes).await.map(drop)
}

async fn load(
    args: &ChaosArgs,
    stage: &Stage<'_>,
    tenants: Option<&Tenants>,
    ledger: &Ledger,
) -> Result<()> {
    let (mut random, clients) = (fastrand::Rng::with_seed(args.seed), stage.size().clients);
    let shared = vec![<[Shared; HEADS]>::default(); clients.div_ceil(NEIGHBOURS)];
    let callers = (0..clients).map(|number| {
        let connection = |head: usize| match args.http2 && (number / HEADS).is_multiple_of(2) {
            true => Connection::Http2(&shared[number / NEIGHBOURS][head]),
            false => Connection::Http1(None),
        };
        let caller = Caller {
            number,
            heads: std::array::from_fn(|n| (stage.addr(Part::Head(n)), connection(n))),
            args,
            tenants,
            ledger,
        };
        caller.run(random.fork())
    });
    join_all(callers).await;
    Ok(())
}

/// Returns only if a process ends by itself.
async fn watch(stage: &Stage<'_>, ledger: &Ledger) -> Result<()> {
    let mut next_progress = PROGRESS_INTERVAL;
    loop {
        let due = ledger.now() + WATCH_INTERVAL;
        sleep(WATCH_INTERVAL).await;
        ledger.note_stall(ledger.now().saturating_sub(due));
        if let Err(error) = stage.check_alive() {
            ledger.accuse(Offence::Crash, due, &error.to_string());
            return Ok(());
        }
        if due >= next_progress {
            next_progress += PROGRESS_INTERVAL;
            eprintln!("{}", ledger.progress());
        }
    }
}

/// Makes the first head hold a request, descriptors and memory for as long as the result lives.
async fn leak(stage: &Stage<'_>) -> std::io::Result<Vec<TcpStream>> {
    const UPLOAD_BYTES: usize = 64 << 20;
    let post = |length: usize, body: &str| {
        let path = engine::HOLD_PATH;
        format!("POST {path} HTTP/1.1\r\nHost: head\r\nContent-Length: {length}\r\n\r\n{body}")
    };
    let body = format!(r#"{{"model":"{}"}}"#, Model::Own(1));
    let mut strays = Vec::new();
    let busy = [
        post(body.len(), &body),
        post(UPLOAD_BYTES + 1, &" ".repeat(UPLOAD_BYTES)),
    ];
    for text in busy.into_iter().chain(vec![post(1, ""); 20]) {
        let mut stray = TcpStream::connect(stage.addr(Part::Head(0))).await?;
        stray.write_all(text.as_bytes()).await?;
        strays.push(stray);
    }
    Ok(strays)
}
