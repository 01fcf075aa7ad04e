//! The subcommands of `otela bench`.

use std::process::ExitCode;

use crate::Error;
use crate::chaos::{ChaosArgs, ChaosEngineArgs, chaos, chaos_engine};
use crate::mesh::{CrowdArgs, MeshArgs, mesh, serve_crowd};
use crate::overhead::{BackendArgs, OverheadArgs, Planes, overhead, serve_backend, serve_planes};
use crate::policies::{PoliciesArgs, policies};
use crate::run::{CompareArgs, RunArgs, compare, run};
use crate::wan::{WanArgs, wan};

/// Measure an endpoint, or this router against others.
#[derive(Debug, clap::Args)]
pub struct BenchArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Load an OpenAI-compatible endpoint, and report its throughput and latency
    Run(Box<RunArgs>),
    /// Set the results of two runs side by side
    Compare(CompareArgs),
    /// Measure what a head costs beside nginx, HAProxy and other LLM routers, on this machine
    Overhead(OverheadArgs),
    /// The processes that `overhead` starts for its policy scenarios
    #[command(subcommand, hide = true)]
    Planes(Planes),
    /// The engine that `overhead` starts for each upstream of another router
    #[command(hide = true)]
    Backend(BackendArgs),
    /// Measure how fast a mesh of real nodes follows changes, and what it costs at rest, on this machine
    Mesh(MeshArgs),
    /// The workers that `mesh` starts
    #[command(hide = true)]
    Crowd(CrowdArgs),
    /// Measure each path to a distant worker beside nginx, over a delaying path on this machine
    Wan(WanArgs),
    /// Replay a trace through each routing policy, on modelled engines in virtual time
    Policies(PoliciesArgs),
    /// Kill, freeze, drain and restart the processes of a mesh under load, and check every reply
    Chaos(ChaosArgs),
    /// The engine that `chaos` starts beside each worker
    #[command(hide = true)]
    ChaosEngine(ChaosEngineArgs),
}

/// Runs `otela bench`. It blocks and builds its own runtimes, so call it outside any other.
pub fn bench(args: BenchArgs) -> Result<ExitCode, Error> {
    match args.command {
        Command::Run(args) => run(&args),
        Command::Compare(args) => compare(&args),
        Command::Overhead(args) => overhead(&args),
        Command::Planes(planes) => serve_planes(planes),
        Command::Backend(args) => serve_backend(&args),
        Command::Mesh(args) => mesh(&args),
        Command::Crowd(args) => serve_crowd(&args),
        Command::Wan(args) => wan(&args),
        Command::Policies(args) => policies(&args),
        Command::Chaos(args) => chaos(&args),
        Command::ChaosEngine(args) => chaos_engine(args),
    }
}
