//! Passes a reply or a refusal to its caller, and counts it.

use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use super::access_log::Line;
use super::background::{self, Remains};
use super::context::{Incoming, Server};
use super::journal::Journal;
use super::meter::Meter;
use super::trace::Tracer;
use crate::auth::{BackgroundLease, Credential};
use crate::dispatch::{InFlight, RequestMetrics};
use crate::message::watch::ReplyWatch;
use crate::message::{CLIENT_LEFT, Caller, Completed, Fault, Piece, Refusal, Style};
use crate::rt::{Buf, Deadline};
use crate::state::Work;
use crate::transport::Observer;
use crate::worker::{Reply, Transfer};

/// What is held until a reply has been delivered.
pub(crate) struct Delivery {
    /// `None` if a drain does not wait for this request.
    pub(super) work: Option<Work>,
    pub(super) metrics: Option<RequestMetrics>,
    pub(super) in_flight: Option<Box<InFlight>>,
    credential: Credential,
    background_lease: Option<BackgroundLease>,
    /// Set until the tokens of a request with a key have been charged.
    pub(super) meter: Option<Box<Meter>>,
    pub(super) journal: Option<Box<Journal>>,
    /// Set if a client of this node's own port asks for an engine.
    pub(super) tracer: Option<Tracer>,
    /// The reply has had its last event or an engine's error, and has not ended yet.
    lacks_only_its_end: bool,
}

impl Delivery {
    pub(crate) fn new(server: &Server, incoming: Option<&Incoming>, work: Option<Work>) -> Self {
        Self {
            work,
            metrics: None,
            in_flight: None,
            credential: Credential::Anonymous,
            background_lease: None,
            meter: None,
            journal: Journal::open(server, incoming),
            tracer: None,
            lacks_only_its_end: false,
        }
    }

    /// From here on there is no retry, so a long reply does not hold its request's body. Only the
    /// key's count of open requests is kept.
    pub(crate) fn release_request(&mut self, mut incoming: Box<Incoming>) {
        self.credential = std::mem::take(&mut incoming.principal.credential);
    }

    fn line(&mut self) -> Option<&mut Line> {
        self.journal.as_mut()?.line.as_deref_mut()
    }

    /// What follows the reply, if this node dispatched it or logs it.
    fn watch(&self) -> Option<&ReplyWatch> {
        match (&self.metrics, &self.in_flight) {
            (Some(_), Some(in_flight)) => Some(&in_flight.watch),
            _ => Some(&self.journal.as_ref()?.watch),
        }
    }

    /// Called before a piece is passed on, so that a client that has it finds it counted.
    fn passing(&mut self, piece: &mut Piece) {
        match (&mut self.metrics, &self.in_flight, &mut self.journal) {
            (Some(metrics), Some(in_flight), _) => metrics.follow(in_flight),
            (_, _, Some(journal)) => _ = journal.watch.feed(&piece.data, piece.end),
            _ => {}
        }
        if let Some(mut meter) = self.meter.take() {
            self.watch().inspect(|watch| meter.pass(piece, watch));
            self.meter = Some(meter);
            if piece.end {
                self.charge(Ok(()));
            }
        }
        if let Some(line) = self.line() {
            line.reply_bytes += piece.data.len() as u64;
        }
        self.lacks_only_its_end = !piece.end && self.watch().is_some_and(ReplyWatch::is_done);
        if piece.end {
            self.release_key();
        }
    }

    /// Charges the key for the reply so far, unless that is a background response's, which goes on.
    fn charge(&mut self, outcome: Result<(), Fault>) {
        let (metrics, in_flight) = (self.metrics.as_ref(), self.in_flight.as_deref());
        let Some(meter) = &mut self.meter else {
            return;
        };
        if let Some(metrics) = metrics {
            meter.payer.group = Some(Arc::clone(&metrics.group));
            meter.earlier_legs = metrics.take_earlier_legs();
        }
        if let Some(in_flight) = in_flight {
            meter.payer.worker = Some(Arc::clone(&in_flight.peer));
        }
        let Some(mut meter) =
            (self.meter).take_if(|_| !in_flight.is_some_and(InFlight::is_in_background))
        else {
            return;
        };
        let was_sent = metrics.map_or(meter.payer.group.is_some(), RequestMetrics::was_running);
        match self.watch().filter(|watch| watch.status() > 0) {
            Some(watch) => meter.charge_reply(watch, outcome.is_ok()),
            // Its client left while an engine was at work on it.
            None if outcome == Err(Fault::Cancelled) && was_sent => meter.charge(None, false, 0),
            None => {}
        }
    }

    /// A background response goes on counting against its key.
    fn release_key(&mut self) {
        if (self.in_flight.as_deref()).is_some_and(InFlight::is_in_background)
            && let Some(lease) = self.credential.lease()
        {
            self.background_lease = Some(BackgroundLease::take(lease.key()));
        }
        self.credential = Credential::Anonymous;
    }

