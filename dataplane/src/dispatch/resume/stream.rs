//! The source of a resumable reply. It passes on one leg, and finds the next when that breaks,
//! stalls or is handed back. The old leg is dropped only once the new one has opened rightly, so a
//! stream that cannot move fares as it would without resuming.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use otela_common::Peer;
use otela_common::dialect::resume::{Abilities, Interruption, Obstacle};

use super::legs::{Leg, Legs, fault_of};
use crate::dispatch::in_flight::{InFlight, Moves, has_lost_engine};
use crate::message::splice::{Cut, Sequel, Splice};
use crate::message::{Fault, Piece, Pipe};
use crate::rt::{Buf, Deadline};
use crate::transport::link::Omen;
use crate::worker::Source;

/// A silent stream looks this often at whether it should move, or four times in a `stall_timeout`.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

type Search = Pin<Box<dyn Future<Output = Result<(Leg, Box<Cut>), Obstacle>>>>;

pub(super) struct Stream {
    legs: Rc<Legs>,
    splice: Splice,
    source: Source,
    /// The leg's worker, and its key.
    worker: (Arc<Peer>, u64),
    /// What the first leg's worker can continue, and what this one's can.
    continues: [Abilities; 2],
    moves: Rc<Moves>,
    state: State,
    /// It is not to move any more.
    has_given_up: bool,
    /// It has seen that its worker hands streams back.
    is_handed_back: bool,
    next_check: Deadline,
    /// The splice's progress at the last check, and how long that has stood still.
    silence: (u64, Duration),
}

enum State {
    Flowing,
    /// The leg has ended badly. `None` means that its bytes say so.
    Broken(Option<Fault>),
    Moving(Box<Move>),
    /// The client is to be cut off.
    Failed(Fault),
}

struct Move {
    search: Search,
    cause: Interruption,
    /// What the old leg's source has failed with.
    fault: Option<Fault>,
    since: Instant,
}

impl Stream {
    pub(super) fn new(legs: Rc<Legs>, source: Source, in_flight: &mut InFlight) -> Self {
        legs.prepare_links();
        Self {
            splice: Splice::new(legs.api),
            source,
            worker: (Arc::clone(&in_flight.peer), in_flight.key),
            continues: [in_flight.continues; 2],
            moves: Rc::clone(in_flight.moves.insert(Rc::default())),
            state: State::Flowing,
            has_given_up: false,
            is_handed_back: false,
            next_check: Deadline::after(check_interval(&legs)),
            silence: (0, Duration::ZERO),
            legs,
        }
    }

    /// Takes a piece of the leg, and returns the client's, if it is to get one now.
    #[inline]
    pub(super) fn take(&mut self, piece: Piece) -> Option<Piece> {
        let splice = &mut self.splice;
        let (mut data, is_kept) =
            (self.legs.kept).record(|said| (splice.feed(piece, said), splice.held_bytes()));
        if (!is_kept || self.splice.obstacle().is_some()) && !self.has_given_up {
            let held = self.give_up(Obstacle::Memory);
            data.put(&held);
        }
        if self.splice.failure().is_some() {
            self.state = State::Broken(None);
        }
        self.piece_of(data)
    }

    #[inline]
    fn piece_of(&mut self, data: Buf) -> Option<Piece> {
        if self.splice.is_stuck() {
            self.state = State::Failed(Fault::Broken);
        }
        let end = self.splice.has_ended();
        (end || !data.is_empty()).then_some(Piece { data, end })
    }

    /// `obstacle` is the reason, unless the splice has one. Returns what has been held back.
    #[cold]
    fn give_up(&mut self, obstacle: Obstacle) -> Buf {
        let obstacle = self.splice.obstacle().unwrap_or(obstacle);
        self.has_given_up = true;
        self.legs.record.note(obstacle);
        self.legs.close();
        self.splice.give_up(obstacle)
    }

    /// Lets the client have the leg as it is. `fault` is what its source has failed with.
    fn stay(&mut self, obstacle: Obstacle, fault: Option<Fault>) -> Option<Piece> {
        self.state = fault.map_or(State::Flowing, State::Failed);
        let held = (!self.has_given_up).then(|| self.give_up(obstacle));
        self.piece_of(held?)
    }

