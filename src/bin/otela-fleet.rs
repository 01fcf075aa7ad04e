//! Runs and reconciles otela workers on SLURM clusters.

fn main() -> std::process::ExitCode {
    otela::fleet_main()
}
