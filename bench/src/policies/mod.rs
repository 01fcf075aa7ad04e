//! `otela bench policies`: what each policy makes of a trace, on modelled engines in virtual time.

mod body;
mod engine;
mod replay;
mod report;
mod rules;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use engine::Spec;
use otela_common::span;
use replay::{Router, Setting, replay};
use report::Section;
use rules::Rule;

use crate::error::{Error, Result};
use crate::output::Output;
use crate::run::load_trace;
use crate::system::print;

const CACHE_AWARE: &str = "cache-aware";

/// Each with its title, and whether it is mixed and crowded.
const POOLS: [(&str, bool, bool); 4] = [
    ("Even pool", false, false),
    ("Mixed pool", true, false),
    ("Even pool, requests slow each other", false, true),
    ("Mixed pool, requests slow each other", true, true),
];

#[derive(Debug, clap::Args)]
pub(crate) struct PoliciesArgs {
    /// A trace in the Mooncake or Azure format
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// Compare only these of our policies with the baselines
    #[arg(long, value_delimiter = ',', value_parser = otela_dataplane::policy_names())]
    policy: Vec<String>,
    /// Engines in the pool. In the mixed pool, half have half the rate and half one and a half times
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: u16,
    /// Prompt tokens that an engine reads a second
    #[arg(long, default_value_t = 7000, value_parser = clap::value_parser!(u32).range(1..))]
    prefill_rate: u32,
    /// Blocks in an engine's prefix cache
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    cache_blocks: u32,
    /// Tokens in a block, of the cache and of the trace
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    block_tokens: u32,
    /// Also run cache-aware on so many independent heads
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    heads: u16,
    /// The time that a message takes between a head and a worker
    #[arg(long, default_value = "1ms", value_parser = otela_common::scalars::time)]
    delay: Duration,
    /// Replay the trace so many times faster
    #[arg(long, default_value_t = 1.0)]
    speed: f64,
    /// Replay only the first so many requests
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Another seed gives other random choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write the plots to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub(crate) fn policies(args: &PoliciesArgs) -> Result<ExitCode> {
    if !(1e-3..=1e6).contains(&args.speed) || args.delay > Duration::from_secs(60) {
        return Err(Error::new(
            "--speed must be from 0.001 to 1000000, and --delay at most 1m",
        ));
    }
    let [svg] = Output::prepare([args.svg.as_deref()], &[Some(&args.trace)])?;
    let mut trace = load_trace(&args.trace, args.block_tokens)?;
    trace.truncate(args.requests.map_or(usize::MAX, |count| count as usize));
    for shape in &mut trace {
        shape.at = shape.at.div_f64(args.speed);
    }
    print(&format!(
        "Replaying {} requests on {} modelled engines.\n",
        trace.len(),
        args.workers
    ));
    let mut sections = Vec::new();
    for (title, is_mixed, is_crowded) in POOLS {
        let engines = args.pool(is_mixed, is_crowded);
        let setting = Setting {
            trace: &trace,
            engines: &engines,
            delay: span(args.delay),
            seed: args.seed,
        };
        let rows = args.routers().map(|router| replay(&setting, router));
        let rows = rows.collect::<Result<_>>()?;
        let section = Section { title, rows };
        print(&format!("\n{section}\n"));
        sections.push(section);
    }
    svg.write(&report::plots(&sections), true)?;
    Ok(ExitCode::SUCCESS)
}

impl PoliciesArgs {
    fn pool(&self, is_mixed: bool, is_crowded: bool) -> Vec<Spec> {
        let spec = |index| Spec {
            rate: f64::from(self.prefill_rate)
                * if is_mixed {
                    0.5 + f64::from(index % 2)
                } else {
                    1.0
                },
            cache_blocks: self.cache_blocks as usize,
            block_tokens: self.block_tokens,
            is_crowded,
        };
        (0..self.workers).map(spec).collect()
    }

    fn routers(&self) -> impl Iterator<Item = Router> {
        let mut policies = otela_dataplane::policy_names();
        // A trace has no sessions, so that policy would only repeat p2c.
        policies.retain(|name| match &self.policy[..] {
            [] => *name != "session",
            chosen => chosen.iter().any(|chosen| chosen == name),
        });
        let several = (self.heads > 1 && policies.contains(&CACHE_AWARE)).then_some(Router::Ours {
            policy: CACHE_AWARE,
            heads: self.heads.into(),
        });
        let ours = policies
            .into_iter()
            .map(|policy| Router::Ours { policy, heads: 1 });
        ours.chain(several).chain(Rule::ALL.map(Router::Baseline))
    }
}
