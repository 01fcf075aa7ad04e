//! The load generator, benchmarks and simulated engine behind `otela bench` and `otela sim-engine`.

mod command;
mod error;
mod sim;

pub use command::{BenchArgs, bench};
pub use error::Error;
pub use sim::{SimEngine, SimEngineArgs, sim_engine};
