//! What a stream keeps so that it can be resumed. It takes only spare room, and is dropped at once
//! when a new request needs that, whether or not its own task is running.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use super::budget::{Budget, Charge};
use super::edits::Edited;
use super::shares::KEPT;

/// The charge grows in such steps, so that an event seldom touches the shared counter.
const STEP_BYTES: usize = 2 << 10;

type Place = RefCell<Option<Contents>>;

thread_local! {
    static PLACES: RefCell<Slab<Rc<Place>>> = RefCell::default();
}

struct Contents {
    body: Vec<u8>,
    /// The answer so far.
    said: [Vec<u8>; 2],
    /// What its owner holds besides, for as long as it lives.
    overhead: usize,
    charge: Charge,
    budget: Arc<Budget>,
}

impl Contents {
    #[inline]
    fn settle(&mut self, more: usize) -> bool {
        let said = self.said[0].capacity() + self.said[1].capacity();
        let needed = self.overhead + self.body.len() + said + more;
        needed <= self.charge.bytes() || self.raise(needed.next_multiple_of(STEP_BYTES))
    }

    #[cold]
    fn raise(&mut self, total: usize) -> bool {
        let (budget, more) = (&self.budget, total - self.charge.bytes());
        // An answer that is being kept may also grow into half of what large uploads must leave.
        let ceiling = match self.charge.bytes() {
            0 => budget.limit / 2,
            _ => budget.limit - budget.limit / 16,
        };
        let is_granted = self.charge.raise_within(total, budget, ceiling);
        (budget.shares.kept).fetch_add(if is_granted { more } else { 0 }, Relaxed);
        is_granted
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        // In this order, a body that waits for the room does not give up too early.
        let bytes = std::mem::take(&mut self.charge).bytes();
        self.budget.shares.kept.fetch_sub(bytes, Relaxed);
    }
}

/// A request's body and its answer so far, unless they have had to go.
pub(crate) struct Kept {
    place: Rc<Place>,
    key: usize,
}

impl Kept {
    /// It is empty if there is no room for `body` and `overhead`.
    pub(crate) fn new(body: &Edited<'_>, overhead: usize, budget: &Arc<Budget>) -> Self {
        let mut contents = Contents {
            body: Vec::new(),
            said: Default::default(),
            overhead,
            charge: Charge::default(),
            budget: Arc::clone(budget),
        };
        let contents = contents.settle(body.len()).then(|| {
            contents.body = body.to_vec();
            contents
        });
        let place = Rc::new(RefCell::new(contents));
        let key = PLACES.with_borrow_mut(|all| all.insert(Rc::clone(&place)));
        Self { place, key }
    }

    /// Lends the body and the answer, if they are still there.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&[u8], &mut [Vec<u8>; 2]) -> T) -> Option<T> {
        let mut place = self.place.borrow_mut();
        let contents = place.as_mut()?;
        Some(work(&contents.body, &mut contents.said))
    }

    /// Lets `write` add to the answer, and say how much it holds elsewhere. Also returns whether
    /// all is still kept.
    #[inline]
    pub(crate) fn record<T>(
        &self,
        write: impl FnOnce(&mut [Vec<u8>; 2]) -> (T, usize),
    ) -> (T, bool) {
        let (mut place, mut nowhere) = (self.place.borrow_mut(), <[Vec<u8>; 2]>::default());
        let (result, more) = write(place.as_mut().map_or(&mut nowhere, |it| &mut it.said));
        let is_kept = place.as_mut().is_some_and(|it| it.settle(more));
        if !is_kept {
            *place = None;
        }
        (result, is_kept)
    }

    pub(crate) fn clear(&self) {
        self.place.take();
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // The list may be gone already when the thread is ending.
        let _ = PLACES.try_with(|all| all.borrow_mut().remove(self.key));
    }
}

/// Drops this thread's part of what is demanded. The largest go first, so that the fewest do.
pub(super) fn give_way(budget: &Budget) {
    let bytes = |place: &Place| place.borrow().as_ref().map_or(0, |it| it.charge.bytes());
    let mut places: Vec<_> = PLACES.with_borrow(|all| {
        let sized = all.iter().map(|(_, it)| (bytes(it), Rc::clone(it)));
        sized.filter(|(bytes, _)| *bytes > 0).collect()
    });
    places.sort_unstable_by_key(|(bytes, _)| *bytes);
    while let Some((bytes, place)) = places.pop()
        && budget.shares.meet_demand(KEPT, bytes)
    {
        place.take();
    }
}
