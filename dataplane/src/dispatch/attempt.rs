//! Attempts: each runs from a chosen worker to the start of its reply.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use otela_common::Peer;
use otela_common::dialect::{Api, Cause, Sdk};
use smallvec::SmallVec;

use super::hold::{self, Held};
use super::in_flight::InFlight;
use super::machine::{Context, Machine};
use super::target::Target;
use crate::message::http::ReplyHeader;
use crate::message::scan::Text;
use crate::message::{Fault, LLM, Refusal, Style};
use crate::transport::link::SendOptions;
use crate::worker::{self, JobSpec, Reply, Source, Subscriber};

/// The attempts that one request has running. One at a time needs no allocation.
pub(super) struct Attempts<'p, F> {
    inline: Pin<&'p mut Option<F>>,
    running: SmallVec<[Attempt<F>; 1]>,
}

/// One attempt. Dropping it cancels the engine's work.
pub(super) struct Attempt<F> {
    stage: Stage<F>,
    pub(super) in_flight: Box<InFlight>,
}

enum Stage<F> {
    /// Its future is [`Attempts::inline`].
    Inline,
    Boxed(Pin<Box<F>>),
    Held(Box<Held>),
    Answered,
}

impl<'p, F> Attempts<'p, F> {
    pub(super) fn new(inline: Pin<&'p mut Option<F>>) -> Self {
        let running = SmallVec::new();
        Self { inline, running }
    }

    pub(super) fn start(&mut self, in_flight: Box<InFlight>, ask: impl FnOnce() -> F) {
        let stage = if self.inline.is_none() {
            self.inline.set(Some(ask()));
            Stage::Inline
        } else {
            Stage::Boxed(Box::pin(ask()))
        };
        self.running.push(Attempt { stage, in_flight });
    }

    pub(super) fn get(&mut self, worker: u64) -> Option<&mut Attempt<F>> {
        self.running
            .iter_mut()
            .find(|it| it.in_flight.key == worker)
    }

    /// Ends an attempt, and returns what still counts it against its worker.
    pub(super) fn take(&mut self, worker: u64) -> Option<Box<InFlight>> {
        let at = self
            .running
            .iter()
            .position(|it| it.in_flight.key == worker)?;
        // An attempt is large, and `swap_remove` would swap the only one with itself.
        let last = self.running.len() - 1;
        if at != last {
            self.running.swap(at, last);
        }
        let Attempt { stage, in_flight } = self.running.pop()?;
        if let Stage::Inline = stage {
            self.inline.set(None);
        }
        Some(in_flight)
    }

    /// The next answer, with its worker's key.
    pub(super) fn poll(
        &mut self,
        task: &mut task::Context<'_>,
    ) -> Poll<(u64, Result<Box<Reply>, Fault>)>
    where
        F: Future<Output = Result<Box<Reply>, Fault>>,
    {
        for Attempt { stage, in_flight } in &mut self.running {
            let polled = match (&mut *stage, self.inline.as_mut().as_pin_mut()) {
                (Stage::Inline, Some(future)) => future.poll(task).map_ok(Some),
                (Stage::Boxed(future), _) => future.as_mut().poll(task).map_ok(Some),
                (Stage::Held(held), _) => held.poll(in_flight, task).map_ok(|()| None),
                _ => Poll::Pending,
            };
            let Poll::Ready(answer) = polled else {
                continue;
            };
            let held = match std::mem::replace(stage, Stage::Answered) {
                Stage::Held(held) => Some(held),
                Stage::Inline => {
                    self.inline.set(None);
                    None
                }
                _ => None,
            };
            let reply = |new: Option<_>| new.or_else(|| Some(held?.reply)).ok_or(Fault::Broken);
            return Poll::Ready((in_flight.key, answer.and_then(reply)));
        }
        Poll::Pending
    }
}

impl<F> Attempt<F> {
    /// Judges the start of a reply. `None` means that it is held back, and will come again. After
    /// a fault, `reply` is left if it is an error that the client could be given.
    pub(super) fn read(
        &mut self,
        reply: &mut Option<Box<Reply>>,
        machine: &Machine,
        cx: &Context<'_>,
    ) -> Option<Result<(), Fault>> {
        let in_flight = &mut self.in_flight;
        if let Some(begun) = reply.as_ref().filter(|_| in_flight.watch.status() == 0) {
            if let Some(held) = begun.header.held_micros.filter(|_| !in_flight.peer.is_self) {
                let away = cx.now.saturating_sub(in_flight.sent_at);
                in_flight.network = away.saturating_sub(u64::from(held) * 1000);
            }
            in_flight.watch.begin(&begun.header, in_flight.streams);
            (begun.first()).inspect(|piece| _ = in_flight.follow_at(piece, || cx.now));
            if !begun.has_ended() && Held::is_needed(in_flight, machine.is_contested()) {
                let is_kept_alive = cx.routing.stream_keep_alive.is_some()
                    && in_flight.streams
                    && in_flight.watch.api().is_some_and(Api::generates);
                let held = Held::new(reply.take()?, machine.is_contested(), is_kept_alive, cx.now);
                self.stage = Stage::Held(held);
                return None;
            }
        }
        let Some(fault) = hold::fault_of(&in_flight.watch, || machine.may_resend(cx)) else {
            return Some(Ok(()));
        };
        // Half an answer would pass for a whole one.
        reply.take_if(|_| (in_flight.watch.failure()).is_some_and(|it| it.cause == Cause::Aborted));
        Some(Err(fault))
    }
}

/// Sends the request to `peer`, which was chosen for `group`.
#[allow(
    clippy::manual_async_fn,
    reason = "an async fn stores its arguments twice"
)]
pub(super) fn ask(
    target: &Target<'_>,
    peer: Arc<Peer>,
    group: Text,
    options: SendOptions,
) -> impl Future<Output = Result<Box<Reply>, Fault>> {
    async move {
        let mut reply = if peer.is_self {
            match Box::pin(ask_own_engine(target, &group, options)).await {
                Ok(begun) => Reply::new(begun),
                Err(refusal) => return own_refusal(refusal),
            }
        } else {
            let (dispatcher, request) = (target.dispatcher, target.call.request);
            let header = dispatcher.header_for_peer(
                request,
                target.call.principal,
                Some(target.call.service),
                target.call.rest,
            );
            let asked = dispatcher
                .links
                .ask(&peer, header, request.body.edited(), &group, options);
            let (header, stream) = asked.await?;
            Reply::new((header, Source::Worker(stream)))
        };
        let hold = target.call.service == LLM || reply.header.status == 503;
        reply.start(hold).await?;
        Ok(reply)
    }
}

async fn ask_own_engine(
    target: &Target<'_>,
    group: &[u8],
    options: SendOptions,
) -> Result<(ReplyHeader, Source), Refusal> {
    let worker = &target.dispatcher.worker;
    let dispatcher = Some(Subscriber::own(&worker.reporter));
    let spec = JobSpec {
        options,
        dispatcher,
    };
    worker::call_engine(worker, target.call, group, spec).await
}

/// What another worker would have sent for the same refusal.
fn own_refusal(refusal: Refusal) -> Result<Box<Reply>, Fault> {
    match refusal.fault() {
        Some(fault) => Err(fault),
        None => Ok(Reply::refusal(refusal, Style::Sdk(Sdk::OpenAi))),
    }
}
