//! One thread's view of what all threads share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use otela_common::{Call, DataSide, PeerId, Snapshot};

use super::drain::Drain;
use super::limits::Limits;
use crate::message::body::Budget;
use crate::rt;

/// How long a request waits for the node table to show something, and how often it looks.
pub(crate) const TABLE_PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const TABLE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// What every layer of one thread may read: the snapshot, the limits, and whether the node drains.
pub(crate) struct State {
    pub(crate) thread: usize,
    pub(crate) own_id: PeerId,
    pub(crate) own_name: String,
    pub(crate) control: DataSide,
    pub(crate) limits: Limits,
    pub(crate) budget: Arc<Budget>,
    pub(crate) random: RefCell<fastrand::Rng>,
    /// The background responses that this thread asks about.
    pub(crate) followed: Cell<u32>,
    drain: Arc<Drain>,
    /// The most work that was open at once in this second.
    peak_work: Cell<usize>,
    /// Whether the control plane has been told in this second that we dispatch.
    said_dispatching: Cell<bool>,
    /// In an `Rc`, so that taking it touches no shared cache line.
    #[allow(clippy::redundant_allocation)]
    snapshot: RefCell<Rc<Arc<Snapshot>>>,
}

impl State {
    pub(crate) fn new(
        thread: usize,
        own_id: PeerId,
        control: DataSide,
        limits: Limits,
        budget: Arc<Budget>,
        drain: Arc<Drain>,
    ) -> Rc<Self> {
        Rc::new(Self {
            thread,
            own_id,
            own_name: own_id.to_base58(),
            snapshot: RefCell::new(Rc::new(control.snapshot())),
            control,
            limits,
            budget,
            random: RefCell::default(),
            followed: Cell::new(0),
            drain,
            peak_work: Cell::new(0),
            said_dispatching: Cell::new(false),
        })
    }

    #[allow(clippy::redundant_allocation, reason = "see the field")]
    pub(crate) fn snapshot(&self) -> Rc<Arc<Snapshot>> {
        let mut snapshot = self.snapshot.borrow_mut();
        if snapshot.generation < self.control.generation() {
            *snapshot = Rc::new(self.control.snapshot());
        }
        Rc::clone(&snapshot)
    }

    /// A node that has not been dispatching must fetch the table first.
    pub(crate) async fn wait_for_table(&self, is_enough: impl Fn(&Snapshot) -> bool) {
        self.note_dispatching();
        let give_up = Instant::now() + TABLE_PATIENCE;
        let must_wait = |snapshot: &Snapshot| snapshot.catching_up && !is_enough(snapshot);
        while must_wait(&self.snapshot()) && Instant::now() < give_up {
            rt::sleep(TABLE_CHECK_INTERVAL).await;
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drain.has_begun.load(Ordering::SeqCst)
    }

    pub(crate) fn hands_back(&self) -> bool {
        self.drain.hands_back.load(Ordering::SeqCst)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.drain.is_stopping.load(Ordering::SeqCst)
    }

    /// Whether the drain has closed the HTTP port. Proxies move on from a refused connection, and
    /// by default not from a 503.
    pub(crate) fn has_closed_port(&self) -> bool {
        self.is_draining() && self.drain.closes_port.load(Ordering::Relaxed)
    }

    pub(crate) fn note_dispatching(&self) {
        if !self.said_dispatching.replace(true) {
            self.drain.closes_port.store(true, Ordering::Relaxed);
            self.control.call(Call::Dispatching);
        }
    }

    /// Counts something that a drain must wait for.
    pub(crate) fn begin_work(self: &Rc<Self>) -> Work {
        let before = self.drain.open_work[self.thread].fetch_add(1, Ordering::SeqCst);
        self.peak_work.set(self.peak_work.get().max(before + 1));
        Work(Rc::clone(self))
    }

    /// Counts a new request, unless the node is draining. Counting comes first, so that a drain
    /// cannot miss a request that is let in.
    pub(crate) fn try_begin_work(self: &Rc<Self>) -> Option<Work> {
        let work = self.begin_work();
        (!self.is_draining()).then_some(work)
    }

    /// Called once a second. Returns the most work that was open at once since the last call.
    pub(crate) fn tidy(&self) -> usize {
        // An idle thread would otherwise keep an old snapshot alive.
        self.snapshot();
        self.said_dispatching.set(false);
        let open = self.drain.open_work[self.thread].load(Ordering::Relaxed);
        self.peak_work.replace(open)
    }
}

/// Something that a drain waits for, until it is dropped.
pub(crate) struct Work(Rc<State>);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.drain.open_work[self.0.thread].fetch_sub(1, Ordering::SeqCst);
    }
}
