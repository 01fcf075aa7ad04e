//! Per-worker counters. They are shared by all cores, outlive snapshots and are never reset.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// What this node has asked of one peer. Times are in the data plane's nanosecond ticks.
#[derive(Debug, Default)]
pub struct PeerLoad(CachePadded<Counters>);

#[derive(Debug, Default)]
struct Counters {
    in_flight: AtomicU32,
    last_picked: AtomicU64,
    avoid_until: AtomicU64,
}

impl PeerLoad {
    /// Counts a request until the guard is dropped.
    pub fn begin(self: &Arc<Self>, now: u64) -> InFlight {
        self.0.in_flight.fetch_add(1, Relaxed);
        self.0.last_picked.store(now, Relaxed);
        InFlight(Arc::clone(self))
    }

    /// Requests that this node has open on the peer.
    pub fn in_flight(&self) -> u32 {
        self.0.in_flight.load(Relaxed)
    }

    /// When the peer was last given a request; zero if never.
    pub fn last_picked(&self) -> u64 {
        self.0.last_picked.load(Relaxed)
    }

    /// Whether the peer failed so lately that others should be preferred.
    pub fn is_avoided(&self, now: u64) -> bool {
        self.0.avoid_until.load(Relaxed) > now
    }
}

/// One open request. Dropping it releases the count, so that no way of ending can leak it.
#[derive(Debug)]
pub struct InFlight(Arc<PeerLoad>);

impl InFlight {
    /// Records that the attempt failed: other peers are preferred until the given time.
    pub fn avoid_until(&self, until: u64) {
        self.0.0.avoid_until.store(until, Relaxed);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.0.in_flight.fetch_sub(1, Relaxed);
    }
}
