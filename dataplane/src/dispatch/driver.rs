//! Gets a request to a worker. [`Machine`] decides; this gives it the clock, the selector, the
//! queue and the links.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use otela_common::{Decision, Event, Peer, ticks};

use super::attempt::{self, Attempts};
use super::choose::Chooser;
use super::constraints::Constraints;
use super::context::Current;
use super::in_flight::{self, InFlight};
use super::machine::{Action, Context, Evidence, Machine, Repetition, Selection, hedge_quantile};
use super::metrics::{self, RequestMetrics};
use super::queue::{self, Arrival, Waiting};
use super::setbacks::Setbacks;
use super::target::Target;
use super::{errors, locate, named};
use crate::message::scan::Text;
use crate::message::{Blame, Fault, Refusal};
use crate::rt::Deadline;
use crate::transport::link::SendOptions;
use crate::worker::{Polls, Reply};

pub(super) type Outcome = Result<(Box<Reply>, Box<InFlight>), Refusal>;

/// Returns once a reply has begun. `metrics` is set when the request finds its identity group; one
/// that is set already goes on counting, so a request that is dispatched twice counts once.
pub(super) async fn dispatch(
    target: &Target<'_>,
    metrics: &mut Option<RequestMetrics>,
    deadline: &mut Deadline,
) -> Outcome {
    let mut repetition = target.repetition()?;
    if target.is_background() {
        Polls::check_room(&target.dispatcher.state)?;
    }
    let mut owner = None;
    if let Some(key) = target.call.names_response() {
        owner = Some(Box::pin(locate::owner(target.dispatcher, target.call.service, key)).await?);
        if repetition != Repetition::Never {
            repetition = Repetition::InTurn;
        }
    }
    let whole_ids;
    let mut constraints = Constraints::of(&target.call.request.header)?;
    if let Some(list) = constraints.allowed_peers.filter(|it| named::has_names(it)) {
        let (dispatcher, call) = (target.dispatcher, target.call);
        Box::pin(dispatcher.state.wait_for_table(|it| !it.lacks_names)).await;
        whole_ids = named::allowed_for(dispatcher, call.principal, call.service, list)?;
        constraints.allowed_peers = Some(&whole_ids);
    }
    let mut driver = Driver {
        target,
        chooser: Chooser::new(target, constraints, owner),
        machine: (target.further).map_or_else(|| Machine::new(repetition), Machine::further),
        place: None,
        setbacks: None,
        metrics,
        has_started: false,
    };
    let first = pin!(None);
    let mut attempts = Attempts::new(first);
    let ask = |peer, group, options| attempt::ask(target, peer, group, options);
    poll_fn(|task| driver.poll(&mut attempts, ask, deadline, task)).await
}

/// Runs one request's machine.
struct Driver<'a> {
    target: &'a Target<'a>,
    chooser: Chooser<'a>,
    machine: Machine,
    place: Option<Box<Waiting>>,
    setbacks: Option<Box<Setbacks>>,
    metrics: &'a mut Option<RequestMetrics>,
    has_started: bool,
}

/// What the machine is to be told.
enum Input {
    Start,
    Answer(u64, Result<Box<Reply>, Fault>),
    Turn(Result<(), Fault>),
    Timeout,
}

