//! A request's slot on an engine.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::dialect::Api;
use otela_common::{Engine, ticks};

use super::prefill::{Place, Prefill};
use super::reports::{Reporter, Subscriber, record_change};
use super::stored::Making;
use crate::message::http::ReplyHeader;
use crate::message::watch::ReplyWatch;
use crate::message::{Fault, Piece};
use crate::transport;
use crate::transport::engine::ReplySink;
use crate::transport::link::SendOptions;

/// The transport's types, with a reply from this node's own engine holding its slot.
pub(crate) type Reply = transport::Reply<Job>;
pub(crate) type Source = transport::Source<Job>;
pub(crate) type Transfer = transport::Transfer<Job>;

/// Who wants a job done, and how.
#[derive(Clone)]
pub(crate) struct JobSpec {
    pub(crate) options: SendOptions,
    /// `None` for a client of the HTTP port.
    pub(crate) dispatcher: Option<Rc<Subscriber>>,
}

/// A request that an engine has. Dropping it frees the slot.
pub(crate) struct Job {
    reporter: Rc<Reporter>,
    engine: Arc<Engine>,
    spec: JobSpec,
    /// Until its prompt is known to have been read.
    place: Option<Place>,
    watch: ReplyWatch,
    holds_slot: bool,
    pub(super) making: Option<Box<Making>>,
}

impl Job {
    /// The limit holds across all dispatchers, because it is counted here.
    pub(crate) fn admit(
        reporter: &Rc<Reporter>,
        engine: &Arc<Engine>,
        spec: JobSpec,
        body_bytes: usize,
    ) -> Result<Self, Fault> {
        let limit = engine.service.max_concurrency;
        let take_slot = |running| (limit == 0 || running < limit).then_some(running + 1);
        let (ranks, now) = (&reporter.ledger.ranks, ticks(Instant::now()));
        let prefill = ranks.prefill(spec.options.rank);
        // One suspect at a time, so that a second crash tells which request is the cause.
        let (has_suspect, is_suspect) = (&reporter.ledger.has_suspect, spec.options.is_suspect);
        let admitted = if prefill.exceeds(spec.options.backlog_limit, now) {
            Err(Fault::Outdated)
        } else if is_suspect && has_suspect.swap(true, Relaxed) {
            Err(Fault::Busy)
        } else {
            (engine.running.fetch_update(Relaxed, Relaxed, take_slot)).map_err(|_| {
                has_suspect.fetch_and(!is_suspect, Relaxed);
                Fault::Busy
            })
        };
        if let Err(fault) = admitted {
            spec.dispatcher
                .inspect(|dispatcher| dispatcher.tell(reporter));
            return Err(fault);
        }
        let whole = body_bytes.try_into().unwrap_or(u32::MAX);
        let cost = spec
            .options
            .cost
            .map_or(whole, |cost| cost.get().min(whole));
        let place = prefill.arrive(cost, now);
        if let Some(rank) = spec.options.rank {
            ranks.count(rank, 1);
        }
        record_change(reporter, spec.dispatcher.as_deref(), 1);
        Ok(Self {
            reporter: Rc::clone(reporter),
            engine: Arc::clone(engine),
            spec,
            place: Some(place),
            watch: ReplyWatch::default(),
            holds_slot: true,
            making: None,
        })
    }

    /// The engine has sent this header, for a request to `api`.
    pub(crate) fn begin_reply(&mut self, api: Option<Api>, header: &ReplyHeader) {
        self.watch = ReplyWatch::new(api);
        self.watch.begin(header, self.spec.options.streams);
        self.watch.let_pass();
        self.making
            .take_if(|_| !(200..300).contains(&header.status));
    }

    fn prefill(&self) -> &Prefill {
        self.reporter.ledger.ranks.prefill(self.spec.options.rank)
    }

    fn clear_suspect(&self) {
        if self.spec.options.is_suspect {
            self.reporter.ledger.has_suspect.store(false, Relaxed);
        }
    }

    fn release(&mut self) {
        if !std::mem::take(&mut self.holds_slot) {
            return;
        }
        self.engine.running.fetch_sub(1, Relaxed);
        let dispatcher = self.spec.dispatcher.as_deref();
        let unread = self.place.take().inspect(|place| {
            self.clear_suspect();
            self.prefill().withdraw(*place, ticks(Instant::now()));
        });
        // A dispatcher does not count its requests rank by rank.
        let rank = self.spec.options.rank;
        rank.inspect(|rank| self.reporter.ledger.ranks.count(*rank, -1));
        record_change(&self.reporter, dispatcher, -1);
        if let Some(dispatcher) = dispatcher.filter(|_| unread.is_some() || rank.is_some()) {
            dispatcher.tell(&self.reporter);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.release();
    }
}

impl ReplySink for Job {
    /// Called before the piece is passed on, so that what it teaches is known by the time that a
    /// dispatcher or a client acts on it.
    fn saw(&mut self, piece: &Piece) {
        if let Some(making) = &mut self.making
            && making.saw(&self.engine, &piece.data)
        {
            self.release();
            // It stops counting the request at this piece.
            (self.spec.dispatcher.as_ref()).inspect(|dispatcher| dispatcher.tell(&self.reporter));
        }
        let is_alive = &self.engine.service.signs.has_given_content;
        // Between two health checks one sign of life is enough, and a reader finds the next event
        // wherever it goes on.
        if self.place.is_none() && is_alive.load(Relaxed) {
            return;
        }
        let has_advanced = self.watch.feed(&piece.data, piece.end);
        if has_advanced && self.watch.uses_tokens() && !is_alive.load(Relaxed) {
            is_alive.store(true, Relaxed);
        }
        let Some(place) = self.place else {
            return;
        };
        let JobSpec {
            options,
            dispatcher,
            ..
        } = &self.spec;
        if options.streams && has_advanced {
            self.prefill().first_token(place, ticks(Instant::now()));
            record_change(&self.reporter, dispatcher.as_deref(), 0);
        } else if piece.end {
            self.prefill().replied(place, ticks(Instant::now()));
        } else {
            return;
        }
        self.place = None;
        self.clear_suspect();
        if let Some(dispatcher) = dispatcher
            .as_ref()
            .filter(|_| options.streams || options.cost.is_some())
        {
            dispatcher.tell(&self.reporter);
        }
    }
}
