//! Requests that wait for a free worker. All threads share the queue, under a lock that a request
//! takes only while some are waiting.
//!
//! No slot is handed over. The front of each line is called when one may have come free, and then
//! chooses a worker as any request does.

mod lines;

use std::cell::{Cell, RefCell};
use std::future::{Future, poll_fn};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;
pub(crate) use lines::{Arrival, Client};
use lines::{Lines, Place};
use otela_common::GroupLoad;

use crate::rt;
use crate::shard::Shard;

/// Some changes bring no word: a new worker, or an engine that has stopped answering 429.
const RECALL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Queue {
    lines: Mutex<Lines<Arc<Pager>>>,
    length: AtomicUsize,
}

/// How one thread gets the attention of a request on another.
struct Pager {
    thread: usize,
    is_called: AtomicBool,
    is_evicted: AtomicBool,
}

/// One thread's waiting requests.
#[derive(Default)]
pub(crate) struct Sleepers {
    all: RefCell<Vec<(Arc<Pager>, Waker)>>,
    is_recalling: Cell<bool>,
}

/// The queue has no room for a request, or no longer.
pub(crate) struct NoRoom;

impl Queue {
    pub(crate) fn is_empty(&self) -> bool {
        self.length.load(SeqCst) == 0
    }

    fn lines(&self) -> MutexGuard<'_, Lines<Arc<Pager>>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pager {
    fn call(&self, shard: &Shard) {
        if !self.is_called.swap(true, SeqCst) {
            shard.shared.control.wake_core(self.thread);
        }
    }
}

/// A slot may have come free.
pub(crate) fn call_fronts(shard: &Shard) {
    let queue = &shard.shared.queue;
    if !queue.is_empty() {
        queue.lines().fronts().for_each(|pager| pager.call(shard));
    }
}

pub(crate) fn wake_called(shard: &Shard) {
    for (pager, waker) in shard.sleepers.all.borrow().iter() {
        if pager.is_called.load(SeqCst) {
            waker.wake_by_ref();
        }
    }
}

/// A place in the queue, given up on drop.
pub(crate) struct Waiting {
    shard: Rc<Shard>,
    group: Arc<CachePadded<GroupLoad>>,
    pager: Arc<Pager>,
    place: Place,
    is_asleep: bool,
    /// Whether its going is a sign that the next in line might be served too.
    pub(crate) calls_next: bool,
}

impl Waiting {
    pub(crate) fn join(
        shard: &Rc<Shard>,
        group: &Arc<CachePadded<GroupLoad>>,
        arrival: Arrival,
        limit: u32,
    ) -> Result<Self, NoRoom> {
        let queue = &shard.shared.queue;
        let mut lines = queue.lines();
        if lines.len() >= limit as usize {
            let evicted = lines.make_room_for(arrival.client).ok_or(NoRoom)?;
            evicted.is_evicted.store(true, SeqCst);
            evicted.call(shard);
        }
        let pager = Arc::new(Pager {
            thread: shard.index,
            is_called: AtomicBool::new(false),
            is_evicted: AtomicBool::new(false),
        });
        let place = lines.join(arrival, Arc::clone(&pager));
        queue.length.store(lines.len(), SeqCst);
        group.queued.fetch_add(1, SeqCst);
        // A slot may have come free since it looked.
        let is_first = lines
            .front_of(place)
            .is_some_and(|front| Arc::ptr_eq(front, &pager));
        pager
            .is_called
            .store(is_first && !arrival.has_just_looked, SeqCst);
        if !shard.sleepers.is_recalling.replace(true) {
            rt::spawn(recall(Rc::clone(shard)));
        }
        Ok(Self {
            shard: Rc::clone(shard),
            group: Arc::clone(group),
            pager,
            place,
            is_asleep: false,
            calls_next: true,
        })
    }

    /// Ready when it is worth looking for a worker again. It keeps its place meanwhile.
    pub(crate) fn called(&mut self) -> impl Future<Output = Result<(), NoRoom>> {
        poll_fn(|cx| {
            if !std::mem::replace(&mut self.is_asleep, true) {
                let sleeper = (Arc::clone(&self.pager), cx.waker().clone());
                self.shard.sleepers.all.borrow_mut().push(sleeper);
            }
            match self.pager.is_called.swap(false, SeqCst) {
                _ if self.pager.is_evicted.load(SeqCst) => Poll::Ready(Err(NoRoom)),
                true => Poll::Ready(Ok(())),
                false => Poll::Pending,
            }
        })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut sleepers = self.shard.sleepers.all.borrow_mut();
        sleepers.retain(|(pager, _)| !Arc::ptr_eq(pager, &self.pager));
        self.group.queued.fetch_sub(1, SeqCst);
        let queue = &self.shard.shared.queue;
        let mut lines = queue.lines();
        lines.leave(self.place);
        queue.length.store(lines.len(), SeqCst);
        if let Some(next) = lines.front_of(self.place).filter(|_| self.calls_next) {
            next.call(&self.shard);
        }
    }
}

async fn recall(shard: Rc<Shard>) {
    loop {
        rt::sleep(RECALL_INTERVAL).await;
        if shard.sleepers.all.borrow().is_empty() {
            return shard.sleepers.is_recalling.set(false);
        }
        let lines = shard.shared.queue.lines();
        let own = lines.fronts().filter(|pager| pager.thread == shard.index);
        own.for_each(|pager| pager.call(&shard));
    }
}
