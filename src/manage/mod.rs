//! The commands for what is in a head's store: keys, teams, models, usage and the audit.

pub(crate) mod audit;
pub(crate) mod backup;
mod client;
pub(crate) mod keys;
mod limits;
pub(crate) mod models;
mod print;
pub(crate) mod teams;
pub(crate) mod usage;
