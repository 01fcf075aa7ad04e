//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::{doctor, files, logs, plan, start, status, stop};
use crate::config::Directory;
use crate::config::{NODE_SETTING_CHECK, NodeSettingCheck};
use crate::error::{Error, Result};
use crate::heads::PeerIdOfSeed;
use crate::{apply, heads, output};

const EXAMPLES: &str = "\
Examples, in a folder with clusters/alpha.yaml and fleet.yaml:
  otela-fleet doctor alpha                  Check that the cluster is ready
  otela-fleet plan fleet.yaml               See which GPUs should run which model
  otela-fleet apply fleet.yaml --dry-run    See what would change
  otela-fleet apply fleet.yaml --watch      Make it so, and keep it so";

/// Runs and reconciles otela workers on SLURM clusters, and keeps heads alive.
#[derive(Parser)]
#[command(name = "otela-fleet", version, after_help = EXAMPLES)]
struct Cli {
    /// The folder of cluster files [default: ./clusters, else ~/.config/opentela/fleet/clusters]
    #[arg(long, global = true, value_name = "DIR", display_order = 900)]
    cluster_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the clusters
    Clusters,
    /// List a cluster's presets
    Presets {
        /// The cluster file's name, without .yaml
        cluster: String,
    },
    /// Submit serving jobs
    Start(start::Args),
    /// Show each cluster's relay, jobs and entries, and why any does not serve
    Status(status::Args),
    /// Print a job's logs
    Logs(logs::Args),
    /// Drain and stop one job, or all of a cluster's
    Stop(stop::Args),
    /// Show the replicas that would serve the demand best within the budgets; changes nothing
    Plan(plan::Args),
    /// Make the clusters run what a fleet file lists
    Apply(apply::Args),
    /// Check a cluster, fleet or heads file without connecting anywhere
    Validate {
        /// The file to check [default: every cluster file]
        file: Option<PathBuf>,
    },
    /// Print the job script that `start` would submit
    Render(files::RenderArgs),
    /// Check that a cluster can run jobs and reach the heads
    Doctor {
        /// The cluster file's name, without .yaml
        cluster: String,
        /// The fleet file whose entries to check too [default: ./fleet.yaml, if it exists]
        #[arg(long, value_name = "FILE")]
        fleet: Option<PathBuf>,
    },
    /// Keep heads alive
    #[command(subcommand)]
    Heads(HeadsCommand),
    /// Print a script that completes otela-fleet's commands and flags in a shell
    #[command(after_help = "Example:\n  source <(otela-fleet completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

#[derive(Subcommand)]
enum HeadsCommand {
    /// Check each head in a heads file, and replace one that stays down
    Watch {
        /// The heads file
        file: PathBuf,
    },
}

/// Runs the command in this process's arguments.
///
/// The status is 2 for a wrong command line, and 1 for any other failure.
pub fn main(check: NodeSettingCheck, peer_id_of: PeerIdOfSeed) -> ExitCode {
    NODE_SETTING_CHECK.get_or_init(|| check);
    let Cli {
        cluster_dir,
        command,
    } = Cli::parse();
    match run(&Directory::choose(cluster_dir), command, peer_id_of) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Reported) => {}
        Err(error) => output::complain(format_args!("error: {error}")),
    }
    ExitCode::FAILURE
}

fn run(directory: &Directory, command: Command, peer_id_of: PeerIdOfSeed) -> Result<()> {
    match command {
        Command::Clusters => files::clusters(directory),
        Command::Presets { cluster } => files::presets(directory, &cluster),
        Command::Start(args) => start::run(directory, &args),
        Command::Status(args) => status::run(directory, &args),
        Command::Logs(args) => logs::run(directory, &args),
        Command::Stop(args) => stop::run(directory, &args),
        Command::Apply(args) => apply::run(directory, &args),
        Command::Validate { file } => files::validate(directory, file.as_deref()),
        Command::Render(args) => files::render(directory, &args),
        Command::Doctor { cluster, fleet } => doctor::run(directory, &cluster, fleet.as_deref()),
        Command::Plan(args) => plan::run(directory, &args),
        Command::Heads(HeadsCommand::Watch { file }) => heads::watch(&file, peer_id_of),
        Command::Completions { shell } => {
            completions(shell);
            Ok(())
        }
    }
}

fn completions(shell: Shell) {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "otela-fleet", &mut script);
    // For bash it spells a name with a hyphen in two ways, and so completes nothing after a command.
    let script = String::from_utf8_lossy(&script).replace("otela__subcmd__fleet", "otela__fleet");
    output::write(script.as_bytes());
}

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}
