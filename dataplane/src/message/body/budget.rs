//! The memory that all threads together may fill with bodies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::shares::Shares;

/// Larger bodies leave an eighth of the budget to these.
const ORDINARY_BYTES: usize = 1 << 20;

/// `routing.max_buffered_bytes`, and how much of it is in use.
pub(crate) struct Budget {
    pub(super) limit: usize,
    used: AtomicUsize,
    pub(super) shares: Shares,
}

impl Budget {
    /// `wake_threads` must make every thread call [`give_way`](super::give_way).
    pub(crate) fn new(limit: usize, wake_threads: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            shares: Shares::new(Box::new(wake_threads)),
        })
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The part of that which streams keep for resuming.
    pub(super) fn kept(&self) -> usize {
        self.shares.kept.load(Relaxed)
    }

    pub(super) fn is_nearly_empty(&self) -> bool {
        self.used().saturating_sub(self.kept()) <= self.limit / 16
    }

    /// How far a body of `size` bytes may fill the budget. One of the `largest` size always fits
    /// an empty budget.
    pub(super) fn ceiling(&self, size: usize, largest: usize) -> usize {
        match size {
            ..=ORDINARY_BYTES => self.limit,
            _ => largest.clamp(self.limit - self.limit / 8, self.limit),
        }
    }
}

/// A part of the budget, returned on drop.
#[derive(Default)]
pub(crate) struct Charge(Option<(Arc<Budget>, usize)>);

impl Charge {
    pub(super) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, held)| *held)
    }

    /// Raises the charge to `total` for memory that only adds speed, and so must leave most of the
    /// room to requests.
    pub(crate) fn raise_if_spare(&mut self, total: usize, budget: &Arc<Budget>) -> bool {
        self.raise_beside_kept(total, budget, budget.limit / 4)
    }

    /// The same for memory that will probably not be used. It leaves the budget nearly empty, since
    /// bodies are then handled faster.
    pub(crate) fn raise_on_a_guess(&mut self, total: usize, budget: &Arc<Budget>) -> bool {
        self.raise_beside_kept(total, budget, budget.limit / 32)
    }

    /// What streams keep for resuming gives way to requests, so it does not count against `room`.
    fn raise_beside_kept(&mut self, total: usize, budget: &Arc<Budget>, room: usize) -> bool {
        self.raise_within(total, budget, (room + budget.kept()).min(budget.limit))
    }

    /// Raises the charge to `total`, unless that would fill the budget beyond `ceiling`.
    pub(super) fn raise_within(
        &mut self,
        total: usize,
        budget: &Arc<Budget>,
        ceiling: usize,
    ) -> bool {
        let (budget, held) = self.0.get_or_insert_with(|| (Arc::clone(budget), 0));
        let more = total.saturating_sub(*held);
        let add = |used: usize| used.checked_add(more).filter(|sum| *sum <= ceiling);
        let granted = more == 0 || budget.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        if granted {
            *held += more;
        }
        granted
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((budget, held)) = &self.0 {
            budget.used.fetch_sub(*held, Relaxed);
        }
    }
}
