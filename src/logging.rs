//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// `level` applies to otela's own messages. The libraries under it log their routine at high
/// levels, so they stay quiet unless `RUST_LOG` asks for them.
pub(crate) fn init(level: LevelFilter, json: bool) {
    let chosen = std::env::var("RUST_LOG").ok().filter(|f| !f.is_empty());
    let filter = chosen.map_or(format!("error,otela={level}"), |chosen| {
        format!("otela={level},{chosen}")
    });
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(io::stderr)
        // Reporting a closed standard error on standard error would panic.
        .log_internal_errors(false)
        .with_target(level >= LevelFilter::DEBUG);
    if json {
        log.json().flatten_event(true).init();
    } else {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        log.with_ansi(colour).init();
    }
}
