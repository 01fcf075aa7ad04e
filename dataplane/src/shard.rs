//! One thread's own state.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use otela_common::{Call, PeerId, PeerLoad, Report, Snapshot};

use crate::client::Roster;
use crate::config::Limits;
use crate::dispatch::machine::Budgets;
use crate::engine::IdleSockets;
use crate::guard::Verified;
use crate::link::Links;
use crate::plane::Shared;
use crate::policy::{self, Policy};
use crate::queue::{self, Waiters};
use crate::worker::Audiences;

/// The latest snapshot, as this thread holds it: taking it touches no shared cache line.
pub(crate) struct Current {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) policy: Rc<Policy>,
}

pub(crate) struct Shard {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) own_id: PeerId,
    pub(crate) own_name: String,
    pub(crate) clients: Roster,
    pub(crate) verified: Verified,
    pub(crate) links: Links,
    pub(crate) audiences: Audiences,
    pub(crate) waiters: Waiters,
    pub(crate) budgets: Budgets,
    pub(crate) idle_sockets: IdleSockets,
    pub(crate) random: RefCell<fastrand::Rng>,
    /// The most work that was open at once since `upkeep` last looked.
    pub(crate) peak_work: Cell<usize>,
    /// Whether the control plane has been told, since `upkeep` last looked, that we dispatch.
    pub(crate) said_dispatching: Cell<bool>,
    current: RefCell<Rc<Current>>,
}

impl Shard {
    pub(crate) fn new(index: usize, shared: Arc<Shared>) -> Rc<Self> {
        let own_id = shared.config.keypair.public().to_peer_id();
        Rc::new(Self {
            index,
            own_id,
            own_name: own_id.to_base58(),
            clients: Roster::default(),
            verified: Verified::default(),
            links: Links::default(),
            audiences: Audiences::default(),
            waiters: Waiters::default(),
            budgets: Budgets::default(),
            idle_sockets: IdleSockets::default(),
            random: RefCell::default(),
            peak_work: Cell::new(0),
            said_dispatching: Cell::new(false),
            current: RefCell::new(load(&shared, None)),
            shared,
        })
    }

    pub(crate) fn current(&self) -> Rc<Current> {
        let mut current = self.current.borrow_mut();
        if current.snapshot.generation < self.shared.control.generation() {
            *current = load(&self.shared, Some(&current));
        }
        Rc::clone(&current)
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.shared.config.limits
    }

    /// Takes in a worker's report, and wakes the queue if another dispatcher has freed a slot.
    pub(crate) fn hear(&self, load: &PeerLoad, report: Report, now: u64) {
        let before = (load.running(), load.capacity());
        load.hear(report, now);
        let has_more_room = load.running() < before.0 || load.capacity() != before.1;
        if has_more_room && load.capacity().is_some() && !load.is_full() {
            queue::wake_fronts(self);
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.shared.draining.load(Ordering::SeqCst)
    }

    /// Whether the drain has closed the HTTP port. Proxies move on from a refused connection, and
    /// by default not from a 503.
    pub(crate) fn has_closed_port(&self) -> bool {
        self.is_draining() && self.shared.has_dispatched.load(Ordering::Relaxed)
    }

    pub(crate) fn note_dispatching(&self) {
        if !self.said_dispatching.replace(true) {
            self.shared.has_dispatched.store(true, Ordering::Relaxed);
            self.shared.control.call(Call::Dispatching);
        }
    }

    /// Counts something that a drain must wait for.
    pub(crate) fn begin_work(self: &Rc<Self>) -> Work {
        let before = self.shared.open_work[self.index].fetch_add(1, Ordering::SeqCst);
        self.peak_work.set(self.peak_work.get().max(before + 1));
        Work(Rc::clone(self))
    }

    /// Counts a new request, unless the node is draining. Counting comes first, so that a drain
    /// cannot miss a request that is let in.
    pub(crate) fn admit(self: &Rc<Self>) -> Option<Work> {
        let work = self.begin_work();
        (!self.is_draining()).then_some(work)
    }

    pub(crate) fn open_work(&self) -> usize {
        self.shared.open_work[self.index].load(Ordering::Relaxed)
    }
}

fn load(shared: &Shared, before: Option<&Current>) -> Rc<Current> {
    let snapshot = shared.control.snapshot();
    // A plugin keeps its state while only the mesh changes.
    let policy = match before.filter(|before| before.snapshot.routing == snapshot.routing) {
        Some(before) => Rc::clone(&before.policy),
        None => Rc::new(policy::for_routing(&snapshot.routing)),
    };
    Rc::new(Current { snapshot, policy })
}

pub(crate) struct Work(Rc<Shard>);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.shared.open_work[self.0.index].fetch_sub(1, Ordering::SeqCst);
    }
}
