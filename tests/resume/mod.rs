//! `routing.resume`: streams that outlive their worker.

mod keys;
mod memory;
mod moves;
mod obstacles;
mod pause;
pub(crate) mod pool;
mod real;
