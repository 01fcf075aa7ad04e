//! One attempt: from a chosen worker to the start of its reply.

use std::pin::pin;
use std::time::Instant;

use otela_common::{Peer, ticks};

use super::choose::Chosen;
use super::flight::is_hung;
use super::overload::{is_overload, meant_status};
use super::{Begun, Dispatch};
use crate::fault::Fault;
use crate::guard::Denial;
use crate::relay::Reply;
use crate::route::table::LLM;
use crate::route::{local, peer};
use crate::rt::Deadline;
use crate::worker::{Audience, Order};

/// A waiting stream looks this many times in a `stall_timeout` at whether its worker has hung.
const STALL_CHECKS: u32 = 4;

impl Dispatch<'_> {
    pub(super) async fn attempt(
        &self,
        mut chosen: Chosen,
        peer: &Peer,
        started: Instant,
        deadline: &mut Deadline,
    ) -> Result<Begun, Fault> {
        let limit = self.shard.limits().first_byte_timeout;
        let check_interval = match chosen.terms.streams {
            true => self.shard.current().snapshot.routing.stall_timeout / STALL_CHECKS,
            false => limit,
        };
        let streams = chosen.terms.streams;
        let outcome = {
            let mut asking = pin!(self.ask(&mut chosen));
            deadline.set_from(started, check_interval.min(limit));
            loop {
                if let Some(outcome) = deadline.within(asking.as_mut()).await {
                    break outcome;
                }
                let left = limit.saturating_sub(started.elapsed());
                let is_hung = streams && is_hung(self.shard, peer);
                if left.is_zero() || (is_hung && self.can_move()) {
                    break Err(Fault::Stalled);
                }
                deadline.set(check_interval.min(left));
            }
        };
        let mut flight = chosen.flight;
        let fault = match outcome {
            Ok(reply) => return Ok((reply, flight)),
            // Otherwise a worker could keep a request circling for ever.
            Err(Fault::Outdated) if chosen.terms.backlog_limit.is_none() => Fault::Busy,
            Err(fault) => fault,
        };
        tracing::debug!("An attempt on {} failed: {fault}", flight.peer.name);
        flight.failed(fault);
        if matches!(
            fault,
            Fault::Busy | Fault::Outdated | Fault::Denied | Fault::Paused
        ) {
            self.note_declined(&flight, fault);
        }
        Err(fault)
    }

    async fn ask(
        &self,
        Chosen {
            flight,
            group,
            terms,
        }: &mut Chosen,
    ) -> Result<Reply, Fault> {
        let Self {
            shard,
            request,
            service,
            rest,
            ..
        } = *self;
        if shard.shared.config.timing_headers {
            flight.sent_at = ticks(Instant::now());
        }
        let begun = if flight.peer.is_self {
            let order = Order {
                terms: *terms,
                dispatcher: Some(Audience::own(shard)),
            };
            let called = Box::pin(local::call(shard, request, service, rest, group, order)).await;
            called.map_err(
                |refusal| match Denial::in_text(refusal.error().as_bytes()) {
                    Some(denial) => self.note_denial(denial),
                    None => refusal.fault().unwrap_or(Fault::NoService),
                },
            )?
        } else {
            let head = request.head_for_peer(shard, Some(service), rest);
            peer::ask(shard, &flight.peer, head, &request.body, group, *terms).await?
        };
        let hold = service == LLM || matches!(begun.0.status, 403 | 503);
        let mut reply = Reply::start(begun, hold).await?;
        let start = reply.first().map_or(&[][..], |piece| &piece.data);
        let status = meant_status(&reply.head, start);
        // A 429 promises that the engine has not begun. A 503 only suggests it.
        let may_resend = !terms.at_most_once || status != 503;
        if may_resend && is_overload(status, &reply.head, start) {
            return Err(Fault::Busy);
        }
        if reply.head.status == 403
            && let Some(denial) = Denial::in_body(start)
        {
            return Err(self.note_denial(denial));
        }
        if let Some(held) = reply.head.held_micros.filter(|_| !flight.peer.is_self) {
            let away = ticks(Instant::now()).saturating_sub(flight.sent_at);
            flight.network = away.saturating_sub(u64::from(held) * 1000);
        }
        flight.status = status;
        reply.first().inspect(|piece| flight.saw(piece));
        // In a race, an event without content does not win.
        while self.is_contested && flight.awaits_token && flight.status == 200 {
            if !reply.hold_more(|piece| flight.saw(piece)).await? {
                break;
            }
        }
        Ok(reply)
    }

    fn note_denial(&self, denial: Denial) -> Fault {
        self.denial.set(Some(denial));
        Fault::Denied
    }
}
