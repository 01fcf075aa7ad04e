//! A body's part in its client's share, and how it is taken away.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::budget::Budget;
use super::shares::{DEMAND_BITS, DEMAND_MASK, SHARES};

thread_local! {
    static HOLDINGS: RefCell<Slab<Rc<Holding>>> = RefCell::default();
    static NEXT_NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// What a thread knows of one of its bodies.
struct Holding {
    share: usize,
    /// Higher for a newer one.
    number: u64,
    bytes: Cell<usize>,
    is_evicted: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

/// Counts a body towards its client's share, until it is dropped.
pub(crate) struct Claim {
    budget: Arc<Budget>,
    holding: Rc<Holding>,
    key: usize,
}

impl Claim {
    pub(super) fn new(client: impl Hash, budget: &Arc<Budget>) -> Self {
        let holding = Rc::new(Holding {
            share: budget.shares.hasher.hash_one(client) as usize % SHARES,
            number: NEXT_NUMBER.replace(NEXT_NUMBER.get() + 1),
            bytes: Cell::new(0),
            is_evicted: Cell::new(false),
            waker: Cell::new(None),
        });
        Self {
            budget: Arc::clone(budget),
            key: HOLDINGS.with_borrow_mut(|all| all.insert(Rc::clone(&holding))),
            holding,
        }
    }

    fn counter(&self) -> &AtomicUsize {
        match self.is_evicted() {
            true => &self.budget.shares.leaving,
            false => &self.budget.shares.held[self.holding.share],
        }
    }

    pub(super) fn raise_to(&self, total: usize) {
        let more = total - self.holding.bytes.replace(total);
        self.counter().fetch_add(more, Relaxed);
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.holding.is_evicted.get()
    }

    /// Ready once the body must be given up.
    pub(crate) fn poll_evicted(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_evicted() {
            return Poll::Ready(());
        }
        self.holding.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// The largest share, if it exceeds what this client will hold with its body of `size` bytes
    /// by another such body. So two clients never take the room from each other in turn.
    pub(super) fn rival(&self, size: usize) -> Option<usize> {
        let held = &self.budget.shares.held;
        let others = (self.counter().load(Relaxed)).saturating_sub(self.holding.bytes.get());
        let shares = held.iter().map(|bytes| bytes.load(Relaxed)).enumerate();
        let (share, most) = shares.max_by_key(|(_, bytes)| *bytes)?;
        (share != self.holding.share && most >= others + 2 * size).then_some(share)
    }

    /// Asks for `bytes` of `share`, less what is about to come free.
    pub(super) fn demand(&self, share: usize, bytes: usize) {
        let shares = &self.budget.shares;
        let owed = bytes.saturating_sub(shares.leaving.load(Relaxed)) as u64;
        if owed > 0 {
            let demand = (share as u64) << DEMAND_BITS | owed.min(DEMAND_MASK);
            shares.demand.store(demand, Relaxed);
            (shares.wake_threads)();
        }
    }

    pub(super) fn withdraw_demand(&self) {
        self.budget.shares.demand.store(0, Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.counter().fetch_sub(self.holding.bytes.get(), Relaxed);
        // The list may be gone already when the thread is ending.
        let _ = HOLDINGS.try_with(|all| all.borrow_mut().remove(self.key));
    }
}

/// Evicts this thread's part of what is demanded. The newest bodies have cost the least so far.
pub(super) fn give_way(budget: &Budget) {
    let shares = &budget.shares;
    let Some(share) = shares.demanded() else {
        return;
    };
    let mut owned: Vec<_> = HOLDINGS.with_borrow(|all| {
        let all = all.iter().map(|(_, holding)| holding);
        all.filter(|it| it.share == share && it.bytes.get() > 0 && !it.is_evicted.get())
            .cloned()
            .collect()
    });
    owned.sort_unstable_by_key(|holding| Reverse(holding.number));
    for holding in owned {
        let bytes = holding.bytes.get();
        if !shares.meet_demand(share, bytes) {
            return;
        }
        shares.leaving.fetch_add(bytes, Relaxed);
        shares.held[share].fetch_sub(bytes, Relaxed);
        holding.is_evicted.set(true);
        holding.waker.take().into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use super::super::shares::Shares;
    use super::*;

    fn holding(client: &str, bytes: usize, budget: &Arc<Budget>) -> Claim {
        let claim = Claim::new(client, budget);
        claim.raise_to(bytes);
        claim
    }

    /// One on which these clients have a share each.
    fn budget_for(clients: [&str; 3]) -> Arc<Budget> {
        let has_three_shares = |budget: &Arc<Budget>| {
            let [a, b, c] = clients.map(|client| Claim::new(client, budget).holding.share);
            a != b && b != c && a != c
        };
        let mut budgets = std::iter::repeat_with(|| Budget::new(1000, || {}));
        budgets.find(has_three_shares).unwrap()
    }

    #[test]
    fn the_newest_bodies_of_the_largest_share_go_and_no_more_than_are_needed() {
        let budget = budget_for(["greedy", "modest", "new"]);
        let greedy = [(); 8].map(|()| holding("greedy", 100, &budget));
        let modest = holding("modest", 200, &budget);
        assert_eq!(holding("greedy", 0, &budget).rival(1), None);

        let new = holding("new", 0, &budget);
        for _ in 0..3 {
            new.demand(new.rival(150).unwrap(), 150);
            give_way(&budget);
        }
        let evicted = greedy.each_ref().map(Claim::is_evicted);
        assert_eq!(evicted, [0, 0, 0, 0, 0, 0, 1, 1].map(|it| it == 1));
        assert!(!modest.is_evicted());
        assert!(modest.rival(200).is_some() && modest.rival(301).is_none());

        drop((greedy, modest, new));
        let Shares { held, leaving, .. } = &budget.shares;
        assert!(held.iter().chain([leaving]).all(|it| it.load(Relaxed) == 0));
    }
}
