//! `otela bench policies`: what each policy makes of a trace or of agents, on modelled engines in virtual time.

mod body;
mod engine;
mod memory;
mod rank;
mod replay;
mod report;
mod rules;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use otela_common::span;
use rank::Spec;
use replay::{Router, Setting, replay};
use report::{Row, Section};
use rules::Rule;
use work::Job;

use crate::error::{Error, Result};
use crate::output::Output;
use crate::run::{TimeUnit, load_trace};
use crate::system::print;

const CACHE_AWARE: &str = "cache-aware";

/// The requests that each agent sends, unless `--requests` says otherwise.
const TURNS: u64 = 40;
const MAX_GENERATED: u64 = 1_000_000;

/// Each with its title, and whether it is mixed and of the harder model.
const POOLS: [(&str, bool, bool); 4] = [
    ("Even pool", false, false),
    ("Mixed pool", true, false),
    ("Even pool, requests slow each other", false, true),
    ("Mixed pool, requests slow each other", true, true),
];

#[derive(Debug, clap::Args)]
pub(crate) struct PoliciesArgs {
    /// A trace in the Mooncake or Azure format
    #[arg(long, value_name = "FILE", required_unless_present = "agents")]
    trace: Option<PathBuf>,
    /// The unit of the trace's timestamps [default: ms, or s for BurstGPT]
    #[arg(long, value_name = "UNIT", requires = "trace")]
    time_unit: Option<TimeUnit>,
    /// In place of a trace, so many agents that wait for their replies and whose contexts grow
    #[arg(long, conflicts_with = "trace", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    agents: Option<u16>,
    /// Compare only these of our policies with the baselines
    #[arg(long, value_delimiter = ',', value_parser = otela_dataplane::policy_names())]
    policy: Vec<String>,
    /// Engines in the pool. In the mixed pool, half have half the rate and half one and a half times
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: u16,
    /// Data-parallel ranks in each engine, each with the rate and the cache below
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    ranks: u8,
    /// Prompt tokens that an engine reads a second
    #[arg(long, default_value_t = 7000, value_parser = clap::value_parser!(u32).range(1..))]
    prefill_rate: u32,
    /// Blocks in an engine's KV memory, which is also its prefix cache
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    cache_blocks: u32,
    /// Tokens in a block, of the cache and of the trace
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    block_tokens: u32,
    /// Also run cache-aware on so many heads
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    heads: u16,
    /// The time that a message takes between a head and a worker
    #[arg(long, default_value = "1ms", value_parser = otela_common::scalars::time)]
    delay: Duration,
    /// Replay the trace so many times faster
    #[arg(long, default_value_t = 1.0)]
    speed: f64,
    /// Replay only the first so many requests. Agents send 40 each by default
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Another seed gives other random choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Average over so many seeds, from `--seed` on, and show how far the ratios differ
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    seeds: u16,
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
    let [svg] = Output::prepare([args.svg.as_deref()], &[args.trace.as_deref()])?;
    let mut jobs = args.jobs(args.seed)?;
    let ranks = match args.ranks {
        1 => String::new(),
        ranks => format!(" of {ranks} ranks each"),
    };
    print(&format!(
        "Replaying {} requests on {} modelled engines{ranks}.\n",
        jobs.len(),
        args.workers
    ));
    let mut sections = Vec::new();
    for (title, is_mixed, is_harder) in POOLS {
        let engines = args.pool(is_mixed, is_harder);
        let mut rows = Vec::from_iter(args.routers().map(|router| Row {
            router,
            runs: Vec::new(),
        }));
        for seed in (0..args.seeds).map(|run| args.seed.wrapping_add(run.into())) {
            if args.trace.is_none() {
                jobs = args.jobs(seed)?;
            }
            let setting = Setting {
                jobs: &jobs,
                ranks: args.ranks.into(),
                engines: &engines,
                delay: span(args.delay),
                seed,
            };
            for Row { router, runs } in &mut rows {
                runs.push(match (*router, runs.first()) {
                    // The baselines leave nothing to chance, and a trace is the same for every seed.
                    (Router::Baseline(_), Some(first)) if args.trace.is_some() => *first,
                    _ => replay(&setting, *router)?,
                });
            }
        }
        let section = Section::new(title, is_harder, rows);
        print(&format!("\n{section}\n"));
        sections.push(section);
    }
    svg.write(&report::plots(&sections), true)?;
    Ok(ExitCode::SUCCESS)
}

impl PoliciesArgs {
    fn jobs(&self, seed: u64) -> Result<Vec<Job>> {
        let mut jobs = match &self.trace {
            Some(path) => {
                let shapes = load_trace(path, self.block_tokens, self.time_unit, self.requests)?;
                shapes.into_iter().map(Job::from).collect()
            }
            None => {
                let agents = self.agents.unwrap_or(1);
                let count = self.requests.unwrap_or(TURNS * u64::from(agents));
                if count > MAX_GENERATED {
                    let limit =
                        format!("with --agents, --requests must be at most {MAX_GENERATED}");
                    return Err(Error::new(limit));
                }
                work::agents(agents.into(), count as usize, self.block_tokens, seed)
            }
        };
        for job in &mut jobs {
            job.pause = job.pause.div_f64(self.speed);
        }
        Ok(jobs)
    }

    fn pool(&self, is_mixed: bool, is_harder: bool) -> Vec<Spec> {
        let spec = |index| Spec {
            rate: f64::from(self.prefill_rate)
                * if is_mixed {
                    0.5 + f64::from(index % 2)
                } else {
                    1.0
                },
            cache_blocks: self.cache_blocks as usize,
            block_tokens: self.block_tokens,
            is_harder,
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
