//! Who holds how much of the budget, so that the client with the most gives way when it is full.
//!
//! A body that finds no room posts a demand on that client, and wakes the threads. Each evicts the
//! client's newest bodies until the demand is met. Their requests then end, which frees the room.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::quality::RandomState;

/// Clients are counted by a hash, and two that collide have one share between them.
pub(super) const SHARES: usize = 1 << 12;
/// The share of what streams keep for resuming, which is no client's.
pub(super) const KEPT: usize = SHARES;
/// A demand is one word: the share above these bits, and the bytes in them.
pub(super) const DEMAND_BITS: u32 = 48;
pub(super) const DEMAND_MASK: u64 = (1 << DEMAND_BITS) - 1;

/// The bytes that each client holds, over all threads.
pub(super) struct Shares {
    pub(super) held: Box<[AtomicUsize]>,
    /// What has been evicted and not yet freed. It is in no share any more.
    pub(super) leaving: AtomicUsize,
    /// What the share [`KEPT`] holds.
    pub(super) kept: AtomicUsize,
    /// A later demand replaces an earlier one, whose body then asks again.
    pub(super) demand: AtomicU64,
    pub(super) hasher: RandomState,
    pub(super) wake_threads: Box<dyn Fn() + Send + Sync>,
}

impl Shares {
    pub(super) fn new(wake_threads: Box<dyn Fn() + Send + Sync>) -> Self {
        Self {
            held: (0..SHARES).map(|_| AtomicUsize::new(0)).collect(),
            leaving: AtomicUsize::new(0),
            kept: AtomicUsize::new(0),
            demand: AtomicU64::new(0),
            hasher: RandomState::default(),
            wake_threads,
        }
    }

    /// The share that is to give way.
    pub(super) fn demanded(&self) -> Option<usize> {
        let demand = self.demand.load(Relaxed);
        (demand & DEMAND_MASK > 0).then_some((demand >> DEMAND_BITS) as usize)
    }

    /// Takes `bytes` off the demand, if there is one on `share`.
    pub(super) fn meet_demand(&self, share: usize, bytes: usize) -> bool {
        let lower = |demand: u64| {
            let owed = demand & DEMAND_MASK;
            (demand >> DEMAND_BITS == share as u64 && owed > 0)
                .then(|| demand - owed.min(bytes as u64))
        };
        self.demand.fetch_update(Relaxed, Relaxed, lower).is_ok()
    }
}
