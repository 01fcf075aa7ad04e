//! A request's slot on an engine.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::{Engine, ticks};

use super::Place;
use super::audience::{Audience, record_change};
use crate::fault::Fault;
use crate::link::Terms;
use crate::relay::Piece;
use crate::responses::{IdFinder, Owner};
use crate::scan::ReplyWatch;
use crate::shard::Shard;

/// Who wants a job done, and on what terms.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) terms: Terms,
    /// `None` for a client of the HTTP port.
    pub(crate) dispatcher: Option<Rc<Audience>>,
}

/// Dropping it frees the slot.
pub(crate) struct Job {
    shard: Rc<Shard>,
    engine: Arc<Engine>,
    order: Order,
    /// Until its prompt is known to have been read.
    place: Option<Place>,
    watch: ReplyWatch,
    response_id: Option<Box<IdFinder>>,
}

impl Job {
    /// The limit holds across all dispatchers, because it is counted here.
    pub(crate) fn admit(
        shard: &Rc<Shard>,
        engine: &Arc<Engine>,
        order: Order,
        body_bytes: usize,
        response_id: Option<Box<IdFinder>>,
    ) -> Result<Self, Fault> {
        let limit = engine.service.max_concurrency;
        let take_slot = |running| (limit == 0 || running < limit).then_some(running + 1);
        let (prefill, now) = (&shard.shared.ledger.prefill, ticks(Instant::now()));
        // One suspect at a time, so that a second crash tells which request is the cause.
        let (has_suspect, is_suspect) = (&shard.shared.ledger.has_suspect, order.terms.is_suspect);
        let admitted = if prefill.exceeds(order.terms.backlog_limit, now) {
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
            order
                .dispatcher
                .inspect(|dispatcher| dispatcher.tell(shard));
            return Err(fault);
        }
        let whole = body_bytes.try_into().unwrap_or(u32::MAX);
        let cost = order.terms.cost.map_or(whole, |cost| cost.get().min(whole));
        let place = prefill.arrive(cost, now);
        record_change(shard, order.dispatcher.as_deref(), 1);
        Ok(Self {
            shard: Rc::clone(shard),
            engine: Arc::clone(engine),
            order,
            place: Some(place),
            watch: ReplyWatch::default(),
            response_id,
        })
    }

    /// Called before the piece is passed on, so that what it teaches is known by the time that a
    /// dispatcher or a client acts on it.
    pub(crate) fn saw(&mut self, piece: &Piece) {
        let ledger = &self.shard.shared.ledger;
        if let Some(finder) = &mut self.response_id
            && let Some(key) = finder.feed(&piece.data)
        {
            // Some engines let a client choose the ID, which must not win it another's response.
            let owner = Owner::with_key(self.engine.key);
            if ledger.responses.get(key).is_none() {
                ledger.responses.set(key.within(finder.tenant), owner);
            }
            ledger.responses.set(key, owner);
            self.response_id = None;
        }
        let Some(place) = self.place else {
            return;
        };
        let Order { terms, dispatcher } = &self.order;
        if terms.streams {
            self.watch.feed(&piece.data, piece.end);
        }
        if self.watch.has_token() {
            ledger.prefill.first_token(place, ticks(Instant::now()));
            record_change(&self.shard, dispatcher.as_deref(), 0);
        } else if piece.end {
            ledger.prefill.replied(place, ticks(Instant::now()));
        } else {
            return;
        }
        self.place = None;
        self.clear_suspect();
        if let Some(dispatcher) = dispatcher
            .as_ref()
            .filter(|_| terms.streams || terms.cost.is_some())
        {
            dispatcher.tell(&self.shard);
        }
    }

    fn clear_suspect(&self) {
        if self.order.terms.is_suspect {
            self.shard.shared.ledger.has_suspect.store(false, Relaxed);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.engine.running.fetch_sub(1, Relaxed);
        let dispatcher = self.order.dispatcher.as_deref();
        let unread = self.place.inspect(|place| {
            self.clear_suspect();
            (self.shard.shared.ledger.prefill).withdraw(*place, ticks(Instant::now()));
        });
        record_change(&self.shard, dispatcher, -1);
        if let (Some(dispatcher), Some(_)) = (dispatcher, unread) {
            dispatcher.tell(&self.shard);
        }
    }
}
