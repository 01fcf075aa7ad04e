//! Requests that wait for a free worker. All threads share the queue, under a lock that a request
//! takes only while some are waiting.
//!
//! No slot is handed over. The front of each line is woken when one may have come free, and then
//! chooses a worker as any request does.

mod lines;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;
pub(crate) use lines::{Arrival, Client, Lines, Place};
use otela_common::GroupLoad;

use crate::fault::Fault;
use crate::rt;
use crate::shard::Shard;

/// Some changes bring no word: a new worker, or an engine that has stopped answering 429.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Queue {
    lines: Mutex<Lines<Arc<Waiter>>>,
    length: AtomicUsize,
}

/// A waiting request, as any thread can wake it.
struct Waiter {
    thread: usize,
    has_turn: AtomicBool,
    is_evicted: AtomicBool,
}

/// One thread's waiting requests.
#[derive(Default)]
pub(crate) struct Waiters {
    all: RefCell<Vec<(Arc<Waiter>, Waker)>>,
    is_rechecking: Cell<bool>,
}

impl Queue {
    pub(crate) fn is_empty(&self) -> bool {
        self.length.load(SeqCst) == 0
    }

    fn lines(&self) -> MutexGuard<'_, Lines<Arc<Waiter>>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiter {
    fn wake(&self, shard: &Shard) {
        if !self.has_turn.swap(true, SeqCst) {
            shard.shared.control.wake_core(self.thread);
        }
    }
}

/// A slot may have come free.
pub(crate) fn wake_fronts(shard: &Shard) {
    let queue = &shard.shared.queue;
    if !queue.is_empty() {
        queue.lines().fronts().for_each(|waiter| waiter.wake(shard));
    }
}

/// Wakes the tasks of this thread whose requests have been given a turn.
pub(crate) fn wake_own(shard: &Shard) {
    for (waiter, waker) in shard.waiters.all.borrow().iter() {
        if waiter.has_turn.load(SeqCst) {
            waker.wake_by_ref();
        }
    }
}

/// A place in the queue, given up on drop.
pub(crate) struct Waiting {
    shard: Rc<Shard>,
    group: Arc<CachePadded<GroupLoad>>,
    waiter: Arc<Waiter>,
    place: Place,
    has_waker: bool,
    /// Whether its going is a sign that the next in line might be served too.
    pub(crate) wakes_next: bool,
}

impl Waiting {
    pub(crate) fn join(
        shard: &Rc<Shard>,
        group: &Arc<CachePadded<GroupLoad>>,
        arrival: Arrival,
        limit: u32,
    ) -> Result<Self, Fault> {
        let queue = &shard.shared.queue;
        let mut lines = queue.lines();
        if lines.len() >= limit as usize {
            let evicted = lines
                .make_room_for(arrival.client)
                .ok_or(Fault::QueueFull)?;
            evicted.is_evicted.store(true, SeqCst);
            evicted.wake(shard);
        }
        let waiter = Arc::new(Waiter {
            thread: shard.index,
            has_turn: AtomicBool::new(false),
            is_evicted: AtomicBool::new(false),
        });
        let place = lines.join(arrival, Arc::clone(&waiter));
        queue.length.store(lines.len(), SeqCst);
        group.queued.fetch_add(1, SeqCst);
        // A slot may have come free since it looked.
        let is_first = lines
            .front_of(place)
            .is_some_and(|front| Arc::ptr_eq(front, &waiter));
        waiter
            .has_turn
            .store(is_first && !arrival.has_just_looked, SeqCst);
        if !shard.waiters.is_rechecking.replace(true) {
            rt::spawn(recheck(Rc::clone(shard)));
        }
        Ok(Self {
            shard: Rc::clone(shard),
            group: Arc::clone(group),
            waiter,
            place,
            has_waker: false,
            wakes_next: true,
        })
    }

    /// Ready when it is worth looking for a worker again, which it does without losing its place.
    pub(crate) fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<Result<(), Fault>> {
        if !std::mem::replace(&mut self.has_waker, true) {
            let waker = (Arc::clone(&self.waiter), cx.waker().clone());
            self.shard.waiters.all.borrow_mut().push(waker);
        }
        match self.waiter.has_turn.swap(false, SeqCst) {
            _ if self.waiter.is_evicted.load(SeqCst) => Poll::Ready(Err(Fault::QueueFull)),
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut waiters = self.shard.waiters.all.borrow_mut();
        waiters.retain(|(waiter, _)| !Arc::ptr_eq(waiter, &self.waiter));
        self.group.queued.fetch_sub(1, SeqCst);
        let queue = &self.shard.shared.queue;
        let mut lines = queue.lines();
        lines.leave(self.place);
        queue.length.store(lines.len(), SeqCst);
        if let Some(next) = lines.front_of(self.place).filter(|_| self.wakes_next) {
            next.wake(&self.shard);
        }
    }
}

async fn recheck(shard: Rc<Shard>) {
    loop {
        rt::sleep(RECHECK_INTERVAL).await;
        if shard.waiters.all.borrow().is_empty() {
            return shard.waiters.is_rechecking.set(false);
        }
        let lines = shard.shared.queue.lines();
        let own = lines.fronts().filter(|waiter| waiter.thread == shard.index);
        own.for_each(|waiter| waiter.wake(&shard));
    }
}
