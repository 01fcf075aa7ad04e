//! Decides what happens to one request until its reply begins: queueing, attempts, "busy",
//! retries, hedges, races and their deadlines.
//!
//! It does no I/O and reads no clock. A driver passes events to the `handle_*` methods, carries out
//! all that [`Machine::poll_action`] gives after each, and calls [`Machine::handle_timeout`] at
//! [`Machine::poll_timeout`]. Times are in [`ticks`](otela_common::ticks).
//!
//! A request ends with one `Deliver` or `Fail`. Before that, it leaves the queue and every other
//! attempt is released. While several attempts run, one that fails is not replaced: the others are
//! its retry.

mod absence;
mod action;
mod budgets;
mod doubts;
mod further;
mod hedge;
mod history;
mod input;
mod leeway;
mod running;
#[cfg(test)]
mod tests;
mod wait;

pub(crate) use action::{Action, Conditions, Evidence, Purpose};
pub(crate) use budgets::Budgets;
use doubts::Doubts;
pub(crate) use further::Further;
use hedge::Copies;
pub(crate) use hedge::hedge_quantile;
use history::History;
pub(crate) use history::Learnt;
pub(crate) use input::{Context, Pick, Repetition, Selection};
use leeway::Leeway;
use otela_common::{Event, PeerLoad, RetryOutcome, Routing, SECOND, span};
use running::{Finding, PAUSE, Running};
use smallvec::SmallVec;
use wait::QueueTime;

use crate::message::{Blame, Fault, Retry};

/// After a crash, a request waits this long at most for a worker that runs no other suspect.
const ISOLATION_PATIENCE: u64 = 5 * SECOND;
/// The request that ran for the shortest time before a crash is its likeliest cause. So the others
/// let it go first, by a quarter of their own time and at most this.
const LONGEST_CRASH_BACKOFF: u64 = SECOND / 5;

/// The state of one request's dispatch.
#[derive(Debug, Default)]
pub(crate) struct Machine {
    phase: Phase,
    actions: SmallVec<[Action; 2]>,
    attempts: Running,
    history: History,
    doubts: Doubts,
    queue: QueueTime,
    copies: Copies,
    /// Until then it is kept apart from other requests that were on an engine when it crashed.
    isolated_until: u64,
    /// How often it has looked for a worker that is expected.
    worker_checks: u16,
    /// Why it can wait no longer. It still takes a worker that has room now.
    out_of_time: Option<Fault>,
    repetition: Repetition,
    /// Set if it goes on with an answer that another worker began.
    further: Option<Box<Leeway>>,
    is_contested: bool,
    is_admitted: bool,
    streams: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// It has attempts running, or a place in the queue.
    #[default]
    Active,
    /// It looks for a worker again at this time.
    Sleeping(u64),
    Ended,
}

impl Machine {
    pub(crate) fn new(repetition: Repetition) -> Self {
        Self {
            repetition,
            ..Self::default()
        }
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        match self.actions.len() {
            0 | 1 => self.actions.pop(),
            _ => Some(self.actions.remove(0)),
        }
    }

    /// `None` once the request has ended.
    pub(crate) fn poll_timeout(&self, routing: &Routing) -> Option<u64> {
        match self.phase {
            Phase::Ended => None,
            Phase::Sleeping(until) => Some(until),
            Phase::Active if self.queue.is_queued() => {
                let deadline = self.queue.deadline(span(routing.queue_timeout));
                Some(match self.isolated_until {
                    0 => deadline,
                    until => deadline.min(until),
                })
            }
            Phase::Active => {
                let check_at = self.attempts.next_check()?;
                Some(self.copies.due_at().map_or(check_at, |at| at.min(check_at)))
            }
        }
    }

    /// The workers that the selector must leave out.
    pub(crate) fn tried(&self) -> &[u64] {
        &self.history.tried
    }

    /// What else narrows the selector's choice.
    pub(crate) fn learnt(&self) -> Learnt {
        self.history.learnt
    }

    /// The workers that the selector must take to be full.
    pub(crate) fn busy(&self) -> &[u64] {
        &self.history.busy
    }

    /// Whether the selector neither sheds it nor puts it behind those that wait.
    pub(crate) fn is_admitted(&self, purpose: Purpose) -> bool {
        self.is_admitted && !matches!(purpose, Purpose::Race | Purpose::Hedge)
    }

