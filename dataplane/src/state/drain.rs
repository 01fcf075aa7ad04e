//! What a node that is shutting down still has to wait for.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;

/// Whether the node drains, and the work that is open on all its threads.
#[derive(Default)]
pub(crate) struct Drain {
    pub(super) open_work: Box<[CachePadded<AtomicUsize>]>,
    /// Set once it has sent a request to a worker, as a head does, and on a relay.
    pub(crate) closes_port: AtomicBool,
    pub(super) has_begun: AtomicBool,
    /// Its time is nearly up, so dispatchers are to move the streams that they can.
    pub(crate) hands_back: AtomicBool,
    /// The threads are to end now, whatever is open.
    pub(crate) is_stopping: AtomicBool,
}

impl Drain {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            open_work: (0..threads).map(|_| CachePadded::default()).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn begin(&self) {
        self.has_begun.store(true, SeqCst);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.open_work.iter().all(|count| count.load(SeqCst) == 0)
    }
}
