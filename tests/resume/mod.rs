//! `routing.resume`: streams that outlive their worker.

mod keys;
mod last_word;
mod memory;
mod moves;
mod obstacles;
mod pause;
pub(crate) mod pool;
mod real;
