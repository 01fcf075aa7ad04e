//! What an attempt adds to its worker's load, and what it shows of that worker's health and speed.

use std::cell::Cell;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use otela_common::dialect::Api;
use otela_common::dialect::resume::Abilities;
use otela_common::{Candidate, Peer, Snapshot, Tier, Usage, span, ticks};

use super::blame::Client;
use super::context::Dispatcher;
use super::prefix::Forecast;
use super::queue;
use super::stored::{Background, Making};
use crate::message::body::Budget;
use crate::message::http::ReplyHeader;
use crate::message::watch::ReplyWatch;
use crate::message::{Blame, Fault, LLM, Piece, Retry};
use crate::rt;

const KEEPS_FAILING: &str = "its requests keep failing";

/// An attempt that counts as load on its worker. Dropping it releases the count, so that no way of
/// ending can leak it. It is boxed, since it is large and changes hands a dozen times.
pub(crate) struct InFlight {
    dispatcher: Rc<Dispatcher>,
    pub(crate) peer: Arc<Peer>,
    pub(super) key: u64,
    pub(crate) sent_at: u64,
    /// When its first token came, or its first byte if it is not streamed; zero before.
    pub(super) started_at: u64,
    /// What is left of the time to its first byte without the worker's own.
    pub(crate) network: u64,
    pub(super) streams: bool,
    pub(super) tier: Tier,
    /// Its worker was chosen for the model that the request names.
    pub(super) is_chosen_by_model: bool,
    /// What its worker can continue of that model.
    pub(super) continues: Abilities,
    pub(crate) watch: ReplyWatch,
    pub(super) awaits_token: bool,
    /// Its wait for that token counts as its worker's silence.
    is_listening: bool,
    /// Since when it has had only pings; zero if its latest piece was content.
    idle_since: u64,
    is_counted: bool,
    pub(super) client: Client,
    pub(super) forecast: Option<Forecast>,
    pub(super) making: Option<Box<Making>>,
    /// Set while its reply is a stream that may move to another worker.
    pub(super) moves: Option<Rc<Moves>>,
}

/// How a resumable stream tells its attempt where it has gone.
#[derive(Default)]
pub(super) struct Moves {
    /// It is looking for its next leg.
    pub(super) is_under_way: Cell<bool>,
    has_news: Cell<bool>,
    left_for: Cell<Option<Fault>>,
    next: Cell<Option<Box<InFlight>>>,
}

impl Moves {
    /// Its worker has failed it in this way.
    pub(super) fn leave(&self, fault: Fault) {
        self.left_for.set(Some(fault));
        self.has_news.set(true);
    }

    /// It goes on as this attempt.
    pub(super) fn arrive(&self, next: Box<InFlight>) {
        self.next.set(Some(next));
        self.has_news.set(true);
    }
}

impl InFlight {
    /// `may_be_silent` is whether a long wait would more likely be the request's nature than a hang.
    pub(super) fn begin(
        dispatcher: &Rc<Dispatcher>,
        candidate: &Candidate,
        (streams, may_be_silent): (bool, bool),
        now: u64,
    ) -> Box<Self> {
        let mut in_flight = Self::unwatched(dispatcher, &candidate.peer, now);
        (in_flight.key, in_flight.streams, in_flight.awaits_token) = (candidate.key, streams, true);
        in_flight.continues = candidate.continues;
        in_flight.is_listening = streams && !may_be_silent;
        if in_flight.is_listening {
            candidate.peer.load.health.begin_waiting(now);
        }
        in_flight
    }

    /// For a request whose client chose the peer: it counts as load, and nothing is judged by it.
    pub(crate) fn unwatched(dispatcher: &Rc<Dispatcher>, peer: &Arc<Peer>, now: u64) -> Box<Self> {
        peer.load.begin(now);
        Box::new(Self {
            dispatcher: Rc::clone(dispatcher),
            peer: Arc::clone(peer),
            key: 0,
            sent_at: now,
            started_at: 0,
            network: 0,
            streams: false,
            tier: Tier::Exact,
            is_chosen_by_model: false,
            continues: Abilities::NONE,
            watch: ReplyWatch::default(),
            awaits_token: false,
            is_listening: false,
            idle_since: 0,
            is_counted: true,
            client: Client::default(),
            forecast: None,
            making: None,
            moves: None,
        })
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        &self.dispatcher.state.budget
    }

    /// Takes a piece that is on its way to the client. It fails if an answer has had nothing but
    /// pings for longer than it could have been silent.
    pub(crate) fn saw(&mut self, piece: &Piece) -> Result<(), Fault> {
        self.follow_moves();
        let has_advanced = self.follow(piece);
        if piece.end {
            self.finish();
        } else if has_advanced {
            self.idle_since = 0;
        } else if self.is_counted && self.watch.api().is_some_and(Api::generates) {
            return self.saw_no_content();
        }
        Ok(())
    }

