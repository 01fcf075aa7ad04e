//! The `otela` command: its command line, its settings, and the wiring of the two planes.

mod admin;
mod cli;
mod connect;
mod demo;
mod files;
mod home;
mod http;
mod http_proxy;
mod identity;
mod init;
mod job_end;
mod logging;
mod manage;
mod node;
mod probe;
mod runtime;
mod security;
mod settings;
mod signals;
mod start;
mod status;
mod store;
mod subprocess;
mod target;
mod welcome;

pub use cli::{command, main};

/// Runs the `otela-fleet` command in this process's arguments.
pub fn fleet_main() -> std::process::ExitCode {
    otela_fleet::main(settings::check_for_remote_node, identity::peer_id_of)
}

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMMIT: &str = env!("OTELA_COMMIT");
