//! Request bodies, held whole so that they can be sent again, within the node's memory budget.

mod budget;
mod claim;
mod decode;
mod edits;
mod kept;
mod pace;
mod shares;

use std::cell::RefCell;
use std::hash::Hash;
use std::mem;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub(crate) use budget::{Budget, Charge};
use claim::Claim;
pub(crate) use decode::{Coding, ZSTD_WINDOW_LOG, decode};
pub(crate) use edits::{Edited, Edits};
pub(crate) use kept::Kept;
pub(crate) use pace::Pace;

use crate::rt::{self, Buf};

/// A body this small costs no more than its connection does, and is not worth a shared counter.
const UNCOUNTED_BYTES: usize = 2 << 10;
/// Up to this size a body grows as any buffer does.
pub(crate) const POOLED_BYTES: usize = 128 << 10;
/// How long a body waits for another client to give way, which usually takes a millisecond.
const EVICTION_PATIENCE: Duration = Duration::from_secs(2);

/// Why a body was not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BodyError {
    TooLarge { limit: usize },
    OverBudget,
    UnknownCoding(String),
    Corrupt(String),
}

/// A request's body, with its part of the budget.
#[derive(Default)]
pub(crate) struct Body {
    pub(crate) bytes: Buf,
    /// What is changed in it whenever it is sent on. No attempt may be running while that changes.
    pub(crate) edits: RefCell<Edits>,
    /// What it will have in the end, if that is known.
    length: Option<u64>,
    charge: Charge,
    /// A body without one neither gives way nor makes others do so.
    claim: Option<Rc<Claim>>,
}

impl Body {
    /// An empty body that will have `length` bytes, and is no client's.
    pub(crate) fn expecting(length: u64) -> Self {
        Self {
            length: Some(length),
            ..Self::default()
        }
    }

    /// An empty body that counts as `client`'s, and will have `length` bytes if that is known.
    pub(crate) fn of(client: impl Hash, length: Option<u64>, budget: &Arc<Budget>) -> Self {
        let counts = length.is_none_or(|length| length > UNCOUNTED_BYTES as u64);
        Self {
            length,
            claim: counts.then(|| Rc::new(Claim::new(client, budget))),
            ..Self::default()
        }
    }

    /// A body that this node has written.
    pub(crate) fn whole(bytes: Vec<u8>, budget: &Arc<Budget>) -> Result<Self, BodyError> {
        let (mut body, length) = (Self::default(), bytes.len());
        body.bytes = Buf::from_vec(bytes);
        body.settle(length, budget).map(|()| body)
    }

