//! Counts of rare events that belong to no service.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// More than the data plane has causes.
const MAX_CAUSES: usize = 96;

/// Written by every data-plane thread.
#[derive(Debug)]
pub struct NodeCounters {
    refusals: [(OnceLock<&'static str>, AtomicU64); MAX_CAUSES],
    /// Refused requests for an engine that no service has counted, as those for an unknown model.
    pub turned_away: AtomicU64,
    /// Times that a worker was ejected.
    pub ejections: AtomicU64,
    /// Prompts that workers have said that they were given.
    pub prompts_heard: AtomicU64,
    /// Lines that the access log could not take.
    pub access_log_dropped: AtomicU64,
}

impl Default for NodeCounters {
    fn default() -> Self {
        Self {
            refusals: std::array::from_fn(|_| Default::default()),
            turned_away: AtomicU64::new(0),
            ejections: AtomicU64::new(0),
            prompts_heard: AtomicU64::new(0),
            access_log_dropped: AtomicU64::new(0),
        }
    }
}

impl NodeCounters {
    /// Counts a request or a connection that this node refused. No client can choose a `'static` cause.
    pub fn count_refusal(&self, cause: &'static str) {
        let mut slots = self.refusals.iter();
        if let Some((_, count)) = slots.find(|(name, _)| *name.get_or_init(|| cause) == cause) {
            count.fetch_add(1, Relaxed);
        }
    }

    /// The causes that have occurred, with their counts.
    pub fn refusals(&self) -> BTreeMap<&'static str, u64> {
        let slots = self.refusals.iter();
        slots
            .map_while(|(cause, count)| Some((*cause.get()?, count.load(Relaxed))))
            .collect()
    }
}
