//! `otela bench overhead`: what our head costs beside other routers, each in turn on one pinned core.

mod measure;
mod plan;
mod planes;
mod report;
mod results;
mod rig;
mod session;
mod targets;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::error::{Error, Result};
use crate::output::Output;
use crate::system;
use crate::traffic::Driver;
use plan::{Contender, SCENARIOS};
pub(crate) use planes::{Planes, serve_planes};
use results::Row;
pub(crate) use rig::{BackendArgs, serve_backend};
use session::Session;

#[derive(Debug, clap::Args)]
pub(crate) struct OverheadArgs {
    /// Scenarios to run, separated by commas [default: all]
    #[arg(long = "scenario", value_name = "NAME", value_delimiter = ',', value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// Contenders to run, separated by commas [default: all that are installed]
    #[arg(
        long = "contender",
        value_name = "NAME",
        value_delimiter = ',',
        value_enum
    )]
    contenders: Vec<Contender>,
    /// Measurements of each contender in each scenario, interleaved
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Length of one measurement; a quarter as much warm-up comes first
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = system::duration)]
    duration: Duration,
    /// How long memory has to come back after a burst
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = system::duration)]
    settle: Duration,
    /// The otela binary to measure [default: this one]
    #[arg(long, value_name = "FILE")]
    otela: Option<PathBuf>,
    /// Another otela binary to measure beside it, as the contenders baseline and baseline-epoll
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A setting for the head and the workers (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Where install-peers.sh put the other routers [default: ~/.cache/otela/peers]
    #[arg(long, value_name = "DIR", env = "OTELA_BENCH_PEERS")]
    peers: Option<PathBuf>,
    /// Write every round's figures here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a plot here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        SCENARIOS
            .iter()
            .map(|scenario| PossibleValue::new(scenario.name).help(scenario.title)),
    )
}

impl OverheadArgs {
    /// The rows to measure, grouped by scenario.
    fn rows(&self) -> Result<Vec<Row>> {
        if self.baseline.is_none() && self.contenders.iter().any(|who| who.is_baseline()) {
            return Err(Error::new("a baseline contender needs --baseline FILE"));
        }
        let mut rows = Vec::new();
        for scenario in SCENARIOS {
            let named = self.scenarios.iter().any(|name| name == scenario.name);
            let wanted = |contender: &Contender| {
                (self.contenders.is_empty() || self.contenders.contains(contender))
                    && (self.baseline.is_some() || !contender.is_baseline())
            };
            let is_wanted = scenario.contenders.iter().any(wanted);
            if named && !is_wanted {
                let known: Vec<String> = scenario
                    .contenders
                    .iter()
                    .map(Contender::to_string)
                    .collect();
                return Err(Error::new(format!(
                    "{} runs only these contenders: {}",
                    scenario.name,
                    known.join(", ")
                )));
            }
            if (named || self.scenarios.is_empty()) && is_wanted {
                let contenders = scenario
                    .contenders
                    .iter()
                    .filter(|&who| wanted(who) || *who == Contender::Direct);
                rows.extend(contenders.map(|&contender| Row {
                    scenario,
                    contender,
                    rounds: Vec::new(),
                    failure: None,
                }));
            }
        }
        Ok(rows)
    }
}

/// Fails if a contender crashed or gave a wrong reply. A missed target is a result, not a failure.
pub(crate) fn overhead(args: &OverheadArgs) -> Result<ExitCode> {
    let [json, svg] = Output::prepare(
        [args.json.as_deref(), args.svg.as_deref()],
        &[args.otela.as_deref(), args.baseline.as_deref()],
    )?;
    let rows = args.rows()?;
    let (conditions, rows) = Driver::block_on(async |driver| {
        let mut session = Session::prepare(args, driver, rows)?;
        if system::unless_interrupted(session.run()).await?.is_none() {
            session.note("interrupted: some rounds are missing");
        }
        Ok(session.finish())
    })?;

    system::print(&report::text(&conditions, &rows));
    let any_failed = rows.iter().any(|row| row.failure.is_some());
    let any_measured = rows.iter().any(|row| row.contender != Contender::Direct);
    let is_good = any_measured && !any_failed;
    json.write_json(&report::json(&conditions, &rows), is_good)?;
    svg.write(&report::plot(&rows), is_good)?;
    Ok(u8::from(any_failed).into())
}