    /// Starts watching again, for a reply whose client is to get `first` in place of what has come.
    pub(super) fn watch_anew(&mut self, header: &ReplyHeader, first: Option<&Piece>) {
        self.watch = ReplyWatch::new(self.watch.api());
        self.watch.begin(header, self.streams);
        first.inspect(|piece| _ = self.watch.feed(&piece.data, piece.end));
    }

    /// Becomes the attempt that its stream is on now. The watch stays, since it follows what the
    /// client gets.
    #[inline]
    pub(crate) fn follow_moves(&mut self) {
        if self.moves.as_ref().is_some_and(|it| it.has_news.get()) {
            self.take_news();
        }
    }

    #[cold]
    fn take_news(&mut self) {
        let Some(moves) = self.moves.take() else {
            return;
        };
        moves.has_news.set(false);
        if let Some(fault) = moves.left_for.take() {
            self.was_cut(fault);
            self.release(true);
        }
        if let Some(mut next) = moves.next.take() {
            mem::swap(&mut self.watch, &mut next.watch);
            mem::swap(&mut self.making, &mut next.making);
            mem::swap(self, &mut next);
        }
        self.moves = Some(moves);
    }

    #[cold]
    fn saw_no_content(&mut self) -> Result<(), Fault> {
        let (limits, now) = (&self.dispatcher.state.limits, ticks(Instant::now()));
        if self.idle_since == 0 || rt::resumed_at().is_some() {
            self.idle_since = now;
        }
        let limit = match self.awaits_token {
            true => self.sent_at + span(limits.first_byte_timeout),
            false => self.idle_since + span(limits.stream_idle_timeout),
        };
        if self.is_listening {
            self.is_hung();
        }
        if now > limit {
            Err(Fault::Stalled)
        } else {
            Ok(())
        }
    }

    /// Whether a silent answer's engine is gone. vLLM can close its port, and end nothing that is open.
    pub(crate) fn is_abandoned(&self, silence: Duration) -> bool {
        let snapshot = self.dispatcher.state.snapshot();
        silence >= snapshot.routing.stall_timeout
            && self.watch.api().is_some_and(Api::generates)
            && !self.moves.as_ref().is_some_and(|it| it.is_under_way.get())
            && has_lost_engine(&snapshot, &self.peer, self.key)
    }

    /// Takes a piece that is held back. Returns whether it had content.
    pub(super) fn follow(&mut self, piece: &Piece) -> bool {
        self.follow_at(piece, || ticks(Instant::now()))
    }

    /// The same for a caller that knows the time.
    pub(super) fn follow_at(&mut self, piece: &Piece, now: impl Fn() -> u64 + Copy) -> bool {
        if let Some(making) = &mut self.making
            && (200..300).contains(&self.watch.status())
        {
            making.saw(&self.dispatcher, (&self.peer, self.key), &piece.data);
            if making.is_in_background() {
                // From here on its worker reports it as load.
                self.stop_counting(true);
            }
        }
        // Reading a response does not show that the engine can still make one.
        let has_advanced = self.watch.feed(&piece.data, piece.end);
        if has_advanced && (self.is_counted || self.making.is_some()) {
            if self.awaits_token {
                self.first_token(now());
            }
            if self.watch.uses_tokens() {
                self.peer.load.health.progressed(now);
            }
        }
        has_advanced
    }

    /// The reply that the client gets has come whole.
    pub(super) fn finish(&mut self) {
        match self.watch.failure() {
            // It is an error that was kept from an attempt, which has been settled already.
            _ if !self.is_counted => {}
            None if (200..300).contains(&self.watch.status()) && self.watch.uses_tokens() => {
                self.peer.load.health.succeeded();
                self.dispatcher.failing_clients.served(self.client);
            }
            Some(failure) if failure.may_be_the_engines() => self.blame_unless_repeated(),
            _ => {}
        }
        if self.is_counted && self.watch.status() >= 500 {
            self.peer.load.errors.add(ticks(Instant::now()));
        }
        self.excuse();
        self.release(true);
        self.moves = None;
    }

    /// What the reply has reported so far. A background response is counted at its own end.
    pub(crate) fn usage(&self) -> Option<Usage> {
        self.watch.usage().filter(|_| !self.is_in_background())
    }

    pub(crate) fn is_in_background(&self) -> bool {
        (self.making.as_ref()).is_some_and(|making| making.is_in_background())
    }

    /// The response that may run on, now that its reply is over.
    pub(crate) fn take_background(&mut self) -> Option<Background> {
        let making = self.making.take()?;
        making.into_background(&self.dispatcher, self.watch.usage())
    }

