//! Something that happens once, and that tasks of one thread wait for.

use std::cell::{Cell, RefCell};
use std::future::{Future, poll_fn};
use std::task::{Poll, Waker};

#[derive(Default)]
pub(crate) struct Signal {
    has_fired: Cell<bool>,
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    pub(crate) fn fire(&self) {
        self.has_fired.set(true);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.has_fired.get()
    }

    /// The future must stay in the task that first polls it.
    pub(crate) fn wait(&self) -> impl Future<Output = ()> {
        let mut is_listed = false;
        poll_fn(move |cx| {
            if self.has_fired() {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut is_listed, true) {
                self.waiting.borrow_mut().push(cx.waker().clone());
            }
            Poll::Pending
        })
    }
}
