//! The command line.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tracing::level_filters::LevelFilter;

use crate::home::Home;
use crate::manage::{audit, backup, keys, models, teams, usage};
use crate::security::{attest, wallet};
use crate::settings::{Flags, Text};
use crate::{COMMIT, VERSION, admin, connect, demo, identity, init, logging, probe, start, status};

const EXAMPLES: &str = "\
Examples:
  otela demo                                  Try it on this machine, without a GPU
  otela start --public-addr 203.0.113.10      Run a head; it prints the line that workers join with
  otela status                                See what it serves";

/// Joins GPU workers on many clusters into one LLM endpoint.
#[derive(Parser)]
#[command(name = "otela", version, after_help = EXAMPLES)]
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
    /// Serve the mesh's models on this machine, talking to the workers without a head
    Connect(connect::Args),
    /// Run a head and two workers on this machine, and stream an answer through them
    ///
    /// The workers have simulated engines, unless --backend names a real one. The demo reads no settings and writes no file.
    Demo(demo::Args),
    /// Make cfg.yaml, a node key, a wallet, mesh-secret and admin-token, where they are missing
    Init {
        /// Makes no difference, since mesh-secret is always made
        #[arg(long, hide = true)]
        mesh_secret: bool,
    },
    /// Print the peer ID that `otela start` has with the same settings
    PeerId(Flags<false>),
    /// Show the models, workers and traffic of the node that runs here, or of any head
    Status(status::Args),
    /// Change the routing of a node or of all heads, drain a worker, or leave the mesh
    Admin(admin::Args),
    /// Measure the connection from the node that runs here to a peer
    Probe(probe::Args),
    /// Manage the API keys of clients
    Keys(keys::Args),
    /// Manage teams, whose keys share their limits and the engines' caches
    Teams(teams::Args),
    /// Manage aliases, fallbacks and private models
    Models(models::Args),
    /// Print the requests and tokens that were used
    Usage(usage::Args),
    /// Print who changed what in the store, and when
    Audit(audit::Args),
    /// Back up the store of keys, teams and usage, or restore it
    #[command(subcommand)]
    Store(backup::Command),
    /// Manage wallets, the operators' keys that give nodes a trust level
    #[command(subcommand)]
    Wallet(wallet::Command),
    /// Sign an otela executable, or check its signature
    #[command(subcommand)]
    Attest(attest::Command),
    /// Print a script that completes otela's commands and flags in a shell
    #[command(after_help = "Example:\n  source <(otela completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Print the release, the commit and the time of the build
    Version,
    /// Offer a SOCKS proxy as an HTTP one, for the jobs of otela-fleet
    HttpProxy(crate::http_proxy::Args),
    SimEngine(otela_bench::SimEngineArgs),
    Bench(otela_bench::BenchArgs),
}

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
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
    // A node logs as its settings say, and the benchmarks print for themselves.
    if !matches!(
        command,
        Some(Command::Start(_) | Command::Connect(_) | Command::SimEngine(_) | Command::Bench(_))
    ) {
        logging::init(LevelFilter::WARN, false);
    }
    match command {
        None => Cli::command().print_help()?,
        Some(Command::Start(args)) => start::run(&home, args)?,
        Some(Command::Connect(args)) => connect::run(&home, args)?,
        Some(Command::Demo(args)) => demo::run(args)?,
        Some(Command::Init { .. }) => init::run(&home)?,
        Some(Command::PeerId(flags)) => peer_id(&home, flags.0)?,
        Some(Command::Status(args)) => status::run(&home, args)?,
        Some(Command::Admin(args)) => admin::run(&home, args)?,
        Some(Command::Probe(args)) => probe::run(&home, args)?,
        Some(Command::Keys(args)) => keys::run(&home, args)?,
        Some(Command::Teams(args)) => teams::run(&home, args)?,
        Some(Command::Models(args)) => models::run(&home, args)?,
        Some(Command::Usage(args)) => usage::run(&home, args)?,
        Some(Command::Audit(args)) => audit::run(&home, args)?,
        Some(Command::Store(command)) => backup::run(&home, command)?,
        Some(Command::Wallet(command)) => wallet::run(&home, command)?,
        Some(Command::Attest(command)) => attest::run(command)?,
        Some(Command::Completions { shell }) => completions(shell)?,
        Some(Command::Version) => version()?,
        Some(Command::HttpProxy(args)) => crate::http_proxy::run(args)?,
        Some(Command::SimEngine(args)) => otela_bench::sim_engine(args)?,
        Some(Command::Bench(args)) => return Ok(otela_bench::bench(args)?),
    }
    Ok(ExitCode::SUCCESS)
}

fn peer_id(home: &Home, flags: Vec<Text>) -> Result<()> {
    let loaded = home.load(flags)?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let key = match identity::seeded_key(&loaded.settings, home)? {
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

fn completions(shell: Shell) -> io::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "otela", &mut script);
    io::stdout().write_all(&script)
}

fn version() -> Result<()> {
    let built = UNIX_EPOCH + Duration::from_secs(env!("OTELA_BUILT").parse()?);
    let built = humantime::format_rfc3339_seconds(built);
    let line = format!("otela version {VERSION} (commit: {COMMIT}) (built at: {built})");
    Ok(writeln!(io::stdout(), "{line}")?)
}
