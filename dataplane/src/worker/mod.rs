//! A worker's side of a request: it chooses an engine, enforces its limits, and tells dispatchers
//! its load.

mod background;
mod context;
mod engines;
mod isolation;
mod job;
mod ledger;
mod names;
mod polls;
mod prefill;
mod rename;
mod reports;
mod stored;

pub(crate) use context::Worker;
pub(crate) use engines::call_engine;
pub(crate) use job::{JobSpec, Reply, Source, Transfer};
pub(crate) use ledger::Ledger;
pub(crate) use polls::{Polls, Progress};
pub(crate) use prefill::{Place, Prefill};
pub(crate) use reports::{Reporter, Subscriber, announce_if_due, note_capacity};
