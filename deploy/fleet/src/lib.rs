//! Runs and reconciles otela workers on SLURM clusters, and keeps heads alive.
//!
//! `config` and `fleet` read the operator's files, `scale`, or `follow` and `placement` under
//! budgets, decide each entry's replicas, and `plan` its jobs. `job` and `scripts` make what runs on
//! a cluster, and `site` carries it there. The jobs' comments in SLURM are the record of what runs.

#![forbid(unsafe_code)]

mod apply;
mod backoff;
mod cli;
mod commands;
mod config;
mod digest;
mod error;
mod fingerprint;
mod fleet;
mod follow;
mod head;
mod heads;
mod job;
#[cfg(test)]
mod manual;
mod notes;
mod output;
mod parallel;
mod placement;
mod plan;
#[cfg(test)]
mod promises;
mod scale;
mod scripts;
mod secrets;
mod shell;
mod site;
mod slurm;
mod state;
mod yaml;

pub use cli::{command, main};
pub use config::NodeSettingCheck;
pub use heads::PeerIdOfSeed;
