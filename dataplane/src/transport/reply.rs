//! Passes a reply from where it comes from to whoever asked, one piece at a time.
//!
//! A piece is taken only when the one before has been handed on. So nothing is ever held back to
//! wait for more, and a slow reader holds up its own stream and no other.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::engine::{self, ReplySink};
use super::link;
use crate::message::body::Budget;
use crate::message::http::ReplyHeader;
use crate::message::{Caller, Fault, Piece, Pipe, Refusal, Style};
use crate::rt::{Buf, Deadline};

/// After a WebSocket client has stopped sending, the engine has this long to finish.
const TUNNEL_CLOSE_PATIENCE: Duration = Duration::from_secs(1);
/// An observer is asked this often whether a silent reply is worth waiting for.
const SILENCE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Follows a reply that is under way, and can end it.
pub(crate) trait Observer {
    /// Called before the piece is passed on. It may take bytes out of it.
    fn saw(&mut self, piece: &mut Piece) -> Result<(), Fault>;
    /// Whether the caller may have no more of the reply. If not, it wakes the task when that changes.
    fn forbids(&self, cx: &Context<'_>) -> bool;
    /// Called whenever the reply has to wait.
    fn waits(&mut self);
    /// Whether a reply that has been silent for so long will not go on.
    fn gives_up(&self, silence: Duration) -> bool;
}

/// Where a reply comes from. Dropping it before the reply's end cancels the engine's work.
pub(crate) enum Source<S> {
    Worker(link::Stream),
    Engine(Box<engine::Exchange<S>>),
    /// One of those after another, as one reply.
    Resumable(Box<dyn Pipe>),
}

macro_rules! with_source {
    ($source:expr, $pipe:ident => $call:expr) => {
        match $source {
            Source::Worker($pipe) => $call,
            Source::Engine($pipe) => $call,
            Source::Resumable($pipe) => $call,
        }
    };
}

impl<S: ReplySink> Pipe for Source<S> {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        with_source!(self, pipe => pipe.poll_recv(cx))
    }

    fn send(&mut self, piece: Piece) {
        with_source!(self, pipe => pipe.send(piece));
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        with_source!(self, pipe => pipe.poll_flush(cx))
    }

    fn progress(&self) -> u64 {
        with_source!(self, pipe => pipe.progress())
    }
}

/// A reply that has begun, and that the caller has not seen yet. It is boxed, since it is large and
/// changes hands a dozen times.
pub(crate) struct Reply<S> {
    pub(crate) header: ReplyHeader,
    first: Option<Piece>,
    source: Option<Source<S>>,
}

impl<S: ReplySink> Reply<S> {
    /// A whole reply of our own.
    pub(crate) fn whole(header: ReplyHeader, data: Buf) -> Box<Self> {
        Box::new(Self {
            header,
            first: Some(Piece { data, end: true }),
            source: None,
        })
    }

    /// The same for an error.
    pub(crate) fn refusal(refusal: Refusal, style: Style) -> Box<Self> {
        let (header, data) = refusal.into_parts(style);
        Self::whole(header, data)
    }

    /// A reply of which only the header has come.
    pub(crate) fn new((header, source): (ReplyHeader, Source<S>)) -> Box<Self> {
        Box::new(Self {
            header,
            first: None,
            source: Some(source),
        })
    }

    /// Takes the first piece if it has come, and with `hold` waits for it. Some engines send their
    /// headers before they have done any work, and until the caller has a byte a failure can still
    /// be retried.
    pub(crate) fn start(&mut self, hold: bool) -> impl Future<Output = Result<(), Fault>> {
        poll_fn(move |cx| {
            match self.source.as_mut().ok_or(Fault::Broken)?.poll_recv(cx)? {
                Poll::Ready(piece) => self.first = Some(piece),
                Poll::Pending if hold && self.header.status != 101 => return Poll::Pending,
                Poll::Pending => {}
            }
            Poll::Ready(Ok(()))
        })
    }

    pub(crate) fn first(&self) -> Option<&Piece> {
        self.first.as_ref()
    }

    pub(crate) fn first_mut(&mut self) -> Option<&mut Piece> {
        self.first.as_mut()
    }

    /// Whether all of it is in [`first`](Self::first).
    pub(crate) fn has_ended(&self) -> bool {
        self.first.as_ref().is_some_and(|piece| piece.end)
    }

    /// Adds the next piece to what is held back. The reply must not have ended.
    pub(crate) fn poll_hold(
        &mut self,
        cx: &mut Context<'_>,
        observe: impl FnOnce(&Piece),
    ) -> Poll<Result<(), Fault>> {
        let piece = ready!(self.source.as_mut().ok_or(Fault::Broken)?.poll_recv(cx))?;
        observe(&piece);
        let held = self.first.get_or_insert_default();
        held.data.put(&piece.data);
        held.end = piece.end;
        Poll::Ready(Ok(()))
    }

    /// Frees its slot on this node's own engine, for an error that is put aside.
    pub(crate) fn release_slot(&mut self) {
        if let Some(Source::Engine(exchange)) = &mut self.source {
            exchange.sink = None;
        }
    }

    /// Lets a long reply from a distant worker come faster.
    pub(crate) fn widen_within(&mut self, budget: &Arc<Budget>) {
        if let Some(Source::Worker(stream)) = &mut self.source {
            stream.widen_within(budget);
        }
    }

