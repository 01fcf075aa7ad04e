//! One thread's client connections, so that a drain can wake the idle ones.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

/// The tasks that serve clients.
#[derive(Default)]
pub(crate) struct Connections(RefCell<Slab<Waker>>);

impl Connections {
    /// Lists the calling task until the result is dropped.
    pub(super) async fn enter(&self) -> Listed<'_> {
        let key = poll_fn(|cx| Poll::Ready(self.0.borrow_mut().insert(cx.waker().clone()))).await;
        Listed {
            connections: self,
            key,
        }
    }

    pub(crate) fn wake_all(&self) {
        let wakers = self.0.borrow();
        wakers.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

pub(super) struct Listed<'a> {
    connections: &'a Connections,
    key: usize,
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.connections.0.borrow_mut().remove(self.key);
    }
}
