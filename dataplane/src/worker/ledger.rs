//! What runs on this node's engines, and for whom.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use otela_common::PeerId;

use super::names::Names;
use super::prefill::Prefill;
use crate::state::Owners;

/// The work of all this node's engines, for all threads.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) running: AtomicU32,
    pub(super) capacity: AtomicU32,
    pub(super) prefill: Prefill,
    /// A request that may have crashed another engine is running, and has had no token yet.
    pub(super) has_suspect: AtomicBool,
    /// Counts everything that a dispatcher might want to hear of.
    pub(super) changes: AtomicU64,
    pub(super) shares: Shares,
    /// For each thread, whether it has been asked to announce.
    pub(super) is_due: Box<[AtomicBool]>,
    /// Which engine made each stored response.
    pub(crate) responses: Owners,
    pub(super) names: Arc<Names>,
}

impl Ledger {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            is_due: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            ..Self::default()
        }
    }
}

/// One dispatcher's part of the ledger, over all its links.
pub(super) struct Share {
    pub(super) running: AtomicU32,
    pub(super) changes: AtomicU64,
    /// How many changes by others it has been told of.
    pub(super) told: AtomicU64,
    pub(super) count: Arc<AtomicUsize>,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.count.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Shares {
    /// Locked when a link opens, never for a request.
    by_dispatcher: Mutex<HashMap<PeerId, Weak<Share>>>,
    pub(super) count: Arc<AtomicUsize>,
}

impl Shares {
    pub(super) fn of(&self, dispatcher: PeerId) -> Arc<Share> {
        let mut shares = self
            .by_dispatcher
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(share) = shares.get(&dispatcher).and_then(Weak::upgrade) {
            return share;
        }
        shares.retain(|_, share| share.strong_count() > 0);
        self.count.fetch_add(1, SeqCst);
        let share = Arc::new(Share {
            running: AtomicU32::new(0),
            changes: AtomicU64::new(0),
            told: AtomicU64::new(0),
            count: Arc::clone(&self.count),
        });
        shares.insert(dispatcher, Arc::downgrade(&share));
        share
    }
}
