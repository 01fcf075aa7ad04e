//! `otela bench mesh`: how fast a mesh of real nodes follows changes, and what it costs at rest.
//!
//! Heads and the workers that come and go are `otela start` processes. The other workers share a
//! few processes, the crowds.

mod client;
mod crowd;
mod engine;
mod network;
mod report;
mod rig;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::error::{Context, Error, Result};
use crate::net::{Distance, Shape};
use crate::output::Output;
use crate::system;
use crowd::CROWD_SIZE;
pub(crate) use crowd::{CrowdArgs, serve_crowd};
use network::Network;
use report::{Figure, Results};
use rig::Rig;

const FEW_WORKERS: usize = 50;
/// A worker in a crowd has about ten, and a few more while a fresh head joins.
const FILES_A_WORKER: usize = 14;
/// A head has two for each connection, and may have two of those with a worker for a moment.
const HEADS_FILES_A_WORKER: usize = 4;
const OTHER_FILES: usize = 256;

#[derive(Debug, clap::Args)]
pub(crate) struct MeshArgs {
    /// Workers in the mesh; idle traffic is also measured with 50
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    workers: u16,
    /// Measurements of each delay; the worst is judged
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=50))]
    rounds: u8,
    /// How long the idle mesh is watched at each size; records are renewed every 20 s
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = system::duration)]
    idle: Duration,
    #[command(flatten)]
    distance: Distance,
    /// Write every round's figures here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// Fails if a node or a request did. A missed target is a result, not a failure.
pub(crate) fn mesh(args: &MeshArgs) -> Result<ExitCode> {
    let [json] = Output::prepare([args.json.as_deref()], &[])?;
    let allowed = system::allow_many_files();
    let workers = usize::from(args.workers);
    let crowds_files = FILES_A_WORKER * workers.min(CROWD_SIZE);
    let needed = crowds_files.max(HEADS_FILES_A_WORKER * workers) + OTHER_FILES;
    if allowed < needed as u64 {
        return Err(Error::new(format!(
            "{workers} workers need {needed} open files, and the limit is {allowed}; \
             raise it with ulimit -n, or lower --workers"
        )));
    }
    let mut results = Results::new(workers);
    let shape = args.distance.shape();
    let describe = |shape: &Shape| format!("the idle workers are at a distance ({shape})");
    results.notes.extend(shape.as_ref().map(describe));
    // Before any thread starts: those that exist would stay in the old namespace.
    let network = Network::enter(shape.as_ref())?;
    if let Network::Shared(cause) = &network {
        results.notes.push(format!(
            "idle traffic and silent loss need iproute2 and a network namespace ({cause})"
        ));
    }
    let measured = system::unless_interrupted(measure(args, network, &mut results));
    let outcome = system::block_on_every_core(measured).and_then(|it| it.context("interrupted"));
    results.failure = outcome.err().map(|error| error.to_string());

    system::print(&results.text());
    json.write_json(&results.json(), !results.is_failure())?;
    Ok(u8::from(results.is_failure()).into())
}

async fn measure(args: &MeshArgs, network: Network, results: &mut Results) -> Result<()> {
    let (mut rig, workers) = (Rig::start(network).await?, args.workers.into());
    if workers > FEW_WORKERS {
        eprintln!("Idling with {FEW_WORKERS} workers");
        rig.grow_to(FEW_WORKERS).await?;
        let few = trials::idle(&mut rig, args.idle).await?;
        results.add(Figure::FewWorkersTraffic, few.bytes_a_worker);
    }
    eprintln!("Idling with {workers} workers");
    rig.grow_to(workers).await?;
    let many = trials::idle(&mut rig, args.idle).await?;
    results.add(Figure::Traffic, many.bytes_a_worker);
    results.add(Figure::HeadMemory, many.head_mib);
    results.add(Figure::HeadCpu, many.head_cpu_percent);

    rig.add_standby().await?;
    for round in 0..args.rounds {
        eprintln!("Round {} of {}", round + 1, args.rounds);
        let seconds = |time: Duration| time.as_secs_f64();
        let (mut worker, start) = trials::start(&rig).await?;
        results.add(Figure::Start, seconds(start));
        let leave = trials::leave(&rig, &mut worker).await?;
        results.add(Figure::Leave, seconds(leave.time));
        results.add(Figure::LeaveFailures, leave.failed as f64);
        results.add(Figure::Healthy, seconds(trials::turn_healthy(&rig).await?));
        if let Some(loss) = trials::silent_loss(&rig, round).await? {
            results.add(Figure::Loss, seconds(loss.time));
            results.add(Figure::LossFailures, loss.failed as f64);
        }
        results.add(Figure::FreshHead, seconds(trials::fresh_head(&rig).await?));
        rig.check_alive()?;
    }
    Ok(())
}
