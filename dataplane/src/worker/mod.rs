//! A worker's side of a request: it chooses an engine, enforces its limits, and tells dispatchers
//! its load.

mod background;
mod context;
mod engines;
mod followers;
mod isolation;
mod job;
mod journal;
mod ledger;
mod names;
mod polls;
mod prefill;
mod ranks;
mod rename;
mod reports;
mod stored;
mod survey;
mod tally;

pub(crate) use context::Worker;
pub(crate) use engines::call_engine;
pub(crate) use followers::follow;
pub(crate) use job::{JobSpec, Reply, Source, Transfer};
pub(crate) use journal::{Delivery, Entry, Journal, Reader};
pub(crate) use ledger::Ledger;
pub(crate) use polls::{Polls, Progress};
pub(crate) use prefill::Place;
pub(crate) use ranks::{Finding, Ranks};
pub(crate) use reports::{Reporter, Subscriber, announce_if_due, note_capacity};
pub(crate) use survey::survey_if_followed;
pub(crate) use tally::COUNT_FIELD;
