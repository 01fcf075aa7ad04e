//! What runs on this node's engines, and for whom.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use otela_common::{PeerId, stable_hash};

use super::journal::Journal;
use super::names::Names;
use super::ranks::Ranks;
use crate::message::marks::PrefixKey;
use crate::state::Owners;

/// The work of all this node's engines, for all threads.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) running: AtomicU32,
    pub(super) capacity: AtomicU32,
    pub(super) ranks: Ranks,
    /// When the engines last told their ranks; zero if never.
    pub(super) surveyed_at: AtomicU64,
    pub(super) journal: Journal,
    /// Without the key that dispatchers have too, the journal stays empty.
    pub(super) prefix_key: Option<PrefixKey>,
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
    pub(crate) fn new(threads: usize, prefix_key: Option<PrefixKey>) -> Self {
        Self {
            prefix_key,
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
    /// A hash of its ID.
    pub(super) origin: u64,
    /// Its links on which it follows this node's caches.
    pub(super) follows: AtomicU32,
    pub(super) count: Arc<AtomicUsize>,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.count.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Shares {
    /// Locked when a link opens and once a second, never for a request.
    by_dispatcher: Mutex<HashMap<PeerId, Weak<Share>>>,
    pub(super) count: Arc<AtomicUsize>,
}

impl Shares {
    /// Whether any dispatcher follows this node's caches.
    pub(super) fn is_followed(&self) -> bool {
        let shares = self.by_dispatcher.lock();
        let shares = shares.unwrap_or_else(PoisonError::into_inner);
        (shares.values().filter_map(Weak::upgrade)).any(|share| share.follows.load(SeqCst) > 0)
    }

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
            origin: stable_hash(&dispatcher.to_bytes()),
            follows: AtomicU32::new(0),
            count: Arc::clone(&self.count),
        });
        shares.insert(dispatcher, Arc::downgrade(&share));
        share
    }
}
