//! `routing.resume`: streams that outlive their worker.

mod memory;
mod moves;
mod obstacles;
pub(crate) mod pool;
mod real;