    /// Ready when a leg that has not broken should be left, and why.
    #[inline]
    fn poll_doubt(&mut self, cx: &mut Context<'_>) -> Poll<Interruption> {
        if self.has_given_up {
            return Poll::Pending;
        }
        let omen = match &self.source {
            Source::Worker(stream) => stream.session().omen.get(),
            _ => None,
        };
        if omen == Some(Omen::Leaving) && !std::mem::replace(&mut self.is_handed_back, true) {
            return Poll::Ready(Interruption::HandedBack);
        }
        while self.next_check.poll(cx).is_ready() {
            if let Some(cause) = self.check(omen) {
                return Poll::Ready(cause);
            }
        }
        Poll::Pending
    }

    #[cold]
    fn check(&mut self, omen: Option<Omen>) -> Option<Interruption> {
        let (interval, (progress, silence)) = (check_interval(&self.legs), &mut self.silence);
        self.next_check.set(interval);
        self.legs.prepare_links();
        match std::mem::replace(progress, self.splice.progress()) == *progress {
            true => *silence += interval,
            false => *silence = Duration::ZERO,
        }
        let snapshot = self.legs.dispatcher.state.snapshot();
        let is_in_doubt = || {
            omen == Some(Omen::Silent) || has_lost_engine(&snapshot, &self.worker.0, self.worker.1)
        };
        // Another engine would take as long to read the prompt.
        let has_stalled = self.splice.has_begun() && *silence >= snapshot.routing.stall_timeout;
        if has_stalled || (!silence.is_zero() && is_in_doubt()) {
            return Some(Interruption::Stalled);
        }
        self.is_handed_back.then_some(Interruption::HandedBack)
    }

    /// Begins to look for the next leg. Returns a piece if there is to be none.
    #[cold]
    fn begin_move(&mut self, cause: Interruption, broke_with: Option<Fault>) -> Option<Piece> {
        let splice = &mut self.splice;
        let cut = match (self.legs).with_request(|request, said| splice.sequel(request, said)) {
            Ok(Sequel::Leg(cut)) if cut.may_be_apart(self.continues[0]) => {
                return self.stay(Obstacle::Request, broke_with);
            }
            Ok(Sequel::Leg(cut)) => cut,
            Ok(Sequel::End(data)) => return Some(Piece { data, end: true }),
            Err(obstacle) => return self.stay(obstacle, broke_with),
        };
        let fault = match cause {
            Interruption::HandedBack => Fault::Draining,
            Interruption::Stalled => Fault::Stalled,
            _ => (broke_with.or(self.splice.failure().map(fault_of))).unwrap_or(Fault::Broken),
        };
        self.legs.leave(self.worker.1, self.continues[1], fault);
        let is_silent = self.splice.has_begun() && self.silence.0 == self.splice.progress();
        (self.legs).note_silence(self.silence.1 * u32::from(is_silent));
        if has_broken(cause) {
            self.moves.leave(fault);
        } else if !self.legs.has_free_worker(&cut) {
            self.legs.stay(self.worker.1);
            return None;
        }
        self.moves.is_under_way.set(true);
        self.state = State::Moving(Box::new(Move {
            search: Box::pin(Rc::clone(&self.legs).next(cut, fault, !has_broken(cause))),
            cause,
            fault: broke_with,
            since: Instant::now(),
        }));
        None
    }

    #[cold]
    fn end_move(&mut self, way: &Move, found: Result<(Leg, Box<Cut>), Obstacle>) -> Option<Piece> {
        self.moves.is_under_way.set(false);
        let (mut leg, cut) = match found {
            Ok(found) => found,
            // The old leg may yet go on, and another worker may yet come.
            Err(Obstacle::NoWorker | Obstacle::RetryBudget) if !has_broken(way.cause) => {
                self.legs.stay(self.worker.1);
                if way.fault.is_some() || self.splice.failure().is_some() {
                    self.state = State::Broken(way.fault);
                }
                return None;
            }
            Err(obstacle) => return self.stay(obstacle, way.fault),
        };
        let Some((first, source)) = leg.reply.take_body(leg.in_flight.budget()) else {
            return self.stay(Obstacle::Refused, way.fault);
        };
        let pause = way.since.elapsed();
        (self.legs.record).count_leg(pause, &self.worker.0, cut.prefill_tokens());
        self.legs.metrics.stats().record_resumed(way.cause, pause);
        if way.cause == Interruption::Stalled {
            self.moves.leave(Fault::Stalled);
        }
        (self.source, self.is_handed_back) = (source, false);
        self.worker = (Arc::clone(&leg.in_flight.peer), leg.in_flight.key);
        self.continues[1] = leg.in_flight.continues;
        self.moves.arrive(leg.in_flight);
        self.splice.join(*cut);
        self.silence.1 = Duration::ZERO;
        self.take(first)
    }