impl Driver<'_> {
    fn poll<F: Future<Output = Result<Box<Reply>, Fault>>>(
        &mut self,
        attempts: &mut Attempts<'_, F>,
        ask: impl Fn(Arc<Peer>, Text, SendOptions) -> F,
        deadline: &mut Deadline,
        task: &mut task::Context<'_>,
    ) -> Poll<Outcome> {
        let dispatcher = self.target.dispatcher;
        loop {
            let input = if !std::mem::replace(&mut self.has_started, true) {
                Input::Start
            } else if let Poll::Ready((worker, answer)) = attempts.poll(task) {
                Input::Answer(worker, answer)
            } else if let Some(Poll::Ready(turn)) = self.place.as_mut().map(|it| it.poll_turn(task))
            {
                Input::Turn(turn)
            } else {
                ready!(deadline.poll(task));
                Input::Timeout
            };
            let (current, now) = (Rc::clone(&dispatcher.current()), Instant::now());
            let cx = Context {
                routing: &current.snapshot.routing,
                budgets: &dispatcher.budgets,
                first_byte_timeout: dispatcher.state.limits.first_byte_timeout,
                now: ticks(now),
            };
            let mut reply = None;
            match input {
                Input::Start => self.machine.handle_start(&cx),
                Input::Answer(worker, answer) => {
                    let answer = answer.map(|answer| reply = Some(answer));
                    self.take_answer(attempts, worker, answer.map(|()| &mut reply), &cx);
                }
                Input::Turn(turn) => self.machine.handle_turn(turn, &cx),
                Input::Timeout => self.machine.handle_timeout(&cx),
            }
            if let Some(outcome) = self.act(attempts, &ask, &mut reply, &current, &cx) {
                return Poll::Ready(outcome);
            }
            let due = self.machine.poll_timeout(cx.routing).unwrap_or(u64::MAX);
            deadline.set_from(now, Duration::from_nanos(due.saturating_sub(cx.now)));
        }
    }

    /// Tells the machine of an attempt's answer, unless that is held back.
    fn take_answer<F>(
        &mut self,
        attempts: &mut Attempts<'_, F>,
        worker: u64,
        answer: Result<&mut Option<Box<Reply>>, Fault>,
        cx: &Context<'_>,
    ) -> Option<()> {
        let attempt = attempts.get(worker)?;
        let verdict = match answer {
            Ok(reply) => attempt.read(reply, &self.machine, cx)?,
            Err(fault) => Err(fault),
        };
        let InFlight { peer, watch, .. } = &*attempt.in_flight;
        match verdict {
            Ok(()) => self.machine.handle_reply(worker, watch.status()),
            Err(fault) => {
                tracing::debug!("An attempt on {} failed: {fault}", peer.name);
                self.machine.handle_failure(worker, fault, &peer.load, cx);
            }
        }
        Some(())
    }

    /// Carries out what the machine asks for.
    fn act<F>(
        &mut self,
        attempts: &mut Attempts<'_, F>,
        ask: impl Fn(Arc<Peer>, Text, SendOptions) -> F,
        reply: &mut Option<Box<Reply>>,
        current: &Current,
        cx: &Context<'_>,
    ) -> Option<Outcome> {
        let (target, dispatcher) = (self.target, self.target.dispatcher);
        let mut picked = None;
        loop {
            match self.machine.poll_action()? {
                Action::Select(purpose) => {
                    let (chooser, machine) = (&mut self.chooser, &mut self.machine);
                    let (selection, service) =
                        chooser.select(target, current, machine, purpose, cx.now);
                    let pool = match selection {
                        Selection::Worker(pick) => Some(picked.insert(pick).pool),
                        Selection::Full(pool) => Some(pool),
                        Selection::Shed(pool) if self.metrics.is_none() => {
                            pool.load.refused.fetch_add(1, Relaxed);
                            None
                        }
                        _ => None,
                    };
                    if let (None, Some(service), Some(pool)) = (&self.metrics, service, pool) {
                        let fallback = chooser.constraints.fallback;
                        *self.metrics = Some(RequestMetrics::new(
                            service, pool, dispatcher, fallback, cx.now,
                        ));
                    }
                    machine.handle_selection(purpose, selection, chooser.streams(), cx);
                }
                Action::Send(conditions) => {
                    let pick =
                        picked.expect("the machine sends only to a worker that was selected");
                    let (in_flight, options) = self.chooser.begin(target, pick, conditions, cx.now);
                    if let Some(metrics) = self.metrics {
                        let decision = Decision {
                            policy: current.policy_name,
                            workers: pick.pool.connected.len() as u32,
                            running: in_flight.peer.load.running().saturating_sub(1),
                            uncached_bytes: in_flight.forecast.map(|it| it.cost),
                        };
                        metrics.count_attempt(&in_flight.peer, decision);
                    }
                    let group = Text::from_slice(pick.pool.group.as_bytes());
                    let peer = Arc::clone(&in_flight.peer);
                    attempts.start(in_flight, || ask(peer, group, options));
                }
                Action::CheckSilence(worker) => {
                    let in_flight = attempts.get(worker).map(|it| &it.in_flight);
                    let trouble = in_flight.and_then(|it| self.trouble_of(it, current));
                    self.machine.handle_silence(worker, trouble, cx);
                }
                Action::Release(worker, fault) => {
                    if let Some(in_flight) = attempts.take(worker) {
                        // The losers of a contest are released while the winner's reply is at hand.
                        let error = reply.take_if(|_| fault != Fault::Cancelled);
                        self.release(in_flight, fault, error);
                    }
                }
                Action::Blame(evidence) => self.blame(evidence),
                Action::Enqueue(_) if !target.may_queue => {
                    self.machine.handle_turn(Err(Fault::QueueFull), cx);
                }
                Action::Enqueue(entry) => {
                    let metrics = self.metrics.as_ref();
                    let group = &metrics
                        .expect("a request is counted before it queues")
                        .group;
                    let arrival = Arrival {
                        group: Arc::as_ptr(group).addr(),
                        line: self.chooser.line(group, &self.machine, entry.was_refused),
                        standing: target.standing(cx.now, cx.routing.queue_timeout),
                        is_returning: entry.is_returning,
                        has_just_looked: entry.was_refused,
                    };
                    match Waiting::join(&dispatcher.waiters, group, arrival, cx.routing.queue_limit)
                    {
                        Ok(place) => self.place = Some(Box::new(place)),
                        Err(fault) => self.machine.handle_turn(Err(fault), cx),
                    }
                    if entry.is_first && self.place.is_some() {
                        self.count(|stats| stats.record_event(Event::Queued));
                    }
                }
                Action::Dequeue { wakes_next } => {
                    if let Some(mut place) = self.place.take() {
                        place.wakes_next = wakes_next;
                    }
                }
                Action::WakeQueue => queue::wake_fronts(&dispatcher.waiters),
                Action::Count(event) => self.count(|stats| stats.record_event(event)),
                Action::CountRetry(outcome) => self.count(|stats| stats.record_retry(outcome)),
                Action::Deliver(worker) => {
                    let begun = reply.take().zip(attempts.take(worker));
                    let (reply, mut in_flight) = begun.expect("the machine delivers only a reply");
                    if reply.has_ended() {
                        in_flight.finish();
                    }
                    if let Some(metrics) = self.metrics
                        && self.machine.is_contested()
                        && in_flight.watch.status() == 200
                    {
                        let usual = &metrics.group.slow_start[usize::from(in_flight.streams)];
                        let took = cx.now.saturating_sub(metrics.started);
                        metrics::track(usual, took, hedge_quantile(cx.routing));
                    }
                    return Some(Ok((reply, in_flight)));
                }
                Action::Fail(fault) => {
                    target.further.inspect(|it| it.failure.set(Some(fault)));
                    if let (Some(metrics), Fault::QueueFull | Fault::QueueTimeout) =
                        (&self.metrics, fault)
                        && target.may_queue
                    {
                        metrics.group.refused.fetch_add(1, Relaxed);
                    }
                    if let Some(error) = self.setbacks.as_mut().and_then(|it| it.take_error(fault))
                    {
                        return Some(Ok(error));
                    }
                    let was_begun = self.machine.was_begun();
                    return Some(Err(errors::refusal(
                        target,
                        &self.chooser,
                        fault,
                        was_begun,
                    )));
                }
            }
        }
    }

    /// Why an attempt that has had no content may never have any.
    #[cold]
    fn trouble_of(&self, in_flight: &InFlight, current: &Current) -> Option<Fault> {
        let (peer, snapshot) = (&in_flight.peer, &*current.snapshot);
        let has_lost_engine = (snapshot.peers.get(&peer.id)).is_some_and(|it| it.has_lost_engine);
        if has_lost_engine
            && !self
                .chooser
                .is_offered(self.target, snapshot, in_flight.key)
        {
            return Some(Fault::Broken);
        }
        (in_flight.streams && in_flight.is_hung()).then_some(Fault::Stalled)
    }

    #[cold]
    fn release(&mut self, mut in_flight: Box<InFlight>, fault: Fault, error: Option<Box<Reply>>) {
        in_flight.failed(fault);
        if let Some(metrics) = self.metrics.as_mut().filter(|_| fault != Fault::Cancelled) {
            metrics.note_setback(&in_flight.peer, fault);
        }
        (self.chooser).retract(self.target.dispatcher, &in_flight, fault);
        if error.is_some() || fault.blame() == Blame::Engine {
            (self.setbacks.get_or_insert_default()).note(fault, error, in_flight);
        }
    }

    #[cold]
    fn blame(&self, evidence: Evidence) {
        let dispatcher = self.target.dispatcher;
        let accused = self.setbacks.as_ref().map_or(&[][..], |it| &it.accused);
        let is_first_in_a_row = |(key, _): &(u64, _)| {
            dispatcher
                .failing_clients
                .failed(self.target.client(), *key)
        };
        if evidence == Evidence::ServedElsewhere || accused.last().is_some_and(is_first_in_a_row) {
            (accused.iter()).for_each(|(_, peer)| in_flight::blame(dispatcher, peer));
        }
    }

    fn count(&self, record: impl FnOnce(&otela_common::StatsShard)) {
        if let Some(metrics) = &self.metrics {
            record(metrics.stats());
        }
    }
}

/// A client that leaves drops the driver. Its attempts and its place release themselves.
impl Drop for Driver<'_> {
    fn drop(&mut self) {
        if !self.machine.has_ended() {
            self.machine.handle_client_left(ticks(Instant::now()));
        }
        (self.target.further).inspect(|it| self.machine.report(it));
        if let (Some(metrics), Some(time)) = (&mut self.metrics, self.machine.queue_time()) {
            *metrics.queued.get_or_insert_default() += Duration::from_nanos(time);
            metrics.was_waiting = self.place.is_some();
        }
    }
}
