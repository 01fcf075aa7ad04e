//! A worker's side of scheduling: it enforces its engines' limits, and tells dispatchers its load.

mod audience;
mod job;
mod prefill;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(crate) use audience::{Audience, Audiences, announce_if_due, note_capacity};
pub(crate) use job::{Job, Order};
pub(crate) use prefill::{Place, Prefill};

use crate::responses::Owners;

/// The work of all this node's engines, for all threads.
pub(crate) struct Ledger {
    running: AtomicU32,
    capacity: AtomicU32,
    prefill: Prefill,
    /// A request that may have crashed another engine is running, and has had no token yet.
    has_suspect: AtomicBool,
    /// Counts everything that a dispatcher might want to hear of.
    changes: AtomicU64,
    shares: audience::Shares,
    /// For each thread, whether it has been asked to announce.
    is_due: Box<[AtomicBool]>,
    /// Which engine made each stored response.
    pub(crate) responses: Owners,
}

impl Ledger {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            running: AtomicU32::new(0),
            capacity: AtomicU32::new(0),
            prefill: Prefill::default(),
            has_suspect: AtomicBool::new(false),
            changes: AtomicU64::new(0),
            shares: audience::Shares::default(),
            is_due: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            responses: Owners::default(),
        }
    }
}
