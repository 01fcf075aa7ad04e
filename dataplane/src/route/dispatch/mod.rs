//! Gets a request to a worker: it waits for a free one, and tries another until a reply begins.

mod attempt;
mod budgets;
mod choose;
mod demands;
mod explain;
mod flight;
mod hedge;
mod locate;
mod overload;
mod select;
mod tally;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use budgets::Budgets;
use choose::{NotChosen, Progress, Purpose};
pub(crate) use demands::Demands;
pub use explain::explain;
pub(crate) use flight::Flight;
use foldhash::quality::FixedState;
use otela_common::{Event, RetryOutcome, Routing, Tier};
use select::NoPick;
pub(crate) use select::{Selection, Selector};
pub(super) use tally::{CLIENT_LEFT, Tally};

use super::hints;
use super::refusal::Refusal;
use super::request::Request;
use super::table::Rest;
use crate::fault::Fault;
use crate::guard::Denial;
use crate::queue::{self, Arrival, NoRoom, Waiting};
use crate::relay::Reply;
use crate::rt::{self, Deadline};
use crate::shard::Shard;

/// How long a request waits for candidates that are still connecting, or for the table.
pub(super) const CANDIDATE_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const CANDIDATE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A request that engines keep refusing goes to the back this often, in case the fault is its own.
const REBUFFS_AT_THE_FRONT: u32 = 8;

/// Each is sent the whole request, so not all workers of a large pool are asked.
const MAX_DENIALS: usize = 64;

type Begun = (Reply, Flight);

/// Attempts share it, since several may run at once.
pub(super) struct Dispatch<'a> {
    shard: &'a Rc<Shard>,
    request: &'a Request,
    service: &'a str,
    rest: Rest<'a>,
    demands: Demands<'a>,
    is_contested: bool,
    failures: Cell<u32>,
    extras_sent: Cell<u32>,
    /// The last refusal by a worker's access policy.
    denial: Cell<Option<Denial>>,
    progress: RefCell<Progress<'a>>,
    /// Gets the request's tally when the dispatch ends, however it does.
    heir: &'a mut Option<Tally>,
}

/// A request's time in the queue, over all the times that it is turned away.
#[derive(Default)]
struct Wait {
    place: Option<Waiting>,
    since: Option<Instant>,
    /// Times that a worker declined it although its last report showed room: its engine answered 429,
    /// or only another of its engines is free.
    rebuffs: u32,
}

/// Notes the time since the request began to wait, also if its client leaves meanwhile.
struct QueueClock<'d, 'a>(&'d Dispatch<'a>, Instant);

impl Drop for QueueClock<'_, '_> {
    fn drop(&mut self) {
        if let Some(tally) = &mut self.0.progress.borrow_mut().tally {
            tally.queued = Some(self.1.elapsed());
        }
    }
}

impl<'a> Dispatch<'a> {
    pub(super) fn new(
        shard: &'a Rc<Shard>,
        request: &'a Request,
        service: &'a str,
        rest: Rest<'a>,
        heir: &'a mut Option<Tally>,
    ) -> Result<Self, Refusal> {
        let mut demands = Demands::of(&request.head)?;
        if request.confined_to().is_some() {
            // A worker in group `all` may run any model.
            demands.fallback = demands.fallback.min(Tier::Wildcard);
        }
        Ok(Self {
            shard,
            request,
            service,
            rest,
            demands,
            is_contested: false,
            failures: Cell::new(0),
            extras_sent: Cell::new(0),
            denial: Cell::new(None),
            progress: RefCell::default(),
            heir,
        })
    }

    pub(super) async fn run(&mut self, deadline: &mut Deadline) -> Result<Begun, Refusal> {
        let plan = {
            let routing = &self.shard.current().snapshot.routing;
            self.shard.budgets.count_request(routing.hedge_budget);
            hedge::Plan::of(routing, &self.request.head)?
        };
        if let Some(key) = self.request.names_response(self.rest) {
            self.demands.owner =
                Some(Box::pin(locate::owner(self.shard, self.service, key)).await?);
        }
        let plan = plan.filter(|_| self.demands.owner.is_none());
        self.is_contested = plan.is_some();
        let main = pin!(self.pursue(deadline));
        match plan {
            None => main.await,
            Some(plan) => Box::pin(self.contest(plan, main)).await,
        }
    }

