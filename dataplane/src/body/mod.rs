//! Request bodies, held whole so that they can be sent again, within the node's memory budget.

mod decode;
mod pace;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) use decode::{Coding, decode};
pub(crate) use pace::Pace;

use crate::buf::Buf;

/// A body this small costs no more than its connection does, and is not worth a shared counter.
const UNCOUNTED_BYTES: usize = 2 << 10;

/// Larger bodies leave an eighth of the budget to these.
const ORDINARY_BYTES: usize = 1 << 20;

/// Why a body was not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BodyError {
    TooLarge { limit: usize },
    OverBudget,
    UnknownCoding(String),
    Corrupt(String),
}

/// The bytes that all cores together may hold.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { limit, used })
    }
}

/// A share of the budget, returned on drop.
#[derive(Debug, Default)]
pub(crate) struct Charge(Option<(Arc<Budget>, usize)>);

impl Charge {
    /// Raises a body's share to `total`, unless the budget lacks the room. One of the `largest`
    /// size always fits an empty budget.
    fn raise_to(&mut self, total: usize, largest: usize, budget: &Arc<Budget>) -> bool {
        let limit = match total {
            ..=ORDINARY_BYTES => budget.limit,
            _ => largest.clamp(budget.limit - budget.limit / 8, budget.limit),
        };
        self.raise_within(total, budget, limit)
    }

    /// The same for memory that only adds speed, and so must leave most of the room to requests.
    pub(crate) fn raise_if_spare(&mut self, total: usize, budget: &Arc<Budget>) -> bool {
        self.raise_within(total, budget, budget.limit / 4)
    }

    fn raise_within(&mut self, total: usize, budget: &Arc<Budget>, limit: usize) -> bool {
        let (budget, held) = self.0.get_or_insert_with(|| (Arc::clone(budget), 0));
        let more = total.saturating_sub(*held);
        let add = |used: usize| used.checked_add(more).filter(|sum| *sum <= limit);
        let granted = budget.used.fetch_update(Relaxed, Relaxed, add).is_ok();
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

#[derive(Debug, Default)]
pub(crate) struct Body {
    pub(crate) bytes: Buf,
    charge: Charge,
}

impl Body {
    /// Refuses a body before it is sent, if it cannot fit now. Nothing is set aside: a client that
    /// only announces a body must not take others' room.
    pub(crate) fn check_announced(
        length: u64,
        limit: usize,
        budget: &Budget,
    ) -> Result<(), BodyError> {
        if length > limit as u64 {
            return Err(BodyError::TooLarge { limit });
        }
        let room = || budget.limit.saturating_sub(budget.used.load(Relaxed));
        if length as usize > UNCOUNTED_BYTES && length as usize > room() {
            return Err(BodyError::OverBudget);
        }
        Ok(())
    }

    /// Accounts for the bytes added since the last call.
    pub(crate) fn settle(&mut self, limit: usize, budget: &Arc<Budget>) -> Result<(), BodyError> {
        if self.len() > limit {
            Err(BodyError::TooLarge { limit })
        } else if self.len() <= UNCOUNTED_BYTES || self.charge.raise_to(self.len(), limit, budget) {
            Ok(())
        } else {
            Err(BodyError::OverBudget)
        }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_leave_room_for_ordinary_ones() {
        let budget = Budget::new(16 << 20);
        let (mut large, mut ordinary) = (Charge::default(), Charge::default());
        assert!(large.raise_to(14 << 20, 14 << 20, &budget));
        assert!(!ordinary.raise_to(2 << 20, 14 << 20, &budget));
        assert!(ordinary.raise_to(1 << 20, 14 << 20, &budget));
        drop(ordinary);
        assert!(large.raise_to(16 << 20, 16 << 20, &budget));
    }

    #[test]
    fn bodies_share_the_budget_and_give_it_back() {
        let budget = Budget::new(10_000);
        let hold = |size| {
            let mut body = Body::default();
            body.bytes.put(&vec![0; size]);
            body.settle(8_000, &budget).map(|()| body)
        };
        let first = hold(7_000).unwrap();
        assert_eq!(hold(3_001).unwrap_err(), BodyError::OverBudget);
        assert!(hold(3_000).is_ok());
        assert!(!Charge::default().raise_if_spare(1, &budget));
        drop(first);
        assert!(Charge::default().raise_if_spare(2_500, &budget));
        assert!(hold(8_000).is_ok());
        let too_large = BodyError::TooLarge { limit: 8_000 };
        assert_eq!(hold(8_001).unwrap_err(), too_large);
    }
}
