//! Passes a reply or a refusal to its caller, and counts it.

use std::time::{Duration, Instant};

use super::dispatch::{InFlight, RequestMetrics};
use super::journal::Journal;
use super::{Refusal, Request, Style};
use crate::access_log::Line;
use crate::buf::Buf;
use crate::fault::Fault;
use crate::guard::Pass;
use crate::message::Completed;
use crate::relay::{Caller, Piece, Relay, Reply};
use crate::rt::Deadline;
use crate::shard::{Shard, Work};

/// nginx's number for a client that left, which dashboards know.
const CLIENT_LEFT: u16 = 499;

/// What is held until a reply has been delivered.
pub(super) struct Guards {
    /// `None` if a drain does not wait for this request.
    pub(super) work: Option<Work>,
    pub(super) metrics: Option<RequestMetrics>,
    pub(super) in_flight: Option<InFlight>,
    pub(super) pass: Pass,
    pub(super) journal: Option<Box<Journal>>,
    /// The reply has had its last event or an engine's error, and has not ended yet.
    lacks_only_its_end: bool,
}

impl Guards {
    pub(super) fn new(shard: &Shard, request: Option<&Request>, work: Option<Work>) -> Self {
        Self {
            work,
            metrics: None,
            in_flight: None,
            pass: Pass::Anonymous,
            journal: Journal::open(shard, request),
            lacks_only_its_end: false,
        }
    }

    fn line(&mut self) -> Option<&mut Line> {
        self.journal.as_mut()?.line.as_deref_mut()
    }

    /// What the engine meant by a dispatched reply, which may have said 200 before an error event.
    fn meant_status(&self) -> Option<u16> {
        let dispatched = self.metrics.as_ref().and(self.in_flight.as_ref());
        dispatched.map(|in_flight| in_flight.status)
    }

    /// Called before a piece is passed on, so that a client that has it finds it counted.
    fn passing(&mut self, piece: &Piece) {
        if let (Some(metrics), Some(in_flight)) = (&mut self.metrics, &self.in_flight) {
            metrics.follow(in_flight);
        }
        let is_done = match (&self.metrics, &self.in_flight, &mut self.journal) {
            (Some(_), Some(in_flight), _) => in_flight.watch.is_done(),
            (_, _, Some(journal)) => {
                journal.watch.feed(&piece.data, piece.end);
                journal.watch.is_done()
            }
            _ => false,
        };
        if let Some(line) = self.line() {
            line.reply_bytes += piece.data.len() as u64;
        }
        // OpenAI's clients hang up at an error too.
        let is_error = self.meant_status().is_some_and(|status| status >= 400);
        self.lacks_only_its_end = !piece.end && (is_error || is_done);
        if piece.end {
            self.pass = Pass::Anonymous;
        }
    }

    /// The same for a piece that the attempt has not seen yet.
    fn observe(&mut self, piece: &Piece) {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.saw(piece);
        }
        self.passing(piece);
    }

    /// Records the request's end. `outcome` is the status of a reply that was delivered whole.
    fn close(&mut self, shard: &Shard, outcome: Result<u16, Fault>) {
        let status = match outcome {
            Ok(status) => status,
            Err(Fault::Cancelled) => CLIENT_LEFT,
            Err(Fault::Busy | Fault::Outdated | Fault::Draining) => 503,
            Err(Fault::Denied(_)) => 403,
            Err(_) => 502,
        };
        let (metrics, in_flight) = (self.metrics.as_ref(), self.in_flight.as_ref());
        let worker = in_flight.map(|in_flight| &in_flight.peer);
        let worker = worker.or_else(|| metrics?.last_worker.as_ref());
        let completed = Completed {
            status,
            ended: Instant::now(),
            worker: worker.map(|peer| &*peer.name),
            usage: in_flight.and_then(InFlight::usage),
            dispatch: metrics.map(RequestMetrics::dispatched),
        };
        if let Some(metrics) = metrics {
            metrics.record(&completed);
        }
        if let Some(journal) = self.journal.take() {
            journal.close(shard, &completed);
        }
    }
}

pub(super) async fn deliver(
    shard: &Shard,
    reply: Result<Reply, Fault>,
    guards: &mut Guards,
    caller: &mut impl Caller,
    deadline: &mut Deadline,
    idle_limit: Duration,
) {
    let (status, mut relay) = match reply {
        Ok(reply) => (reply.head.status, begin(shard, reply, guards, caller)),
        Err(fault) => {
            guards.close(shard, Err(fault));
            return caller.abort(fault);
        }
    };
    let observe = |piece: &_| guards.observe(piece);
    let mut outcome = relay.finish(caller, deadline, idle_limit, observe).await;
    if outcome == Err(Fault::Cancelled) && guards.lacks_only_its_end {
        let data = Buf::default();
        guards.observe(&Piece { data, end: true });
        outcome = Ok(());
    }
    if let (Some(in_flight), Some(_), Err(fault)) =
        (&mut guards.in_flight, &guards.metrics, outcome)
    {
        in_flight.failed(fault);
    }
    // Whatever a worker gives as its reason, the reply was cut.
    let cut = |fault| {
        if fault == Fault::Cancelled {
            fault
        } else {
            Fault::Broken
        }
    };
    let status = guards.meant_status().unwrap_or(status);
    guards.close(shard, outcome.map(|()| status).map_err(cut));
}

fn begin(shard: &Shard, mut reply: Reply, guards: &mut Guards, caller: &mut impl Caller) -> Relay {
    if guards.work.is_none() {
        caller.make_expendable();
    }
    if let (Some(metrics), Some(in_flight)) = (&mut guards.metrics, &guards.in_flight) {
        metrics.begin_reply(in_flight);
    }
    reply.first().inspect(|piece| guards.passing(piece));
    let dispatched = guards.metrics.as_ref().zip(guards.in_flight.as_ref());
    if let Some(journal) = &guards.journal {
        journal.time(&mut reply.head, dispatched);
    }
    let served_by = dispatched.map(|(_, in_flight)| &*in_flight.peer.name);
    reply.begin(caller, served_by, &shard.shared.budget)
}

pub(super) fn reply_or_fault<C: Caller>(
    shard: &Shard,
    guards: &mut Guards,
    refusal: Refusal,
    style: Style,
) -> Result<Reply, Fault> {
    if refusal.fault() == Some(Fault::Cancelled) {
        return Err(Fault::Cancelled);
    }
    shard
        .shared
        .control
        .counters()
        .count_refusal(refusal.code());
    if let Some(line) = guards.line() {
        line.error = Some(refusal.code());
    }
    match refusal.fault() {
        Some(fault) if C::IS_DISPATCHER => Err(fault),
        _ => Ok(refusal.into_reply(style)),
    }
}
