//! Sends a request to more than one worker. The first to give a token wins, and the others are
//! cancelled.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use otela_common::{Event, HedgeAfter, Routing, span};

use super::choose::Purpose;
use super::demands::number;
use super::tally::track;
use super::{Begun, Dispatch};
use crate::http::{Known, RequestHead};
use crate::route::Refusal;
use crate::rt::Deadline;

/// `auto` aims at this share of the budget, so that some is left when a worker really stalls.
const AUTO_BUDGET_USE: f64 = 0.7;
/// A hedge that could not be sent is considered again, but not sooner than this.
const SHORTEST_RECHECK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Copies that start at once, besides the first.
    racers: u32,
    after: HedgeAfter,
    budget: f64,
}

impl Plan {
    /// `None` if the request goes to one worker at a time.
    pub(super) fn of(routing: &Routing, head: &RequestHead) -> Result<Option<Self>, Refusal> {
        let race = number(head, Known::Race).ok_or_else(Refusal::invalid_race)?;
        let plan = Self {
            racers: race.min(routing.max_race).saturating_sub(1),
            after: routing.hedge_after,
            budget: routing.hedge_budget,
        };
        let is_wanted = plan.racers > 0 || (plan.after != HedgeAfter::Off && plan.budget > 0.0);
        let may_repeat = || {
            routing.retry_after_send
                && !head.is_websocket
                && matches!(head.method(), b"POST" | b"GET")
        };
        Ok((is_wanted && may_repeat()).then_some(plan))
    }
}

type Extra<'a> = Pin<Box<dyn Future<Output = Option<Begun>> + 'a>>;

impl Dispatch<'_> {
    /// Runs `main`, which queues and retries as usual, beside single attempts on other workers.
    pub(super) async fn contest(
        &self,
        plan: Plan,
        mut main: Pin<&mut impl Future<Output = Result<Begun, Refusal>>>,
    ) -> Result<Begun, Refusal> {
        let mut extras: Vec<Extra<'_>> = Vec::new();
        extras.extend((0..plan.racers).map(|_| Box::pin(self.extra(u64::MAX, false)) as _));
        let has_hedge = plan.racers == 0;
        if has_hedge {
            extras.push(Box::pin(self.hedge(plan)));
        }
        let started = Instant::now();
        let mut lost = None;
        let outcome = poll_fn(|cx| {
            if lost.is_none()
                && let Poll::Ready(outcome) = main.as_mut().poll(cx)
            {
                match outcome {
                    Ok((reply, flight)) if flight.status < 500 => {
                        return Poll::Ready(Ok((reply, flight)));
                    }
                    failure => lost = Some(failure),
                }
            }
            let mut winner = None;
            // A hedge that has not been sent by now would only be another retry.
            if lost.is_some() && self.extras_sent.get() == 0 {
                extras.clear();
            }
            extras.retain_mut(|extra| {
                winner.is_some()
                    || extra
                        .as_mut()
                        .poll(cx)
                        .map(|begun| winner = begun)
                        .is_pending()
            });
            if let Some(winner) = winner {
                self.record(Event::HedgeWon);
                return Poll::Ready(Ok(winner));
            }
            lost.take_if(|_| extras.is_empty())
                .map_or(Poll::Pending, Poll::Ready)
        });
        let outcome = outcome.await;
        let progress = self.progress.borrow();
        if let (Some(tally), Ok((_, flight))) = (&progress.tally, &outcome)
            && flight.status == 200
        {
            let usual = &tally.group.slow_start[usize::from(progress.traits.streams)];
            track(
                usual,
                span(started.elapsed()),
                1.0 - (plan.budget * AUTO_BUDGET_USE).min(0.5),
            );
        }
        outcome
    }

    async fn hedge(&self, plan: Plan) -> Option<Begun> {
        let delay = match plan.after {
            HedgeAfter::Fixed(delay) => delay,
            _ => {
                let progress = self.progress.borrow();
                let kind = usize::from(progress.traits.streams);
                let usual = progress.tally.as_ref()?.group.slow_start[kind].load(Relaxed);
                Duration::from_nanos(Some(usual).filter(|usual| *usual > 0)?)
            }
        };
        let mut timer = Deadline::after(delay);
        loop {
            poll_fn(|cx| timer.poll(cx)).await;
            // Where requests queue, or prompts wait longer than the delay, a copy only adds load.
            if self.shard.budgets.hedges.has_any() && !self.progress.borrow().tried.is_empty() {
                let begun = self.extra(span(delay), true).await;
                if self.extras_sent.get() > 0 {
                    return begun;
                }
            }
            timer.set((delay / 2).max(SHORTEST_RECHECK));
        }
    }

    async fn extra(&self, backlog: u64, is_budgeted: bool) -> Option<Begun> {
        let now = Instant::now();
        let chosen = self.choose(Purpose::Extra { backlog }, now).ok()?;
        self.shard
            .budgets
            .hedges
            .spend(f64::from(u8::from(is_budgeted)));
        self.extras_sent.update(|count| count + 1);
        self.record(Event::Hedged);
        let mut deadline = Deadline::after(self.shard.limits().first_byte_timeout);
        let peer = chosen.flight.peer.clone();
        let begun = self.attempt(chosen, &peer, now, &mut deadline).await.ok();
        begun.filter(|(_, flight)| flight.status < 400)
    }
}
