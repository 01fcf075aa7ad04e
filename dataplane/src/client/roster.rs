//! One thread's client connections, so that a drain can wake the idle ones.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

#[derive(Default)]
pub(crate) struct Roster(RefCell<Slab<Waker>>);

impl Roster {
    /// Lists the calling task until the entry is dropped.
    pub(super) async fn enter(&self) -> Entry<'_> {
        let key = poll_fn(|cx| Poll::Ready(self.0.borrow_mut().insert(cx.waker().clone()))).await;
        Entry { roster: self, key }
    }

    pub(crate) fn wake_all(&self) {
        let wakers = self.0.borrow();
        wakers.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

pub(super) struct Entry<'a> {
    roster: &'a Roster,
    key: usize,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.roster.0.borrow_mut().remove(self.key);
    }
}
