//! The `otela` command: its command line, its settings, and the wiring of the two planes.

mod admin;
mod cli;
mod connect;
mod demo;
mod home;
mod http;
mod identity;
mod job_end;
mod logging;
mod node;
mod security;
mod settings;
mod signals;
mod start;
mod subprocess;

pub use cli::main;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMMIT: &str = env!("OTELA_COMMIT");
