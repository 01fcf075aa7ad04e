//! Keeps dispatchers up to date with this worker's load.
//!
//! A dispatcher counts its own requests, so it is told only of changes that others cause. With one
//! dispatcher, then, no report of our own counts ever needs a write of its own. One that follows
//! this node's caches is also told of its ranks, and of the prompts that others have sent.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{self, Rc};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use otela_common::{PeerId, Snapshot, ticks};

use super::journal::Reader;
use super::ledger::{Ledger, Share};
use crate::auth::TRUSTED;
use crate::message::marks::SeenPrompt;
use crate::rt;
use crate::state::State;
use crate::transport::LoadSink;
use crate::transport::link::{Session, Wish};

/// Changes within this time are announced together.
const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(2);

/// A dispatcher that gets reports: over a link, or without one if it is this node.
pub(crate) struct Subscriber {
    share: Arc<Share>,
    link: Option<Rc<Session>>,
    pub(super) dispatcher: PeerId,
    /// Its place in the journal, while it follows.
    reader: RefCell<Option<Reader>>,
    /// Its latest wish, until that is answered.
    pub(super) wish: Cell<Option<Option<Wish>>>,
    pub(super) is_being_answered: Cell<bool>,
}

/// Tells the dispatchers that one thread can reach of this worker's load.
pub(crate) struct Reporter {
    state: Rc<State>,
    pub(crate) ledger: Arc<Ledger>,
    /// Takes the reports that this node makes to itself.
    load_sink: LoadSink,
    all: RefCell<Vec<rc::Weak<Subscriber>>>,
    own: OnceCell<Rc<Subscriber>>,
    is_announcing: Cell<bool>,
}

impl Reporter {
    pub(crate) fn new(state: Rc<State>, ledger: Arc<Ledger>, load_sink: LoadSink) -> Rc<Self> {
        Rc::new(Self {
            state,
            ledger,
            load_sink,
            all: RefCell::default(),
            own: OnceCell::new(),
            is_announcing: Cell::new(false),
        })
    }
}

impl Subscriber {
    pub(crate) fn join(
        reporter: &Reporter,
        dispatcher: PeerId,
        link: Option<Rc<Session>>,
    ) -> Rc<Self> {
        let share = reporter.ledger.shares.of(dispatcher);
        let subscriber = Rc::new(Self {
            share,
            link,
            dispatcher,
            reader: RefCell::new(None),
            wish: Cell::new(None),
            is_being_answered: Cell::new(false),
        });
        {
            let mut all = reporter.all.borrow_mut();
            all.retain(|subscriber| subscriber.strong_count() > 0);
            all.push(Rc::downgrade(&subscriber));
        }
        subscriber.tell(reporter);
        subscriber
    }

    /// This node, as the dispatcher to its own engines.
    pub(crate) fn own(reporter: &Reporter) -> Rc<Self> {
        let own = &reporter.own;
        Rc::clone(own.get_or_init(|| Self::join(reporter, reporter.state.own_id, None)))
    }

    pub(super) fn tell(&self, reporter: &Reporter) {
        let (ledger, snapshot) = (&reporter.ledger, &reporter.state.snapshot());
        self.share.told.store(self.news(reporter), SeqCst);
        let others = (ledger.running.load(SeqCst)).saturating_sub(self.share.running.load(SeqCst));
        let now = ticks(Instant::now());
        let report = ledger.ranks.report(others, capacity(snapshot), now);
        match (&self.link, snapshot.peers.get(&reporter.state.own_id)) {
            (Some(link), _) => link.report(report),
            (None, Some(own)) => reporter.load_sink.hear(&own.load, report, now),
            (None, None) => {}
        }
        if ledger.ranks.is_surveyed() && self.share.follows.load(SeqCst) > 0 {
            self.tell_ranks(reporter, now);
        }
    }

    fn tell_ranks(&self, reporter: &Reporter, now: u64) {
        let (reports, snapshot) = (
            reporter.ledger.ranks.reports(now),
            reporter.state.snapshot(),
        );
        match (&self.link, snapshot.peers.get(&reporter.state.own_id)) {
            (Some(link), _) => link.report_ranks(&reports),
            (None, Some(own)) => own.load.hear_ranks(reports.into_iter(), now),
            (None, None) => {}
        }
    }

