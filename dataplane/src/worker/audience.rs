//! Keeps dispatchers up to date with this worker's load.
//!
//! A dispatcher counts its own requests, so it is told only of changes that others cause. With one
//! dispatcher, then, no report ever needs a write of its own.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{self, Rc};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use otela_common::{PeerId, Snapshot, ticks};

use crate::link::Session;
use crate::rt;
use crate::shard::Shard;

/// Changes within this time are announced together.
const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(2);

/// One dispatcher's part of the ledger, over all its links.
struct Share {
    running: AtomicU32,
    changes: AtomicU64,
    /// How many changes by others it has been told of.
    told: AtomicU64,
    count: Arc<AtomicUsize>,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.count.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Shares {
    /// Locked when a link opens, never for a request.
    by_dispatcher: Mutex<HashMap<PeerId, Weak<Share>>>,
    count: Arc<AtomicUsize>,
}

impl Shares {
    fn of(&self, dispatcher: PeerId) -> Arc<Share> {
        let mut shares = self
            .by_dispatcher
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(share) = shares.get(&dispatcher).and_then(Weak::upgrade) {
            return share;
        }
        shares.retain(|_, share| share.strong_count() > 0);
        self.count.fetch_add(1, SeqCst);
        let share = Arc::new(Share {
            running: AtomicU32::new(0),
            changes: AtomicU64::new(0),
            told: AtomicU64::new(0),
            count: Arc::clone(&self.count),
        });
        shares.insert(dispatcher, Arc::downgrade(&share));
        share
    }
}

/// A way to reach a dispatcher: a link, or none if it is this node.
pub(crate) struct Audience {
    share: Arc<Share>,
    link: Option<Rc<Session>>,
}

/// One thread's audiences.
#[derive(Default)]
pub(crate) struct Audiences {
    all: RefCell<Vec<rc::Weak<Audience>>>,
    own: OnceCell<Rc<Audience>>,
    is_announcing: Cell<bool>,
}

impl Audience {
    pub(crate) fn join(shard: &Shard, dispatcher: PeerId, link: Option<Rc<Session>>) -> Rc<Self> {
        let share = shard.shared.ledger.shares.of(dispatcher);
        let audience = Rc::new(Self { share, link });
        {
            let mut all = shard.audiences.all.borrow_mut();
            all.retain(|audience| audience.strong_count() > 0);
            all.push(Rc::downgrade(&audience));
        }
        audience.tell(shard);
        audience
    }

    /// This node, as the dispatcher to its own engines.
    pub(crate) fn own(shard: &Shard) -> Rc<Self> {
        let own = &shard.audiences.own;
        Rc::clone(own.get_or_init(|| Self::join(shard, shard.own_id, None)))
    }

    pub(super) fn tell(&self, shard: &Shard) {
        let (ledger, snapshot) = (&shard.shared.ledger, &shard.current().snapshot);
        self.share.told.store(self.news(shard), SeqCst);
        let others = (ledger.running.load(SeqCst)).saturating_sub(self.share.running.load(SeqCst));
        let now = ticks(Instant::now());
        let report = ledger.prefill.report(others, capacity(snapshot), now);
        match (&self.link, snapshot.peers.get(&shard.own_id)) {
            (Some(link), _) => link.report(report),
            (None, Some(own)) => shard.hear(&own.load, report, now),
            (None, None) => {}
        }
    }

    fn news(&self, shard: &Shard) -> u64 {
        let changes = shard.shared.ledger.changes.load(SeqCst);
        changes.wrapping_sub(self.share.changes.load(SeqCst))
    }
}

/// Records a change that `cause` brought about, with that to the number of running requests.
pub(super) fn record_change(shard: &Shard, cause: Option<&Audience>, running: i32) {
    let ledger = &shard.shared.ledger;
    ledger.running.fetch_add(running.cast_unsigned(), SeqCst);
    ledger.changes.fetch_add(1, SeqCst);
    if let Some(Audience { share, .. }) = cause {
        share.running.fetch_add(running.cast_unsigned(), SeqCst);
        share.changes.fetch_add(1, SeqCst);
    }
    if ledger.shares.count.load(SeqCst) > usize::from(cause.is_some()) {
        for (thread, is_due) in ledger.is_due.iter().enumerate() {
            if !is_due.swap(true, SeqCst) {
                shard.shared.control.wake_core(thread);
            }
        }
    }
}

/// The slots of all engines; zero if one of them has no limit.
fn capacity(snapshot: &Snapshot) -> u32 {
    let mut limits = snapshot.local.iter().map(|e| e.service.max_concurrency);
    let total = limits.try_fold(0_u32, |sum, limit| {
        (limit > 0).then(|| sum.saturating_add(limit))
    });
    total.unwrap_or(0)
}

/// Engines come and go without a request.
pub(crate) fn note_capacity(shard: &Shard) {
    let capacity = capacity(&shard.current().snapshot);
    if shard.shared.ledger.capacity.swap(capacity, SeqCst) != capacity {
        record_change(shard, None, 0);
    }
}

pub(crate) fn announce_if_due(shard: &Rc<Shard>) {
    let is_due = shard.shared.ledger.is_due[shard.index].load(SeqCst);
    if is_due && !shard.audiences.is_announcing.replace(true) {
        rt::spawn(announce(Rc::clone(shard)));
    }
}

async fn announce(shard: Rc<Shard>) {
    let ledger = &shard.shared.ledger;
    let is_due = &ledger.is_due[shard.index];
    loop {
        let announced = ledger.changes.load(SeqCst);
        // A dispatcher is told on one of its links; the newest is the likeliest to be sound.
        for audience in shard
            .audiences
            .all
            .borrow()
            .iter()
            .rev()
            .filter_map(rc::Weak::upgrade)
        {
            let is_open = audience
                .link
                .as_ref()
                .is_none_or(|link| link.takes_streams());
            if is_open && audience.share.told.load(SeqCst) != audience.news(&shard) {
                audience.tell(&shard);
            }
        }
        rt::sleep(ANNOUNCEMENT_GAP).await;
        is_due.store(false, SeqCst);
        if ledger.changes.load(SeqCst) == announced || is_due.swap(true, SeqCst) {
            return shard.audiences.is_announcing.set(false);
        }
    }
}