    /// One step of a stream that is not simply flowing.
    #[cold]
    fn poll_trouble(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Piece>, Fault>> {
        Poll::Ready(Ok(
            match std::mem::replace(&mut self.state, State::Flowing) {
                State::Flowing => None,
                State::Failed(fault) => return Poll::Ready(Err(fault)),
                State::Broken(Some(fault)) if self.has_given_up => return Poll::Ready(Err(fault)),
                State::Broken(fault) => {
                    let cause = match fault {
                        Some(Fault::LinkLost | Fault::Paused) => Interruption::WorkerLost,
                        _ => Interruption::EngineFailed,
                    };
                    let piece = self.begin_move(cause, fault);
                    if let State::Moving(_) = self.state {
                        // The old leg is to be settled before the next worker is chosen.
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    piece
                }
                State::Moving(mut way) => match way.search.as_mut().poll(cx) {
                    Poll::Ready(found) => self.end_move(&way, found),
                    Poll::Pending => ready!(self.poll_old_leg(way, cx)),
                },
            },
        ))
    }

    /// A leg that has only been silent may go on while the next is sought, which calls the move off.
    fn poll_old_leg(&mut self, mut way: Box<Move>, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        let is_open = way.fault.is_none() && self.splice.failure().is_none();
        let (progress, mut taken) = (self.splice.progress(), Poll::Pending);
        if way.cause == Interruption::Stalled && is_open {
            match self.source.poll_recv(cx) {
                Poll::Ready(Ok(piece)) => taken = Poll::Ready(self.take(piece)),
                Poll::Ready(Err(fault)) => way.fault = Some(as_break(fault)),
                Poll::Pending => {}
            }
        }
        if self.splice.progress() == progress && !self.has_given_up && !self.splice.has_ended() {
            self.state = State::Moving(way);
        } else {
            self.moves.is_under_way.set(false);
            self.legs.stay(self.worker.1);
        }
        taken
    }
}

impl Pipe for Stream {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        loop {
            let piece = match self.state {
                State::Flowing => match self.source.poll_recv(cx) {
                    Poll::Ready(Ok(piece)) => self.take(piece),
                    Poll::Ready(Err(fault)) => {
                        self.state = State::Broken(Some(as_break(fault)));
                        None
                    }
                    Poll::Pending => {
                        let cause = ready!(self.poll_doubt(cx));
                        self.begin_move(cause, None)
                    }
                },
                _ => ready!(self.poll_trouble(cx))?,
            };
            if let Some(piece) = piece {
                if piece.end {
                    self.legs.close();
                }
                return Poll::Ready(Ok(piece));
            }
        }
    }

    /// Nothing flows towards the engine.
    fn send(&mut self, _piece: Piece) {}

    fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn progress(&self) -> u64 {
        self.source.progress()
    }
}

/// From a worker, any other reason would say that no engine has had the request.
fn as_break(fault: Fault) -> Fault {
    match fault {
        Fault::LinkLost | Fault::Paused | Fault::Stalled => fault,
        _ => Fault::Broken,
    }
}

/// Whether the old leg is over, whatever comes of the move.
fn has_broken(cause: Interruption) -> bool {
    matches!(cause, Interruption::WorkerLost | Interruption::EngineFailed)
}

fn check_interval(legs: &Legs) -> Duration {
    let stall_timeout = legs.dispatcher.state.snapshot().routing.stall_timeout;
    (stall_timeout / 4).clamp(Duration::from_millis(10), CHECK_INTERVAL)
}
