//! Starts the threads and wires the layers. It is the only place that sees them all.

mod config;
mod plane;
mod thread;
mod wiring;

pub use config::Config;
pub use plane::{DataPlane, StartError};