    async fn pursue(&self, deadline: &mut Deadline) -> Result<Begun, Refusal> {
        let (mut purpose, mut wait) = (Purpose::Arrival, Wait::default());
        let (mut last_fault, mut looking_since) = (Fault::Unreachable, None);
        loop {
            let now = Instant::now();
            let chosen = match self.choose(purpose, now) {
                Ok(chosen) => chosen,
                Err(NotChosen::Shed) => return Err(Refusal::shed()),
                Err(NotChosen::Full) => {
                    Box::pin(self.wait_for_turn(&mut wait, deadline)).await?;
                    purpose = Purpose::Admitted;
                    continue;
                }
                Err(NotChosen::Nobody(reason)) => {
                    let waited = now.duration_since(*looking_since.get_or_insert(now));
                    if waited < CANDIDATE_PATIENCE && self.is_worth_waiting(reason) {
                        Box::pin(rt::sleep(CANDIDATE_CHECK_INTERVAL)).await;
                        continue;
                    }
                    if self.failures.get() == 0 {
                        return Err(self.refusal(reason));
                    }
                    break;
                }
            };
            if let Some(mut place) = wait.place.take() {
                // What rebuffed this request would do the same to the whole line.
                place.calls_next = wait.rebuffs == 0;
            }
            purpose = Purpose::Admitted;
            let peer = Arc::clone(&chosen.flight.peer);
            match self.attempt(chosen, &peer, now, deadline).await {
                Ok(begun) => {
                    if self.failures.get() > 0 {
                        self.record_retry(RetryOutcome::Succeeded);
                    }
                    if wait.rebuffs > 0 {
                        queue::call_fronts(self.shard);
                    }
                    return Ok(begun);
                }
                Err(Fault::Outdated) => {}
                Err(Fault::Denied) if self.progress.borrow().tried.len() < MAX_DENIALS => {}
                Err(Fault::Denied) => return Err(self.refusal(NoPick::Tried)),
                Err(Fault::Busy) => wait.rebuffs += u32::from(!peer.load.is_full()),
                Err(fault) => {
                    last_fault = fault;
                    if !self.count_failure(fault) {
                        break;
                    }
                }
            }
        }
        self.record_retry(RetryOutcome::Exhausted);
        Err(Refusal::exhausted(self.service, last_fault))
    }

    async fn wait_for_turn(&self, wait: &mut Wait, deadline: &mut Deadline) -> Result<(), Refusal> {
        let Routing {
            queue_limit,
            queue_timeout,
            ..
        } = self.shard.current().snapshot.routing;
        let group = self
            .progress
            .borrow()
            .tally
            .as_ref()
            .map(|tally| tally.group.clone());
        let group = group.expect("a request is counted before it is told that its group is full");
        let refuse = |setting| {
            group.refused.fetch_add(1, Relaxed);
            Refusal::all_busy(self.service, setting)
        };
        let place = match &mut wait.place {
            Some(place) => place,
            vacant => {
                let tried = self.progress.borrow().tried.clone();
                // Rebuffed requests have a line of their own, so that they hold up no others.
                let is_rebuffed = wait.rebuffs > 0;
                let kind = (Arc::as_ptr(&group), self.demands, tried, is_rebuffed);
                let keeps_front =
                    !is_rebuffed || !wait.rebuffs.is_multiple_of(REBUFFS_AT_THE_FRONT);
                let arrival = Arrival {
                    line: FixedState::default().hash_one(kind),
                    client: self.request.client(),
                    is_returning: wait.since.is_some() && keeps_front,
                    has_just_looked: is_rebuffed,
                };
                let place = Waiting::join(self.shard, &group, arrival, queue_limit);
                vacant.insert(place.map_err(|NoRoom| refuse("routing.queue_limit"))?)
            }
        };
        let since = *wait.since.get_or_insert_with(|| {
            self.record(Event::Queued);
            Instant::now()
        });
        deadline.set_from(since, queue_timeout);
        let called = {
            let _clock = QueueClock(self, since);
            deadline.within(pin!(place.called())).await
        };
        match called {
            Some(Err(NoRoom)) => return Err(refuse("routing.queue_limit")),
            Some(Ok(())) if since.elapsed() < queue_timeout => {}
            _ => return Err(refuse("routing.queue_timeout")),
        }
        self.progress.borrow_mut().busy.clear();
        Ok(())
    }