    fn tell_prompt(&self, reporter: &Reporter, prompt: SeenPrompt<'_>) {
        let snapshot = reporter.state.snapshot();
        match (&self.link, snapshot.peers.get(&reporter.state.own_id)) {
            (Some(link), _) => link.report_prompt(prompt),
            (None, Some(own)) => reporter.load_sink.hear_prompt(own, prompt),
            (None, None) => {}
        }
    }

    /// Returns how far it has now been told, if it follows.
    fn tell_prompts(&self, reporter: &Reporter) -> Option<u64> {
        let mut reader = self.reader.borrow_mut();
        let reader = reader.as_mut()?;
        if self.link.as_ref().is_none_or(|link| !link.is_backed_up()) {
            let snapshot = reporter.state.snapshot();
            let trust = snapshot
                .peers
                .get(&self.dispatcher)
                .map_or(0, |it| it.trust);
            reader.is_trusted = self.link.is_none() || trust >= TRUSTED;
            for entry in reporter.ledger.journal.read(reader) {
                self.tell_prompt(reporter, entry.seen());
            }
        }
        Some(reader.next)
    }

    /// Tells it all that it wishes to know, and from now on what is new.
    pub(super) fn answer(&self, reporter: &Reporter, wish: Option<Wish>) {
        self.set_reader(wish.map(|it| reporter.ledger.journal.reader(self.origin(), it)));
        if wish.is_some() {
            self.tell_ranks(reporter, ticks(Instant::now()));
        }
        if let Some(next) = self.tell_prompts(reporter) {
            let end = SeenPrompt::default();
            self.tell_prompt(reporter, SeenPrompt { next, ..end });
        }
    }

    fn set_reader(&self, reader: Option<Reader>) {
        self.share
            .follows
            .fetch_add(reader.is_some().into(), SeqCst);
        let before = self.reader.replace(reader);
        self.share
            .follows
            .fetch_sub(before.is_some().into(), SeqCst);
    }

    pub(super) fn origin(&self) -> u64 {
        self.share.origin
    }

    fn news(&self, reporter: &Reporter) -> u64 {
        let changes = reporter.ledger.changes.load(SeqCst);
        changes.wrapping_sub(self.share.changes.load(SeqCst))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.set_reader(None);
    }
}

/// Records a change that `cause` brought about, with that to the number of running requests.
pub(super) fn record_change(reporter: &Reporter, cause: Option<&Subscriber>, running: i32) {
    let ledger = &reporter.ledger;
    ledger.running.fetch_add(running.cast_unsigned(), SeqCst);
    ledger.changes.fetch_add(1, SeqCst);
    if let Some(Subscriber { share, .. }) = cause {
        share.running.fetch_add(running.cast_unsigned(), SeqCst);
        share.changes.fetch_add(1, SeqCst);
    }
    if ledger.shares.count.load(SeqCst) > usize::from(cause.is_some()) {
        for (thread, is_due) in ledger.is_due.iter().enumerate() {
            if !is_due.swap(true, SeqCst) {
                reporter.state.control.wake_core(thread);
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
pub(crate) fn note_capacity(reporter: &Reporter) {
    let capacity = capacity(&reporter.state.snapshot());
    if reporter.ledger.capacity.swap(capacity, SeqCst) != capacity {
        record_change(reporter, None, 0);
    }
}

pub(crate) fn announce_if_due(reporter: &Rc<Reporter>) {
    let is_due = reporter.ledger.is_due[reporter.state.thread].load(SeqCst);
    if is_due && !reporter.is_announcing.replace(true) {
        rt::spawn(announce(Rc::clone(reporter)));
    }
}

async fn announce(reporter: Rc<Reporter>) {
    let ledger = &reporter.ledger;
    let is_due = &ledger.is_due[reporter.state.thread];
    loop {
        let announced = ledger.changes.load(SeqCst);
        // A dispatcher is told on one of its links; the newest is the likeliest to be sound.
        for subscriber in reporter
            .all
            .borrow()
            .iter()
            .rev()
            .filter_map(rc::Weak::upgrade)
        {
            let is_open = subscriber
                .link
                .as_ref()
                .is_none_or(|link| link.takes_streams());
            if is_open && subscriber.share.told.load(SeqCst) != subscriber.news(&reporter) {
                subscriber.tell(&reporter);
            }
            subscriber.tell_prompts(&reporter);
        }
        rt::sleep(ANNOUNCEMENT_GAP).await;
        is_due.store(false, SeqCst);
        if ledger.changes.load(SeqCst) == announced || is_due.swap(true, SeqCst) {
            return reporter.is_announcing.set(false);
        }
    }
}
