//! The command line.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::home::{self, Home};
use crate::settings::{self, Flags, Text};
use crate::{COMMIT, VERSION, admin, demo, identity, logging, start};

/// Joins GPU workers on many clusters into one LLM endpoint.
#[derive(Parser)]
#[command(name = "otela", version)]
struct Cli {
    #[command(flatten)]
    home: Home,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node: a head, a worker or a relay
    Start(start::Args),
    /// Run a head and two workers on this machine, and stream an answer through them
    Demo(demo::Args),
    /// Make cfg.yaml and a random node key, where they are missing
    Init,
    /// Print the peer ID that `otela start` has with the same settings
    PeerId(Flags<false>),
    /// Change the routing of the node that runs here, drain a worker, or leave the mesh
    Admin(admin::Args),
    /// Print the version
    Version,
    SimEngine(otela_bench::SimEngineArgs),
    Bench(otela_bench::BenchArgs),
}

/// Runs the command in this process's arguments. Any failure is reported, and gives status 1.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    run(cli).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(Cli { home, command }: Cli) -> Result<ExitCode> {
    match command {
        None => Cli::command().print_help()?,
        Some(Command::Start(args)) => start::run(&home, args)?,
        Some(Command::Demo(args)) => demo::run(args)?,
        Some(Command::Init) => init(&home)?,
        Some(Command::PeerId(flags)) => peer_id(&home, flags.0)?,
        Some(Command::Admin(args)) => admin::run(&home, args)?,
        Some(Command::Version) => version()?,
        Some(Command::SimEngine(args)) => otela_bench::sim_engine(args)?,
        Some(Command::Bench(args)) => return Ok(otela_bench::bench(args)?),
    }
    Ok(ExitCode::SUCCESS)
}

fn init(home: &Home) -> Result<()> {
    logging::init(LevelFilter::WARN, false);
    let (config, key) = (home.config_file()?, home.key_file()?);
    let new_config = home::create_private(&config, settings::template().as_bytes())?;
    let new_key = !key.exists();
    let id = identity::stored_or_new_key(&key)?.public().to_peer_id();
    let mut out = io::stdout();
    for (path, new) in [(config, new_config), (key, new_key)] {
        let verb = if new { "Created" } else { "Kept" };
        writeln!(out, "{verb} {}", path.display())?;
    }
    Ok(writeln!(out, "The key's peer ID is {id}")?)
}

fn peer_id(home: &Home, flags: Vec<Text>) -> Result<()> {
    logging::init(LevelFilter::WARN, false);
    let loaded = home.load(flags)?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let key = match identity::seeded_key(&loaded.settings) {
        Some(key) => key,
        None => {
            let path = home.key_file()?;
            let remedy = "run `otela init` to make a key, or pass --seed";
            identity::stored_key(&path)?
                .with_context(|| format!("{} does not exist; {remedy}", path.display()))?
        }
    };
    Ok(writeln!(io::stdout(), "{}", key.public().to_peer_id())?)
}

fn version() -> Result<()> {
    let built = UNIX_EPOCH + Duration::from_secs(env!("OTELA_BUILT").parse()?);
    let built = humantime::format_rfc3339_seconds(built);
    let line = format!("otela version {VERSION} (commit: {COMMIT}) (built at: {built})");
    Ok(writeln!(io::stdout(), "{line}")?)
}
