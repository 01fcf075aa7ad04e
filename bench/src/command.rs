//! The subcommands of `otela bench`.

use std::process::ExitCode;

use crate::Error;

/// Measure an endpoint, or this router against others.
#[derive(Debug, clap::Args)]
pub struct BenchArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {}

/// Runs `otela bench`. It blocks and builds its own runtimes, so call it outside any other.
pub fn bench(args: BenchArgs) -> Result<ExitCode, Error> {
    match args.command {}
}
