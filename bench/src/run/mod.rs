//! `otela bench run` and `compare`: load on any endpoint with OpenAI's or Anthropic's API, and what it did.

mod address;
mod api;
mod args;
mod body;
mod connection;
mod conversation;
mod draw;
mod drive;
mod endpoint;
mod exchange;
mod heads;
mod image;
mod input;
mod mark;
mod occupancy;
mod outcome;
mod prompts;
mod records;
mod reply;
mod report;
mod results;
mod sender;
mod shape;
mod steps;
mod sweep;
mod tally;
mod threshold;
mod trace;
mod translate;
mod words;
mod work;
mod workload;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use args::RunArgs;
pub(crate) use report::{CompareArgs, compare};
pub(crate) use shape::Shape;
pub(crate) use trace::{TimeUnit, load as load_trace};

use crate::error::{Error, Result};
use crate::output::Output;
use crate::system::{self, Interrupt};
use address::Address;
use body::Template;
use drive::Generator;
use endpoint::Endpoint;
use heads::Heads;
use records::Records;
use results::{FORMAT, Run, Target, millis};
use sender::Sender;
use steps::Steps;
use workload::Workload;

const MAX_OPEN: u64 = 50_000;
const MISSED_THRESHOLD: u8 = 3;
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Fails if no request succeeded. Some errors under load are a result, not a failure.
pub(crate) fn run(args: &RunArgs) -> Result<ExitCode> {
    let [json, html, lines] = Output::prepare(
        [&args.json, &args.html, &args.records].map(Option::as_deref),
        &[&args.trace, &args.prompts, &args.ca_file].map(Option::as_deref),
    )?;
    let address = Address::new(&args.url, args.api)?;
    let workload = Workload::new(args, address.api)?;
    let (mut run, records) = system::block_on_every_core(measure(args, &address, &workload))?;
    let steps = run.results();
    let cases = steps
        .iter()
        .flat_map(|step| args.thresholds.iter().map(move |it| (it, step)));
    run.thresholds = cases.map(|(it, step)| it.judge(&run, step)).collect();

    system::print(&report::text(&run));
    let is_good = run.failure.is_none() && run.steps.iter().any(|step| step.all.succeeded > 0);
    json.write_json(&run, is_good)?;
    html.write(&report::html(&run), is_good)?;
    if let Some(records) = records {
        lines.copy(records.finish()?, is_good)?;
    }
    match run.failure {
        Some(failure) => Err(Error::new(failure)),
        None if run.interrupted => Ok(INTERRUPTED.into()),
        None if !is_good => Ok(ExitCode::FAILURE),
        None if run.thresholds.iter().any(|it| !it.held) => Ok(MISSED_THRESHOLD.into()),
        None => Ok(ExitCode::SUCCESS),
    }
}

async fn measure(
    args: &RunArgs,
    address: &Address,
    workload: &Workload,
) -> Result<(Run, Option<Records>)> {
    let endpoint = Endpoint::open(args, address).await?;
    let mut heads = Heads::open(args).await?;
    let generator = generator(args, endpoint, workload)?;
    // Also at once, so that a long comparison can be stopped.
    (heads.warning.iter()).for_each(|it| eprintln!("Warning: {it}"));
    let run = Run {
        format: FORMAT.to_owned(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        url: generator.sender.endpoint.url(),
        seed: args.seed.unwrap_or_else(|| fastrand::u32(..)),
        target: generator.target,
        warnings: [&workload.warnings[..], heads.warning.as_slice()].concat(),
        ..Run::default()
    };
    let mut steps = Steps {
        args,
        generator,
        run,
        extent: Default::default(),
        passes: 0,
    };
    heads
        .own_policies()
        .for_each(|line| system::print(&(line + "\n")));
    // Signals are only noted from here on, so nothing but SIGKILL comes between these two.
    let taken = steps.take_all(&mut heads).await;
    let restored = heads.restore().await;

    let Steps {
        generator,
        mut run,
        extent,
        ..
    } = steps;
    let failures = [taken, restored].into_iter().filter_map(Result::err);
    run.failure = failures
        .map(|it| it.to_string())
        .reduce(|one, other| format!("{one}; {other}"));
    if let Some(failure) = run.failure.take_if(|_| run.steps.is_empty()) {
        return Err(Error::new(failure));
    }
    if run.steps.iter().any(|step| !step.workers.is_empty()) {
        let names = heads.names(args).await.unwrap_or_default();
        for worker in run.steps.iter_mut().flat_map(|step| &mut step.workers) {
            worker.label = names.get(&worker.name).cloned();
        }
    }
    let models = run.steps.iter().flat_map(|step| &step.models);
    let models = BTreeSet::from_iter(models.map(|model| model.name.as_str()));
    run.model = match models.len() {
        0 => args.models.join(", "),
        1..=8 => Vec::from_iter(models).join(", "),
        count => format!("{count} models"),
    };
    run.workload = workload.describe(extent);
    run.interrupted = generator.interrupt.happened;
    Ok((run, generator.records))
}

fn generator<'a>(
    args: &RunArgs,
    endpoint: Endpoint,
    workload: &'a Workload,
) -> Result<Generator<'a>> {
    let spare_files = system::allow_many_files()
        .saturating_sub(32)
        .clamp(1, MAX_OPEN);
    let sender = Arc::new(Sender {
        template: Template::new(args)?,
        endpoint,
        timeout: args.timeout,
        begun: 0.into(),
    });
    let target = Target {
        first_token_ms: args.target_first_token.map(millis),
        per_token_ms: args.target_per_token.map(millis),
        total_ms: args.target_total.map(millis),
    };
    let records = args.records.as_ref().map(|path| Records::new(path, target));
    let mut interrupt = Interrupt::watch()?;
    if !args.policies.is_empty() {
        interrupt.watch_hangup()?;
    }
    Ok(Generator {
        sender,
        workload,
        max_open: args.concurrency.map_or(spare_files, u64::from) as usize,
        target,
        interrupt,
        records: records.transpose()?,
    })
}