    /// What is left of it is no load, and nothing is judged by it.
    pub(super) fn stop_counting(&mut self, wakes_queue: bool) {
        self.release(wakes_queue);
        self.awaits_token = false;
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.is_counted && self.moves.is_none()
    }

    fn first_token(&mut self, now: u64) {
        let load = &self.peer.load;
        (self.awaits_token, self.started_at) = (false, now);
        load.observe_latency(now.saturating_sub(self.sent_at), now);
        if mem::take(&mut self.is_listening) {
            load.health.end_waiting(now);
        }
        if self.streams {
            self.forecast.inspect(|forecast| forecast.settle(load));
        }
    }

    /// The attempt has ended, and the client has had nothing of it.
    pub(super) fn failed(&mut self, fault: Fault) {
        if self.is_counted {
            self.penalize(fault);
        }
        if !matches!(fault, Fault::Cancelled | Fault::Stalled) {
            self.excuse();
        }
        // After "busy" nothing has come free, so waking the queue would only send it the same way.
        self.release(fault.retry() != Retry::Later);
    }

    /// The reply that the client was getting broke off.
    pub(crate) fn was_cut(&mut self, fault: Fault) {
        self.follow_moves();
        // A quiet WebSocket is as much the client's doing.
        let is_idle_socket = fault == Fault::Stalled && self.watch.status() == 101;
        if self.is_counted && !is_idle_socket {
            self.penalize(fault);
            if fault.blame() == Blame::Engine {
                self.blame_unless_repeated();
            }
        }
    }

    /// It has had an answer, if not content, so its wait was no silence.
    fn excuse(&self) {
        if self.is_listening {
            let now = ticks(Instant::now());
            (self.peer.load.health).excuse(now.saturating_sub(self.sent_at), now);
        }
    }

    /// Whether its worker has kept streams waiting too long without a token for any.
    pub(super) fn is_hung(&self) -> bool {
        if self.is_listening {
            self.peer.load.health.still_waiting(self.sent_at);
        }
        eject_if_silent(&self.dispatcher, &self.peer)
    }

    fn penalize(&self, fault: Fault) {
        if matches!(fault.blame(), Blame::Worker | Blame::Engine) {
            self.peer.load.errors.add(ticks(Instant::now()));
        }
        if fault.penalize(&self.peer.load.health, || ticks(Instant::now())) {
            note_ejection(&self.dispatcher, &self.peer, KEEPS_FAILING);
        }
    }

    fn blame_unless_repeated(&self) {
        if self
            .dispatcher
            .failing_clients
            .failed(self.client, self.key)
        {
            blame(&self.dispatcher, &self.peer);
        }
    }

    fn release(&mut self, frees_slot: bool) {
        if !mem::take(&mut self.is_counted) {
            return;
        }
        if mem::take(&mut self.is_listening) {
            self.peer.load.health.end_waiting(ticks(Instant::now()));
            eject_if_silent(&self.dispatcher, &self.peer);
        }
        self.peer.load.end();
        if frees_slot {
            queue::wake_fronts(&self.dispatcher.waiters);
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.release(true);
    }
}

/// Whether the worker with this `key` has lost an engine, and has no other.
pub(super) fn has_lost_engine(snapshot: &Snapshot, worker: &Peer, key: u64) -> bool {
    let service = snapshot.services.get(LLM);
    let mut offered = service.into_iter().flat_map(|it| &it.everyone.connected);
    (snapshot.peers.get(&worker.id)).is_some_and(|peer| peer.has_lost_engine)
        && !offered.any(|it| it.key == key)
}

/// Returns whether it has been silent for too long, also if that has ejected it already.
fn eject_if_silent(dispatcher: &Dispatcher, peer: &Peer) -> bool {
    let limit = dispatcher.state.snapshot().routing.stall_timeout;
    let (health, now) = (&peer.load.health, ticks(Instant::now()));
    if rt::resumed_at().is_some() {
        // This node was not listening, so the silence starts anew.
        health.progressed(|| now);
    }
    if health.eject_if_silent(span(limit), now) {
        let cause = format!("it has sent no token for {limit:?}");
        note_ejection(dispatcher, peer, &cause);
    }
    health.silence(now) >= span(limit)
}

/// Counts an engine's failure against its worker.
pub(super) fn blame(dispatcher: &Dispatcher, peer: &Peer) {
    if peer.load.health.failed(ticks(Instant::now())) {
        note_ejection(dispatcher, peer, KEEPS_FAILING);
    }
}

fn note_ejection(dispatcher: &Dispatcher, peer: &Peer, cause: &str) {
    let counters = dispatcher.state.control.counters();
    counters.ejections.fetch_add(1, Relaxed);
    tracing::warn!("Ejected worker {} for now: {cause}", peer.name);
}