    /// It as it is sent on.
    #[inline]
    pub(crate) fn edited(&self) -> Edited<'_> {
        Edited {
            bytes: &self.bytes,
            edits: self.edits.borrow().clone(),
        }
    }

    /// Refuses a body before it is sent, if it cannot fit now. Nothing is set aside, and nobody
    /// gives way yet: a client that only announces a body must not take others' room.
    pub(crate) fn check_announced(&self, limit: usize, budget: &Budget) -> Result<(), BodyError> {
        let length = self.length.unwrap_or_default();
        if length > limit as u64 {
            return Err(BodyError::TooLarge { limit });
        }
        let length = length as usize;
        let fits = length <= UNCOUNTED_BYTES
            || budget.used().saturating_sub(budget.kept()) + length
                <= budget.ceiling(length, limit)
            || (self.claim.as_ref()).is_some_and(|claim| claim.rival(length).is_some());
        fits.then_some(()).ok_or(BodyError::OverBudget)
    }

    /// Adds a piece. The first is taken as it is, without a copy.
    pub(crate) fn append(&mut self, piece: Buf, budget: &Budget) {
        if self.is_empty() {
            self.bytes = piece;
        } else {
            self.make_room(piece.len(), budget);
            self.bytes.put(&piece);
        }
    }

    /// Makes room for `more` bytes. A large body gets a mapping of its own, which grows without a
    /// copy, takes memory only as it is filled, and leaves none behind. The heap is faster, and
    /// serves while that matters little.
    pub(crate) fn make_room(&mut self, more: usize, budget: &Budget) {
        let held = self.len();
        if self.bytes.spare() >= more || held + more <= POOLED_BYTES {
            return;
        }
        match self.length.map(|length| length as usize) {
            Some(length @ ..rt::MAPPED_BYTES) if budget.is_nearly_empty() => {
                self.bytes.reserve(length.saturating_sub(held));
            }
            _ => {
                let mut bytes = mem::take(&mut self.bytes).into_vec();
                let step = more.max(held / 8);
                bytes.reserve_exact(step.max(rt::MAPPED_BYTES.saturating_sub(held)));
                self.bytes = Buf::from_vec(bytes);
            }
        }
    }

    /// Gives back the unused part of a whole body's buffer, unless there is memory to spare.
    pub(crate) fn trim(&mut self, budget: &Budget) {
        if self.len() > UNCOUNTED_BYTES && !budget.is_nearly_empty() {
            let mut bytes = mem::take(&mut self.bytes).into_vec();
            bytes.shrink_to_fit();
            self.bytes = Buf::from_vec(bytes);
        }
    }

    /// Accounts for the bytes added since the last call.
    pub(crate) fn settle(&mut self, limit: usize, budget: &Arc<Budget>) -> Result<(), BodyError> {
        let size = self.len();
        if size > limit {
            return Err(BodyError::TooLarge { limit });
        }
        if size > UNCOUNTED_BYTES {
            if !(self.charge).raise_within(size, budget, budget.ceiling(size, limit)) {
                return Err(BodyError::OverBudget);
            }
            self.claim.as_ref().inspect(|claim| claim.raise_to(size));
        }
        Ok(())
    }

    /// The same, but in a full budget what streams keep for resuming is made to give way, and then
    /// a client that holds much more.
    pub(crate) async fn settle_fairly(
        &mut self,
        limit: usize,
        budget: &Arc<Budget>,
    ) -> Result<(), BodyError> {
        match (self.settle(limit, budget), self.claim.clone()) {
            (Err(BodyError::OverBudget), Some(claim)) => {
                let size = self.length.map_or(self.len(), |length| length as usize);
                Box::pin(self.take_room(&claim, size, limit, budget)).await
            }
            (settled, _) => settled,
        }
    }

    async fn take_room(
        &mut self,
        claim: &Claim,
        size: usize,
        limit: usize,
        budget: &Arc<Budget>,
    ) -> Result<(), BodyError> {
        let give_up = Instant::now() + EVICTION_PATIENCE;
        let mut settled = Err(BodyError::OverBudget);
        while settled.is_err()
            && !claim.is_evicted()
            && Instant::now() < give_up
            && let Some(rival) = (budget.kept() > 0)
                .then_some(shares::KEPT)
                .or_else(|| claim.rival(size))
        {
            let needed = budget.used() + self.len() - self.charge.bytes();
            let ceiling = budget.ceiling(self.len(), limit);
            claim.demand(rival, needed.saturating_sub(ceiling));
            rt::pause().await;
            claim.withdraw_demand();
            settled = self.settle(limit, budget);
        }
        settled
    }

    /// Ready once the body must be given up for another client's, which ends its request.
    pub(crate) fn poll_evicted(&self, cx: &Context<'_>) -> Poll<()> {
        (self.claim.as_ref()).map_or(Poll::Pending, |claim| claim.poll_evicted(cx))
    }

    /// The same as a future, for while the body is being filled.
    pub(crate) fn evicted(&self) -> impl Future<Output = ()> + use<> {
        let claim = self.claim.clone();
        std::future::poll_fn(move |cx| {
            (claim.as_ref()).map_or(Poll::Pending, |claim| claim.poll_evicted(cx))
        })
    }
}

/// Gives up this thread's part of the room that a body on any thread has demanded.
pub(crate) fn give_way(budget: &Budget) {
    match budget.shares.demanded() {
        Some(shares::KEPT) => kept::give_way(budget),
        _ => claim::give_way(budget),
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

    fn hold(size: usize, limit: usize, budget: &Arc<Budget>) -> Result<Body, BodyError> {
        let mut body = Body::default();
        body.bytes.put(&vec![0; size]);
        body.settle(limit, budget).map(|()| body)
    }

    #[test]
    fn large_bodies_leave_room_for_ordinary_ones() {
        let budget = Budget::new(16 << 20, || {});
        let large = hold(14 << 20, 14 << 20, &budget).unwrap();
        assert!(hold(2 << 20, 14 << 20, &budget).is_err());
        assert!(hold(1 << 20, 14 << 20, &budget).is_ok());
        drop(large);
        assert!(hold(16 << 20, 16 << 20, &budget).is_ok());
    }

    #[test]
    fn what_is_kept_takes_no_spare_room_and_grows_beside_a_large_upload() {
        let (budget, request) = (Budget::new(16 << 20, || {}), Budget::new(16 << 20, || {}));
        let request = hold(5 << 20, 5 << 20, &request).unwrap();
        let keep = || Kept::new(&request.edited(), 0, &budget);
        let kept = keep();
        assert!(budget.is_nearly_empty() && Charge::default().raise_if_spare(4 << 20, &budget));
        assert!(keep().with(|_, _| ()).is_none());
        let _upload = hold(9 << 20, 9 << 20, &budget).unwrap();
        assert!(kept.record(|_| ((), 64 << 10)).1);
        assert!(!kept.record(|_| ((), 2 << 20)).1);
    }

    #[test]
    fn bodies_share_the_budget_and_give_it_back() {
        let budget = Budget::new(10_000, || {});
        let hold = |size| hold(size, 8_000, &budget);
        let first = hold(7_000).unwrap();
        assert_eq!(hold(3_001).err(), Some(BodyError::OverBudget));
        assert!(hold(3_000).is_ok());
        assert!(!Charge::default().raise_if_spare(1, &budget));
        drop(first);
        assert!(Charge::default().raise_if_spare(2_500, &budget));
        assert!(hold(8_000).is_ok());
        let too_large = BodyError::TooLarge { limit: 8_000 };
        assert_eq!(hold(8_001).err(), Some(too_large));
    }
}
