//! `otela bench run` and `compare`: load on any OpenAI-compatible endpoint, and what it did.

mod args;
mod body;
mod connection;
mod drive;
mod endpoint;
mod events;
mod exchange;
mod occupancy;
mod outcome;
mod reply;
mod report;
mod results;
mod sweep;
mod tally;
mod trace;
mod workload;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

pub(crate) use args::RunArgs;
pub(crate) use report::{CompareArgs, compare};
pub(crate) use trace::load as load_trace;
pub(crate) use workload::Shape;

use crate::error::Result;
use crate::output::Output;
use crate::system::{self, Interrupt};
use drive::{Bound, Generator};
use endpoint::Endpoint;
use results::{FORMAT, Run, Target, millis};
use sweep::Sweep;
use workload::{Pace, Workload};

const DEFAULT_REQUESTS: u64 = 100;
const DEFAULT_SWEEP_STEP: Duration = Duration::from_secs(20);
const MAX_OPEN: u64 = 50_000;
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Fails if no request succeeded. Some errors under load are a result, not a failure.
pub(crate) fn run(args: &RunArgs) -> Result<ExitCode> {
    let [json, html] = Output::prepare(
        [args.json.as_deref(), args.html.as_deref()],
        &[args.trace.as_deref(), args.ca_file.as_deref()],
    )?;
    let workload = Workload::new(args)?;
    let run = system::block_on_every_core(measure(args, workload))?;

    system::print(&report::text(&run));
    let any_succeeded = run.steps.iter().any(|step| step.all.succeeded > 0);
    json.write_json(&run, any_succeeded)?;
    html.write(&report::html(&run), any_succeeded)?;
    if run.interrupted {
        return Ok(INTERRUPTED.into());
    }
    Ok(u8::from(!any_succeeded).into())
}

async fn measure(args: &RunArgs, workload: Workload) -> Result<Run> {
    let spare_files = system::allow_many_files()
        .saturating_sub(32)
        .clamp(1, MAX_OPEN);
    let mut generator = Generator {
        endpoint: Endpoint::open(args).await?.into(),
        bound: bound(args, &workload),
        max_open: args.concurrency.map_or(spare_files, u64::from) as usize,
        timeout: args.timeout,
        target: Target {
            first_token_ms: args.target_first_token.map(millis),
            per_token_ms: args.target_per_token.map(millis),
            total_ms: args.target_total.map(millis),
        },
        interrupt: Interrupt::watch()?,
        workload: workload.into(),
    };
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..));
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();

    let mut steps = vec![generator.drive(first_pace(args), seed.into()).await];
    let mut sweep = Sweep::new(&steps[0], args.rate).filter(|_| args.sweep);
    while let (Some(sweep), false) = (&mut sweep, generator.interrupt.happened) {
        let Some(rate) = sweep.next_rate() else { break };
        // New text for each step, or the last one's would be cached.
        let mut step = generator
            .drive(
                Pace::Poisson(rate),
                u64::from(seed) | (steps.len() as u64) << 32,
            )
            .await;
        step.served_well = (!generator.interrupt.happened).then(|| sweep.handle_step(rate, &step));
        steps.push(step);
    }
    Ok(Run {
        format: FORMAT.to_owned(),
        started,
        url: generator.endpoint.url(),
        model: args.model.clone(),
        workload: generator.workload.description.clone(),
        seed,
        target: generator.target,
        interrupted: generator.interrupt.happened,
        steps,
        knee: sweep.as_ref().and_then(Sweep::knee),
    })
}

fn first_pace(args: &RunArgs) -> Pace {
    match (args.rate, args.concurrency) {
        // A sweep first learns what a request costs with no load.
        _ if args.sweep => Pace::Closed(1),
        (Some(rate), _) => Pace::Poisson(rate),
        (None, Some(open)) => Pace::Closed(open as usize),
        (None, None) if args.trace.is_some() => Pace::Recorded(args.speed.unwrap_or(1.0)),
        (None, None) => Pace::Closed(1),
    }
}

fn bound(args: &RunArgs, workload: &Workload) -> Bound {
    let duration = args
        .duration
        .or((args.sweep && args.requests.is_none()).then_some(DEFAULT_SWEEP_STEP));
    let requests = args.requests.into_iter().chain(workload.len()).min();
    Bound {
        requests: requests.or(duration.is_none().then_some(DEFAULT_REQUESTS)),
        duration,
    }
}