    /// Returns whether to try again.
    fn count_failure(&self, fault: Fault) -> bool {
        self.failures.update(|count| count + 1);
        self.record_retry(RetryOutcome::Failed(self.failures.get()));
        if !may_retry(
            &self.shard.current().snapshot.routing,
            self.failures.get(),
            fault,
        ) {
            return false;
        }
        // Work that no engine saw, or that vanished with its worker, is not done twice.
        let is_free = fault.is_unsent() || matches!(fault, Fault::LinkLost | Fault::Paused);
        let is_allowed = is_free || self.shard.budgets.retries.spend(1.0);
        if !is_allowed {
            self.record(Event::RetryDenied);
        }
        is_allowed
    }

    /// Whether giving up on a worker that seems hung would lead to another.
    fn can_move(&self) -> bool {
        let routing = &self.shard.current().snapshot.routing;
        may_retry(routing, self.failures.get() + 1, Fault::Stalled)
            && self.shard.budgets.retries.has_any()
            && self.has_alternative()
    }

    fn record(&self, event: Event) {
        if let Some(tally) = &self.progress.borrow().tally {
            tally.stats().record_event(event);
        }
    }

    fn record_retry(&self, outcome: RetryOutcome) {
        if let Some(tally) = &self.progress.borrow().tally {
            tally.stats().record_retry(outcome);
        }
    }

    fn is_worth_waiting(&self, reason: NoPick) -> bool {
        reason == NoPick::Connecting || self.shard.current().snapshot.catching_up
    }

    fn refusal(&self, reason: NoPick) -> Refusal {
        if let Some(denial) = self.denial.get() {
            return Refusal::denied(denial);
        }
        let snapshot = &self.shard.current().snapshot;
        if reason <= NoPick::NoMatch {
            if self.demands.owner.is_some() {
                return Refusal::owner_gone();
            }
            let (model, _) = self.request.scan(&["model".to_owned()], self.rest);
            if let Some(model) = model[0].as_str() {
                self.shard.shared.control.note_unserved(self.service, model);
            }
        }
        match (reason, snapshot.services.get(self.service)) {
            (NoPick::NoService, _) | (_, None) => Refusal::no_providers(hints::services(snapshot)),
            (NoPick::NoMatch, _) if self.demands.allowed_peers.is_some() => Refusal::none_allowed(),
            (NoPick::NoMatch, _) if self.request.confined_to().is_some() => {
                Refusal::no_match("no worker serves this model now".to_owned())
            }
            (NoPick::NoMatch, Some(service)) => Refusal::no_match(hints::groups(service)),
            (NoPick::NotAllowed, _) => Refusal::none_allowed(),
            (NoPick::Untrusted, _) => Refusal::untrusted(self.demands.trust),
            (NoPick::Tried | NoPick::Connecting, _) => {
                Refusal::exhausted(self.service, Fault::Unreachable)
            }
        }
    }
}

impl Drop for Dispatch<'_> {
    fn drop(&mut self) {
        *self.heir = self.progress.get_mut().tally.take();
    }
}

fn may_retry(routing: &Routing, failures: u32, fault: Fault) -> bool {
    routing.retry_enabled
        && failures <= routing.max_retries
        && (routing.retry_after_send || fault.is_unsent())
}