    /// Whether attempts may compete. A reply then counts only from its first token.
    pub(crate) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// Whether an engine may have acted on an attempt that failed.
    pub(crate) fn was_begun(&self) -> bool {
        self.history.was_begun
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// Its time in the queue, as of the last time that it left it.
    pub(crate) fn queue_time(&self) -> Option<u64> {
        self.queue.total()
    }

    /// Whether the request may be sent again although an engine may have begun it.
    pub(crate) fn may_resend(&self, cx: &Context<'_>) -> bool {
        self.repetition != Repetition::Never && cx.routing.allows_resending()
    }

    /// The first event.
    pub(crate) fn handle_start(&mut self, cx: &Context<'_>) {
        match self.further {
            None => cx.budgets.count_request(cx.routing.hedge_budget),
            Some(_) => self.start_further(cx),
        }
        if let Repetition::AtOnce { race } = self.repetition {
            self.copies = Copies::allowed(cx.routing, race);
            self.is_contested = self.copies != Copies::None;
        }
        self.actions.push(Action::Select(Purpose::Next));
    }

    /// `streams` is whether the request asks for a stream, which is known once it has been scanned.
    pub(crate) fn handle_selection(
        &mut self,
        purpose: Purpose,
        selection: Selection<'_>,
        streams: bool,
        cx: &Context<'_>,
    ) {
        self.streams = streams;
        match (purpose, selection) {
            (Purpose::Next, Selection::Worker(pick)) => {
                let (key, load) = (pick.candidate.key, &pick.candidate.peer.load);
                if self.doubts.would_refuse(key, || load.running(), cx.now) {
                    self.history.busy.push(key);
                    return self.actions.push(Action::Select(Purpose::Next));
                }
                self.copies.schedule(cx.routing, pick.pool, streams, cx.now);
                self.send(pick, false, cx);
            }
            (Purpose::Next, Selection::Full(_)) => self.enqueue(cx.now),
            (Purpose::Next, Selection::Shed(_)) => self.fail(Fault::Shed, cx.now),
            (Purpose::Next, Selection::NotYet(reason)) => self.await_worker(reason, cx.now),
            (Purpose::Next, Selection::Nobody(reason)) => self.find_nobody(reason, cx.now),
            (Purpose::Race | Purpose::Hedge, Selection::Worker(pick))
                if pick.is_healthy(cx.now)
                    && self.copies.take(pick.candidate.peer.load.backlog(cx.now)) =>
            {
                if purpose == Purpose::Hedge {
                    cx.budgets.hedges.spend(1.0);
                }
                self.actions.push(Action::Count(Event::Hedged));
                self.send(pick, true, cx);
            }
            (Purpose::Race, _) => self.copies = Copies::None,
            (Purpose::Leave(worker, fault), Selection::Worker(pick)) if pick.is_healthy(cx.now) => {
                self.end_attempt(worker, fault, false, cx);
            }
            (Purpose::Leave(worker, fault), Selection::Full(_)) => {
                self.end_attempt(worker, fault, false, cx);
            }
            (Purpose::Hedge | Purpose::Leave(..), _) => {}
        }
    }

    /// The queue has given it a turn, or has no room for it.
    pub(crate) fn handle_turn(&mut self, turn: Result<(), Fault>, cx: &Context<'_>) {
        if !self.queue.is_queued() {
            return;
        }
        // Workers that are said to be busy only because of a suspect have room for the last look.
        if turn.is_ok() || self.isolated_until > 0 {
            self.history.busy.clear();
        }
        if let Err(fault) = turn {
            (self.out_of_time, self.isolated_until) = (Some(fault), 0);
            self.dequeue(false, cx.now);
        }
        self.actions.push(Action::Select(Purpose::Next));
    }

    /// The reply of `worker` has begun, and means `status`.
    pub(crate) fn handle_reply(&mut self, worker: u64, status: u16) {
        let Some(attempt) = self.attempts.get(worker).filter(|_| !self.has_ended()) else {
            return;
        };
        if self.attempts.count() > 1 {
            if status >= if attempt.is_copy { 400 } else { 500 } {
                self.attempts.remove(worker);
                return self.actions.push(Action::Release(worker, Fault::Cancelled));
            }
            self.cancel_all_but(Some(worker));
        }
        if attempt.is_copy && status < 400 {
            self.actions.push(Action::Count(Event::HedgeWon));
        }
        if self.history.failures > 0 {
            (self.actions).push(Action::CountRetry(RetryOutcome::Succeeded));
            if self.history.engine_failures > 0 && status < 400 {
                self.actions.push(Action::Blame(Evidence::ServedElsewhere));
            }
        }
        if self.queue.was_refused() {
            self.actions.push(Action::WakeQueue);
        }
        self.phase = Phase::Ended;
        self.actions.push(Action::Deliver(worker));
    }

    /// The attempt on `worker`, which `load` still counts, has failed.
    ///
    /// For the attempt that was delivered, this dispatches the request again, within what is left
    /// of its limits. Only a driver that can continue a reply may report that failure.
    pub(crate) fn handle_failure(
        &mut self,
        worker: u64,
        fault: Fault,
        load: &PeerLoad,
        cx: &Context<'_>,
    ) {
        let had_room = load.capacity().is_none_or(|slots| load.running() <= slots);
        let (Some(attempt), others) = (self.attempts.get(worker), load.running().saturating_sub(1))
        else {
            return;
        };
        let fault = match fault {
            Fault::Outdated if !self.history.may_hand_back() => Fault::Busy,
            Fault::Overloaded if others == 0 && !self.doubts.believe_idle_engine() => {
                Fault::Refused
            }
            Fault::Overloaded => {
                let took = cx.now.saturating_sub(attempt.sent_at);
                self.doubts.note_overload(worker, others, took);
                fault
            }
            Fault::TooLong => {
                self.history.note_too_short(attempt.context);
                fault
            }
            Fault::Dropped => {
                let is_full = self.may_resend(cx) && self.doubts.explain_drop(worker, others);
                self.history.note_drop(worker, is_full);
                (self.copies, self.isolated_until) = (Copies::None, cx.now + ISOLATION_PATIENCE);
                if is_full { Fault::Overloaded } else { fault }
            }
            fault => fault,
        };
        self.end_attempt(worker, fault, had_room, cx);
    }

    /// A request leaves a worker that is in `trouble` only if it has somewhere to go.
    pub(crate) fn handle_silence(&mut self, worker: u64, trouble: Option<Fault>, cx: &Context<'_>) {
        if let Some(fault) = trouble.filter(|it| self.may_retry(cx) && cx.budgets.allow_retry(*it))
        {
            self.actions
                .push(Action::Select(Purpose::Leave(worker, fault)));
        }
    }

    pub(crate) fn handle_client_left(&mut self, now: u64) {
        if !self.has_ended() {
            self.actions.clear();
            self.fail(Fault::Cancelled, now);
        }
    }

    /// Handles the earliest deadline that has passed.
    pub(crate) fn handle_timeout(&mut self, cx: &Context<'_>) {
        let now = cx.now;
        let Some(due) = self.poll_timeout(cx.routing).filter(|due| *due <= now) else {
            return;
        };
        if let Phase::Sleeping(_) = self.phase {
            self.phase = Phase::Active;
            self.actions.push(Action::Select(Purpose::Next));
        } else if self.queue.is_queued() {
            self.history.busy.clear();
            let is_over = self.queue.deadline(span(cx.routing.queue_timeout)) <= now;
            self.isolated_until = 0;
            let turn = if is_over {
                Err(Fault::QueueTimeout)
            } else {
                Ok(())
            };
            self.handle_turn(turn, cx);
        } else if now - due > PAUSE {
            self.attempts.postpone(due, now);
            self.copies.postpone(now);
        } else if let Some(finding) = self.attempts.check(due, cx) {
            match finding {
                Finding::Overdue(worker) => self.end_attempt(worker, Fault::Stalled, false, cx),
                Finding::Silent(worker) => self.actions.push(Action::CheckSilence(worker)),
                Finding::Nothing => {}
            }
        } else {
            self.copies.postpone(now);
            if cx.budgets.hedges.has_any() {
                self.actions.push(Action::Select(Purpose::Hedge));
            }
        }
    }

    fn may_retry(&self, cx: &Context<'_>) -> bool {
        self.may_resend(cx) && self.history.retries < cx.routing.max_retries
    }

    fn send(&mut self, pick: Pick<'_>, is_copy: bool, cx: &Context<'_>) {
        let (worker, history) = (pick.candidate.key, &mut self.history);
        history.tried.push(worker);
        history.is_only_worker = pick.pool.connected.len() == 1;
        self.is_admitted = true;
        (self.attempts).start(pick.candidate, is_copy, self.streams, cx);
        // If no other worker is left to move to, keeping suspects apart saves none of them.
        let is_untried = |key| !history.tried.contains(key);
        let is_suspect = cx.now < self.isolated_until
            && pick.pool.connected.iter().any(|it| is_untried(&it.key));
        if let Some(further) = &self.further {
            let untried = pick.pool.connected.iter().filter(|it| is_untried(&it.key));
            history.crashes = history.crashes.max(further.least_crashes(untried.count()));
        }
        self.actions.push(Action::Send(Conditions {
            at_most_once: self.repetition == Repetition::Never
                || cx.routing.sends_once()
                || history.met_dead_engine,
            may_hand_back: history.may_hand_back(),
            is_suspect,
            has_stalled: history.has_stalled,
        }));
        // Only now is the slot taken, which the next in line would otherwise take too. And what has
        // refused this request would do the same to the whole line.
        self.dequeue(!self.queue.was_refused(), cx.now);
        if let Copies::Race(_) = self.copies {
            self.actions.push(Action::Select(Purpose::Race));
        }
    }

    fn end_attempt(&mut self, worker: u64, fault: Fault, had_room: bool, cx: &Context<'_>) {
        let Some(attempt) = self.attempts.remove(worker) else {
            return;
        };
        let took = cx.now.saturating_sub(attempt.sent_at);
        let failures = self.history.failures;
        self.phase = Phase::Active;
        self.history.record(worker, fault, took);
        self.actions.push(Action::Release(worker, fault));
        if fault == Fault::Outdated {
            self.actions.push(Action::Count(Event::HandedBack));
        } else if fault.retry() == Retry::Later {
            self.queue.count_busy(took, had_room);
            self.actions.push(Action::Count(Event::Busy));
        } else if self.history.failures > failures {
            let outcome = RetryOutcome::Failed(self.history.failures);
            self.actions.push(Action::CountRetry(outcome));
        }
        if fault == Fault::Broken {
            (self.copies, self.isolated_until) = (Copies::None, cx.now + ISOLATION_PATIENCE);
        }
        if self.attempts.count() == 0 {
            self.try_again(fault, took, cx);
        }
    }

    /// The last attempt that was running has ended in `fault`, after `took`.
    fn try_again(&mut self, fault: Fault, took: u64, cx: &Context<'_>) {
        if let Some(cause) = self.history.limit_reached() {
            // Engines that seem to crash at every request, and yet stay listed, must not go free.
            if fault == Fault::Broken {
                self.actions.push(Action::Blame(Evidence::Untested));
            }
            return self.give_up(cause, cx.now);
        }
        if !matches!(fault.retry(), Retry::Later | Retry::Elsewhere) {
            if fault.retry() == Retry::Never || !self.may_retry(cx) {
                return self.give_up_untested(self.history.exhausted_by(fault), cx.now);
            }
            // Work that vanished with its link is not done twice, so the budget need not bound it.
            let is_free = fault == Fault::LinkLost || fault.blame() == Blame::Head;
            if !(is_free || cx.budgets.allow_retry(fault) && cx.budgets.retries.spend(1.0)) {
                self.actions.push(Action::Count(Event::RetryDenied));
                return self.give_up_untested(fault, cx.now);
            }
            self.history.retries += 1;
            self.out_of_time = None;
        }
        match fault {
            Fault::Broken => {
                self.phase = Phase::Sleeping(cx.now + (took / 4).min(LONGEST_CRASH_BACKOFF));
            }
            _ => self.actions.push(Action::Select(Purpose::Next)),
        }
    }

    fn enqueue(&mut self, now: u64) {
        if let Some(fault) = self.out_of_time {
            return self.fail(fault, now);
        }
        if let Some(pause) = self.doubts.take_pause() {
            self.history.busy.clear();
            self.phase = Phase::Sleeping(now + pause);
        } else if !self.queue.is_queued() {
            self.actions.push(Action::Enqueue(self.queue.enter(now)));
            self.is_admitted = true;
        }
    }

    fn dequeue(&mut self, wakes_next: bool, now: u64) {
        if self.queue.is_queued() {
            self.queue.leave(now);
            self.actions.push(Action::Dequeue { wakes_next });
        }
    }

    /// Whether other engines would serve it stays open. A drop is likelier to be its own doing.
    fn give_up_untested(&mut self, fault: Fault, now: u64) {
        if self.history.engine_failures == 1 && fault != Fault::Dropped {
            self.actions.push(Action::Blame(Evidence::Untested));
        }
        self.give_up(fault, now);
    }

    fn give_up(&mut self, fault: Fault, now: u64) {
        if self.history.failures > 0 {
            (self.actions).push(Action::CountRetry(RetryOutcome::Exhausted));
        }
        self.fail(fault, now);
    }

    fn fail(&mut self, fault: Fault, now: u64) {
        self.dequeue(true, now);
        self.cancel_all_but(None);
        self.phase = Phase::Ended;
        self.actions.push(Action::Fail(fault));
    }

    fn cancel_all_but(&mut self, winner: Option<u64>) {
        let release = |worker| self.actions.push(Action::Release(worker, Fault::Cancelled));
        self.attempts.end_all_but(winner, release);
    }
}