    /// Takes what has come of it and its source, for someone who passes them on.
    pub(crate) fn take_body(&mut self, budget: &Arc<Budget>) -> Option<(Piece, Source<S>)> {
        if let Some(Source::Worker(stream)) = &self.source {
            stream.commit();
        }
        self.widen_within(budget);
        let source = self.source.take()?;
        Some((self.first.take().unwrap_or_default(), source))
    }

    /// Gives it others in their place.
    pub(crate) fn set_body(&mut self, first: Option<Piece>, source: Source<S>) {
        (self.first, self.source) = (first, Some(source));
    }

    /// Gives the caller the header and the first piece.
    pub(crate) fn begin(
        &mut self,
        caller: &mut impl Caller,
        served_by: Option<&str>,
        budget: &Arc<Budget>,
    ) -> Transfer<S> {
        let has_ended = self.has_ended();
        if let (Some(Source::Worker(stream)), false) = (&mut self.source, has_ended) {
            stream.commit();
            stream.widen_within(budget);
        }
        caller.begin(&self.header, served_by);
        let down = Pump { has_ended };
        if let Some(piece) = self.first.take().filter(|it| it.end || !it.data.is_empty()) {
            caller.send(piece);
        }
        Transfer {
            source: self.source.take(),
            down,
            up: (self.header.status == 101).then(Pump::default),
        }
    }
}

/// A reply under way.
pub(crate) struct Transfer<S> {
    source: Option<Source<S>>,
    down: Pump,
    /// After an upgrade, bytes also flow from the caller.
    up: Option<Pump>,
}

impl<S: ReplySink> Transfer<S> {
    /// Whether it is this node's own, such as a refusal.
    pub(crate) fn is_own(&self) -> bool {
        self.source.is_none()
    }

    /// Runs the reply to its end. `Fault::Cancelled` means that the caller left or stalled.
    pub(crate) async fn finish(
        &mut self,
        caller: &mut impl Caller,
        deadline: &mut Deadline,
        mut idle_limit: Duration,
        observer: &mut impl Observer,
    ) -> Result<(), Fault> {
        let (mut progress, mut checks) = (None, 0);
        let outcome = poll_fn(|cx| {
            let Some(source) = &mut self.source else {
                let flushed = caller.poll_flush(cx);
                if progress.replace(caller.progress()) != Some(caller.progress()) {
                    deadline.set(idle_limit);
                }
                return deadline
                    .bound(cx, flushed)
                    .map(|done| done.unwrap_or(Err(Fault::Cancelled)));
            };
            if observer.forbids(cx) {
                return Poll::Ready(Err(Fault::Cancelled));
            }
            let caller_has_ended = self.up.as_ref().is_some_and(|up| up.has_ended);
            if let Some(up) = &mut self.up {
                // If the engine has stopped reading, what it has sent must still be passed on.
                if let Poll::Ready(Err(Side::From(_))) = up.poll(cx, caller, source, |_| Ok(())) {
                    return Poll::Ready(Err(Fault::Cancelled));
                }
                if up.has_ended && !caller_has_ended {
                    idle_limit = TUNNEL_CLOSE_PATIENCE;
                    progress = None;
                }
            }
            if let Poll::Ready(outcome) = self
                .down
                .poll(cx, source, caller, |piece| observer.saw(piece))
            {
                return Poll::Ready(outcome.map_err(|side| match side {
                    Side::From(Fault::Cancelled) => Fault::Broken,
                    Side::From(fault) => fault,
                    Side::To(fault) => fault,
                }));
            }
            observer.waits();
            // A client may close the moment that it has the last byte.
            if self.up.is_none() && !self.down.has_ended && caller.poll_gone(cx).is_ready() {
                return Poll::Ready(Err(Fault::Cancelled));
            }
            let reached = caller.progress() + source.progress();
            if progress.replace(reached) != Some(reached) {
                deadline.set(idle_limit.min(SILENCE_CHECK_INTERVAL));
                checks = 0;
            }
            loop {
                ready!(deadline.poll(cx));
                checks += 1;
                let silence = SILENCE_CHECK_INTERVAL * checks;
                // A reply that its caller holds up may have come whole already.
                if silence >= idle_limit
                    || (observer.gives_up(silence) && caller.poll_flush(cx).is_ready())
                {
                    break;
                }
                deadline.set((idle_limit - silence).min(SILENCE_CHECK_INTERVAL));
            }
            Poll::Ready(Err(match caller.poll_flush(cx) {
                Poll::Ready(Ok(())) if !caller_has_ended => Fault::Stalled,
                _ => Fault::Cancelled,
            }))
        });
        let outcome = outcome.await;
        self.source = None;
        outcome.inspect_err(|fault| caller.abort(*fault))
    }
}

/// Which end of a pump failed.
enum Side {
    From(Fault),
    To(Fault),
}

#[derive(Default)]
struct Pump {
    has_ended: bool,
}

impl Pump {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Pipe,
        to: &mut impl Pipe,
        mut observe: impl FnMut(&mut Piece) -> Result<(), Fault>,
    ) -> Poll<Result<(), Side>> {
        loop {
            ready!(to.poll_flush(cx)).map_err(Side::To)?;
            if self.has_ended {
                return Poll::Ready(Ok(()));
            }
            let mut piece = ready!(from.poll_recv(cx)).map_err(Side::From)?;
            observe(&mut piece).map_err(Side::From)?;
            self.has_ended = piece.end;
            if piece.end || !piece.data.is_empty() {
                to.send(piece);
            }
        }
    }
}