    /// Records the request's end. `outcome` is the status of a reply that was delivered whole.
    fn close(&mut self, server: &Server, outcome: Result<u16, Fault>) {
        let status = match outcome {
            Ok(status) => status,
            Err(Fault::Cancelled) => CLIENT_LEFT,
            Err(Fault::Busy | Fault::Outdated | Fault::Draining) => 503,
            Err(Fault::Denied(_)) => 403,
            Err(_) => 502,
        };
        if self.meter.is_some() {
            self.charge(outcome.and(Err(Fault::Broken)));
        }
        let (ended, detours) = (
            Instant::now(),
            self.metrics.as_mut().and_then(|it| it.detours.take()),
        );
        let (metrics, in_flight) = (self.metrics.as_ref(), self.in_flight.as_deref());
        let worker = in_flight.map(|in_flight| &in_flight.peer);
        let worker = worker.or_else(|| metrics?.last_worker.as_ref());
        let completed = Completed {
            status,
            ended,
            worker: worker.map(|peer| &*peer.name),
            usage: in_flight.and_then(InFlight::usage),
            dispatch: metrics.map(|it| it.dispatched(ended)),
        };
        if let Some(metrics) = metrics {
            metrics.record(&completed);
        }
        // There is none if this node answered by itself and without an error, as for `/v1/models`.
        let is_traced =
            |it: &mut Tracer| metrics.is_some() || in_flight.is_some() || it.has_refusal();
        if let Some(tracer) = self.tracer.take_if(is_traced) {
            let trace = tracer.finish(&completed, metrics, in_flight, detours);
            server.state.control.leave_trace(server.state.thread, trace);
        }
        let line = self.journal.take().and_then(|it| it.close(&completed));
        if in_flight.is_some_and(InFlight::is_in_background) {
            self.leave_to_background(server, line.clone());
        }
        if let (Some(log), Some(line)) = (&server.access_log, line) {
            log.push(line);
        }
    }

    #[cold]
    fn leave_to_background(&mut self, server: &Server, line: Option<Box<Line>>) {
        self.release_key();
        let response = self
            .in_flight
            .as_deref_mut()
            .and_then(InFlight::take_background);
        if let (Some(response), Some(metrics)) = (response, self.metrics.take()) {
            let remains = Remains {
                metrics,
                line,
                meter: self.meter.take(),
                lease: self.background_lease.take(),
                work: self.work.take(),
            };
            background::count_at_end(server, response, remains);
        }
    }
}

impl Observer for Delivery {
    fn saw(&mut self, piece: &mut Piece) -> Result<(), Fault> {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.saw(piece)?;
        }
        self.passing(piece);
        Ok(())
    }

    fn forbids(&self, cx: &Context<'_>) -> bool {
        (self.credential.lease()).is_some_and(|lease| lease.is_revoked(cx))
    }

    fn waits(&mut self) {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.follow_moves();
        }
    }

    fn gives_up(&self, silence: Duration) -> bool {
        (self.in_flight.as_deref()).is_some_and(|in_flight| in_flight.is_abandoned(silence))
    }
}

/// Passes on a reply that has begun, until it ends or is silent for `idle_limit`.
pub(crate) async fn deliver(
    server: &Server,
    reply: Result<Box<Reply>, Fault>,
    delivery: &mut Delivery,
    caller: &mut impl Caller,
    deadline: &mut Deadline,
    idle_limit: Duration,
) {
    let (status, mut transfer) = match reply {
        Ok(reply) => (reply.header.status, begin(server, reply, delivery, caller)),
        Err(fault) => {
            delivery.close(server, Err(fault));
            return caller.abort(fault);
        }
    };
    // These need no key, so a stranger who takes none of one must not hold up a drain for long.
    let idle_limit = match transfer.is_own() {
        true => idle_limit.min(server.state.limits.header_timeout),
        false => idle_limit,
    };
    let mut outcome = transfer
        .finish(caller, deadline, idle_limit, delivery)
        .await;
    if outcome == Err(Fault::Cancelled) && delivery.lacks_only_its_end {
        let data = Buf::default();
        outcome = delivery.saw(&mut Piece { data, end: true });
    }
    if let (Some(in_flight), Some(_), Err(fault)) =
        (&mut delivery.in_flight, &delivery.metrics, outcome)
    {
        in_flight.was_cut(fault);
    }
    // Whatever a worker gives as its reason, the reply was cut.
    let cut = |fault| {
        if fault == Fault::Cancelled {
            fault
        } else {
            Fault::Broken
        }
    };
    let status = delivery.watch().map_or(status, ReplyWatch::status);
    delivery.close(server, outcome.map(|()| status).map_err(cut));
}

fn begin(
    server: &Server,
    mut reply: Box<Reply>,
    delivery: &mut Delivery,
    caller: &mut impl Caller,
) -> Transfer {
    if delivery.work.is_none() {
        caller.make_expendable();
    }
    if let (Some(metrics), Some(in_flight)) = (&mut delivery.metrics, &delivery.in_flight) {
        metrics.begin_reply(in_flight);
    }
    if let Some(journal) = &mut delivery.journal {
        journal.watch.begin(&reply.header, false);
    }
    if let Some(meter) = &mut delivery.meter {
        meter.begin_reply(&mut reply.header);
    }
    if let Some(piece) = reply.first_mut() {
        delivery.passing(piece);
    }
    let dispatched = delivery.metrics.as_ref().zip(delivery.in_flight.as_deref());
    if let Some(journal) = &delivery.journal {
        journal.time(&mut reply.header, dispatched);
    }
    let served_by = dispatched.map(|(_, in_flight)| &*in_flight.peer.name);
    reply.begin(caller, served_by, &server.state.budget)
}

pub(super) fn reply_or_fault<C: Caller>(
    server: &Server,
    delivery: &mut Delivery,
    refusal: Refusal,
    style: Style,
) -> Result<Box<Reply>, Fault> {
    if refusal.fault() == Some(Fault::Cancelled) {
        return Err(Fault::Cancelled);
    }
    server
        .state
        .control
        .counters()
        .count_refusal(refusal.code());
    if let Some(line) = delivery.line() {
        line.error = Some(refusal.code());
        if let Some(key) = refusal.key() {
            line.key = Some(key.terms.name.clone());
        }
    }
    if let Some(tracer) = &mut delivery.tracer {
        tracer.note(&refusal);
    }
    match refusal.fault() {
        Some(fault) if C::IS_DISPATCHER => Err(fault),
        _ => Ok(Reply::refusal(refusal, style)),
    }
}
