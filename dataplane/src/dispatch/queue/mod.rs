//! Requests that wait for a free worker. All threads share the queue, under a lock that a request
//! takes only while some are waiting.
//!
//! No slot is handed over. When one may have come free, the first request of each identity group is
//! woken, and chooses a worker as any request does. If it finds none, it wakes its group's other lines.

mod lines;
mod turns;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;
pub(crate) use lines::{Arrival, Lines, Place};
use otela_common::GroupLoad;
pub(crate) use turns::Standing;

use crate::message::Fault;
use crate::rt;
use crate::state::State;

/// Some changes bring no word: a new worker, or an engine that has stopped answering 429.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Queue {
    lines: Mutex<Lines<Arc<Waiter>>>,
    length: AtomicUsize,
}

/// A waiting request, as any thread can wake it.
#[derive(Default)]
struct Waiter {
    thread: usize,
    has_turn: AtomicBool,
    /// It was woken in place of its group's other lines.
    is_first: AtomicBool,
    is_evicted: AtomicBool,
}

/// One thread's waiting requests.
pub(crate) struct Waiters {
    state: Rc<State>,
    queue: Arc<Queue>,
    all: RefCell<Vec<(Arc<Waiter>, Waker)>>,
    is_rechecking: Cell<bool>,
}

impl Waiters {
    pub(crate) fn new(state: Rc<State>, queue: Arc<Queue>) -> Rc<Self> {
        Rc::new(Self {
            state,
            queue,
            all: RefCell::default(),
            is_rechecking: Cell::new(false),
        })
    }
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
    fn wake_as_first(&self, waiters: &Waiters) {
        self.is_first.store(true, SeqCst);
        self.wake(waiters);
    }

    fn wake(&self, waiters: &Waiters) {
        if !self.has_turn.swap(true, SeqCst) {
            waiters.state.control.wake_core(self.thread);
        }
    }
}

/// A slot may have come free.
pub(crate) fn wake_fronts(waiters: &Waiters) {
    let queue = &waiters.queue;
    if !queue.is_empty() {
        queue
            .lines()
            .firsts()
            .for_each(|waiter| waiter.wake_as_first(waiters));
    }
}

/// Wakes the tasks of this thread whose requests have been given a turn.
pub(crate) fn wake_own(waiters: &Waiters) {
    for (waiter, waker) in waiters.all.borrow().iter() {
        if waiter.has_turn.load(SeqCst) {
            waker.wake_by_ref();
        }
    }
}

/// A place in the queue, given up on drop.
pub(crate) struct Waiting {
    waiters: Rc<Waiters>,
    group: Arc<CachePadded<GroupLoad>>,
    waiter: Arc<Waiter>,
    place: Place,
    has_waker: bool,
    is_ahead: bool,
    /// Whether its going is a sign that the next in line might be served too.
    pub(crate) wakes_next: bool,
}

impl Waiting {
    pub(crate) fn join(
        waiters: &Rc<Waiters>,
        group: &Arc<CachePadded<GroupLoad>>,
        arrival: Arrival,
        limit: u32,
    ) -> Result<Self, Fault> {
        let queue = &waiters.queue;
        let mut lines = queue.lines();
        if lines.len() >= limit as usize && !arrival.standing.is_ahead {
            let evicted = lines
                .make_room_for(arrival.standing)
                .ok_or(Fault::QueueFull)?;
            evicted.is_evicted.store(true, SeqCst);
            evicted.wake(waiters);
        }
        let waiter = Arc::new(Waiter {
            thread: waiters.state.thread,
            ..Waiter::default()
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
        if !waiters.is_rechecking.replace(true) {
            rt::spawn(recheck(Rc::clone(waiters)));
        }
        Ok(Self {
            waiters: Rc::clone(waiters),
            group: Arc::clone(group),
            waiter,
            place,
            has_waker: false,
            is_ahead: arrival.standing.is_ahead,
            wakes_next: true,
        })
    }

    /// Ready when it is worth looking for a worker again, which it does without losing its place.
    pub(crate) fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<Result<(), Fault>> {
        if !std::mem::replace(&mut self.has_waker, true) {
            let waker = (Arc::clone(&self.waiter), cx.waker().clone());
            let mut all = self.waiters.all.borrow_mut();
            // A recheck wakes them in this order.
            let at = if self.is_ahead { 0 } else { all.len() };
            all.insert(at, waker);
        }
        match self.waiter.has_turn.swap(false, SeqCst) {
            _ if self.waiter.is_evicted.load(SeqCst) => Poll::Ready(Err(Fault::QueueFull)),
            true => Poll::Ready(Ok(())),
            false => {
                if self.waiter.is_first.swap(false, SeqCst) {
                    self.wake_others(&self.waiters.queue.lines());
                }
                Poll::Pending
            }
        }
    }

    fn wake_others(&self, lines: &Lines<Arc<Waiter>>) {
        let fronts = lines.fronts_in(self.place.group);
        let others = fronts.filter(|it| !Arc::ptr_eq(it, &self.waiter));
        others.for_each(|other| other.wake(&self.waiters));
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut all = self.waiters.all.borrow_mut();
        all.retain(|(waiter, _)| !Arc::ptr_eq(waiter, &self.waiter));
        self.group.queued.fetch_sub(1, SeqCst);
        let queue = &self.waiters.queue;
        let mut lines = queue.lines();
        lines.leave(self.place);
        queue.length.store(lines.len(), SeqCst);
        // A slot that it was woken for, and has not taken, is still free.
        let has_missed_turn = self.waiter.has_turn.load(SeqCst);
        if let Some(next) = lines
            .first_in(self.place.group)
            .filter(|_| self.wakes_next || has_missed_turn)
        {
            next.wake_as_first(&self.waiters);
        }
    }
}

async fn recheck(waiters: Rc<Waiters>) {
    loop {
        rt::sleep(RECHECK_INTERVAL).await;
        if waiters.all.borrow().is_empty() {
            return waiters.is_rechecking.set(false);
        }
        let lines = waiters.queue.lines();
        let own = lines
            .fronts()
            .filter(|waiter| waiter.thread == waiters.state.thread);
        own.for_each(|waiter| waiter.wake(&waiters));
    }
}
