//! The simulated driver. It does only what the machine asks, so a forgotten action shows as a leak.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use otela_common::{Tier, span};

use super::Defect;
use super::invariants::Violation;
use super::world::{Attempt, Ending, Event, MILLI, State, World};
use crate::auth::ClientId;
use crate::dispatch::constraints::Constraints;
use crate::dispatch::machine::{Action, Context, Machine, Purpose, Selection};
use crate::dispatch::policy::{self, Subject};
use crate::dispatch::queue::{Arrival, Standing};
use crate::dispatch::select::Selector;
use crate::message::{Fault, NoWorker, Retry};

const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);

impl World {
    pub(super) fn handle_at_head(&mut self, event: Event) -> Result<(), Violation> {
        let now = self.now;
        let request = match event {
            Event::Arrives(request) => {
                self.requests[request].record.has_arrived = true;
                self.bytes_held += self.requests[request].bytes;
                self.tell(request, Machine::handle_start);
                request
            }
            Event::Leaves(request) => {
                self.requests[request].record.has_left = true;
                if self.defect != Some(Defect::MissesLeaving) {
                    self.requests[request].machine.handle_client_left(now);
                }
                request
            }
            Event::Turn(request) if self.requests[request].place.is_some() => {
                self.requests[request].record.found_busy.clear();
                self.tell(request, |machine, cx| machine.handle_turn(Ok(()), cx));
                request
            }
            Event::Evicted(request) if self.requests[request].place.is_some() => {
                self.tell(request, |it, cx| it.handle_turn(Err(Fault::QueueFull), cx));
                request
            }
            Event::Timer(request) if self.requests[request].timer.is_some_and(|at| at <= now) => {
                self.requests[request].timer = None;
                self.tell(request, Machine::handle_timeout);
                request
            }
            Event::Answer(attempt, answer) if self.attempts[attempt].is_open => {
                self.take_answer(attempt, answer);
                self.attempts[attempt].request
            }
            Event::ReplyEnds(attempt) => {
                self.end_reply(attempt);
                return Ok(());
            }
            Event::RecheckQueue => {
                self.is_rechecking = self.queue.len() > 0;
                if self.is_rechecking {
                    self.wake_fronts();
                    self.after(50 * MILLI, event);
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.act(request)?;
        let due = self.requests[request].machine.poll_timeout(&self.routing);
        if let Some(due) = due.filter(|_| due != self.requests[request].timer) {
            self.after(due.saturating_sub(now), Event::Timer(request));
        }
        self.requests[request].timer = due;
        Ok(())
    }

    fn tell(&mut self, request: usize, handle: impl FnOnce(&mut Machine, &Context<'_>)) {
        let cx = Context {
            routing: &self.routing,
            budgets: &self.budgets,
            first_byte_timeout: FIRST_BYTE_TIMEOUT,
            now: self.now,
        };
        handle(&mut self.requests[request].machine, &cx);
    }

    fn take_answer(&mut self, id: usize, answer: Ending) {
        let Attempt {
            request, worker, ..
        } = self.attempts[id];
        if self.requests[request].record.ending.is_some() {
            return self.end_reply(id);
        }
        let (key, peer) = (
            worker as u64,
            Arc::clone(&self.workers[worker].candidate.peer),
        );
        self.requests[request].record.status = answer.unwrap_or(0);
        self.attempts[id].fault = answer.err();
        self.tell(request, {
            let defect = self.defect;
            move |machine, cx| match (answer, defect) {
                (Ok(status), _) => machine.handle_reply(key, status),
                (Err(fault), Some(Defect::Mistakes(real, told))) if fault == real => {
                    machine.handle_failure(key, told, &peer.load, cx);
                }
                (Err(fault), _) => machine.handle_failure(key, fault, &peer.load, cx),
            }
        });
    }

    /// The reply that was delivered is over.
    fn end_reply(&mut self, id: usize) {
        let attempt = &self.attempts[id];
        if attempt.is_open && self.requests[attempt.request].record.delivered == Some(id) {
            (self.workers[attempt.worker].candidate.peer.load.health).succeeded();
            self.close(id);
            self.wake_fronts();
        }
    }

    fn close(&mut self, id: usize) {
        let attempt = &mut self.attempts[id];
        attempt.is_open = false;
        self.bytes_held -= self.requests[attempt.request].bytes;
        let worker = &self.workers[attempt.worker];
        worker.candidate.peer.load.end();
        self.after(worker.delay, Event::Cancel(id));
    }

    fn wake_fronts(&mut self) {
        // Lines are kept in an order that differs from run to run.
        let mut fronts = Vec::from_iter(self.queue.fronts().copied());
        fronts.sort_unstable();
        (fronts.into_iter()).for_each(|request| self.after(0, Event::Turn(request)));
    }

    fn open_attempt(&self, request: usize, key: u64) -> usize {
        let is_it = |it: &Attempt| it.is_open && (it.request, it.worker as u64) == (request, key);
        let found = self.attempts.iter().rposition(is_it);
        found.expect("the machine names only attempts that are running")
    }

    fn act(&mut self, request: usize) -> Result<(), Violation> {
        let mut picked = None;
        while let Some(action) = self.requests[request].machine.poll_action() {
            if self.prints {
                println!("    request {request}: {action:?}, picked {picked:?}");
            }
            match action {
                Action::Select(purpose) => picked = self.select(request, purpose),
                Action::Send(conditions) => {
                    self.check_send(request)?;
                    let (id, worker) = (self.attempts.len(), picked.take().unwrap());
                    self.workers[worker].candidate.peer.load.begin(self.now);
                    self.bytes_held += self.requests[request].bytes;
                    self.requests[request].record.open += 1;
                    self.attempts.push(Attempt {
                        request,
                        worker,
                        conditions,
                        sent_at: self.now,
                        is_open: true,
                        has_token: false,
                        is_workers_fault: false,
                        fault: None,
                    });
                    match self.now < self.out_of_files_until {
                        true => self.after(0, Event::Answer(id, Err(Fault::OutOfFiles))),
                        false => self.after(self.workers[worker].delay, Event::Reaches(id)),
                    }
                }
                Action::CheckSilence(key) => {
                    let id = self.open_attempt(request, key);
                    let attempt = &mut self.attempts[id];
                    let is_hung = self.workers[attempt.worker].state == State::Hung
                        && self.now - attempt.sent_at >= span(self.routing.stall_timeout);
                    attempt.is_workers_fault |= is_hung;
                    let trouble = is_hung.then_some(Fault::Stalled);
                    self.tell(request, |it, cx| it.handle_silence(key, trouble, cx));
                }
                Action::Release(_, Fault::Cancelled)
                    if self.defect == Some(Defect::KeepsLosers) => {}
                Action::Release(key, fault) => {
                    let id = self.open_attempt(request, key);
                    self.check_release(id, fault)?;
                    let health = &self.workers[key as usize].candidate.peer.load.health;
                    fault.penalize(health, || self.now);
                    self.requests[request].record.open -= 1;
                    self.close(id);
                    if fault.retry() != Retry::Later {
                        self.wake_fronts();
                    }
                }
                Action::Enqueue(entry) => {
                    self.enqueue(request, entry.was_refused, entry.is_returning)
                }
                Action::Dequeue { .. }
                    if self.defect == Some(Defect::KeepsPlace)
                        && self.requests[request].machine.has_ended() => {}
                Action::Dequeue { wakes_next } => self.dequeue(request, wakes_next),
                Action::Blame(_) => self.check_blame(request)?,
                Action::WakeQueue => self.wake_fronts(),
                Action::Count(_) | Action::CountRetry(_) => {}
                Action::Deliver(key) => {
                    let id = self.open_attempt(request, key);
                    let record = &mut self.requests[request].record;
                    (record.delivered, record.open) = (Some(id), record.open - 1);
                    let status = record.status;
                    self.end(request, Ok(status))?;
                }
                Action::Fail(fault) => self.end(request, Err(fault))?,
            }
        }
        Ok(())
    }

    fn end(&mut self, request: usize, ending: Ending) -> Result<(), Violation> {
        self.check_ending(request, ending)?;
        self.requests[request].record.ending = Some(ending);
        self.bytes_held -= self.requests[request].bytes;
        Ok(())
    }

    fn select(&mut self, request: usize, purpose: Purpose) -> Option<usize> {
        let service = Arc::clone(&self.service);
        let (machine, streams) = (
            &self.requests[request].machine,
            self.requests[request].streams,
        );
        let mut constraints = Constraints::default();
        (constraints.fallback, constraints.learnt) = (Tier::CatchAll, machine.learnt());
        let mut selector = Selector {
            values: &[],
            subject: &Subject::default(),
            constraints,
            tried: machine.tried(),
            busy: machine.busy(),
            prompt_bytes: 0,
            shunned: None,
            is_admitted: machine.is_admitted(purpose),
            admission: &self.routing.admission,
            policy: &policy::for_routing(&self.routing),
            now: self.now,
            random: &mut self.random,
        };
        let selection = match selector.select(&service) {
            Selection::Nobody(NoWorker::NoMatch) => Selection::NotYet(NoWorker::NoMatch),
            selection => selection,
        };
        self.tell(request, |it, cx| {
            it.handle_selection(purpose, selection, streams, cx)
        });
        match selection {
            Selection::Worker(pick) => Some(pick.candidate.key as usize),
            _ => None,
        }
    }

    fn enqueue(&mut self, request: usize, was_refused: bool, is_returning: bool) {
        // With two clients, there is never a tie for the one that has most and must make room.
        let standing = Standing::of(ClientId::Key(request.is_multiple_of(4).into()));
        if self.queue.len() >= self.routing.queue_limit as usize {
            match self.queue.make_room_for(standing) {
                Some(evicted) => self.after(0, Event::Evicted(evicted)),
                None => {
                    return self.tell(request, |it, cx| it.handle_turn(Err(Fault::QueueFull), cx));
                }
            }
        }
        let tried = self.requests[request].machine.tried().iter();
        let arrival = Arrival {
            group: 0,
            line: tried.fold(was_refused.into(), |line, key| line | 2 << key),
            standing,
            is_returning,
            has_just_looked: was_refused,
        };
        self.requests[request].place = Some(self.queue.join(arrival, request));
        self.requests[request].record.queued_since = self.now;
        self.service.everyone.load.queued.fetch_add(1, Relaxed);
        if !was_refused {
            self.wake_fronts();
        }
        if !std::mem::replace(&mut self.is_rechecking, true) {
            self.after(50 * MILLI, Event::RecheckQueue);
        }
    }

    fn dequeue(&mut self, request: usize, wakes_next: bool) {
        let Some(place) = self.requests[request].place.take() else {
            return;
        };
        let record = &mut self.requests[request].record;
        record.queued += self.now - record.queued_since;
        self.queue.leave(place);
        self.service.everyone.load.queued.fetch_sub(1, Relaxed);
        if let Some(next) = self.queue.front_of(place).filter(|_| wakes_next) {
            self.after(0, Event::Turn(*next));
        }
    }
}
