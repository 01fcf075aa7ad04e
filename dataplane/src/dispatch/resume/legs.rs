//! Dispatches a stream's request again, with its answer so far.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

use otela_common::dialect::resume::{Abilities, Obstacle, Resumable};
use otela_common::dialect::{Api, Cause, Failure};
use otela_common::ticks;

use crate::auth::{EngineCall, Principal};
use crate::dispatch::choose::Chooser;
use crate::dispatch::constraints::Constraints;
use crate::dispatch::context::Dispatcher;
use crate::dispatch::driver::dispatch;
use crate::dispatch::in_flight::InFlight;
use crate::dispatch::machine::{Further, Machine, Purpose, Selection};
use crate::dispatch::metrics::{RequestMetrics, Resumption};
use crate::dispatch::named;
use crate::dispatch::target::Target;
use crate::message::body::{Body, Kept};
use crate::message::http::number;
use crate::message::splice::{Cut, Opening, Transcript};
use crate::message::{Blame, Fault, LLM, Request, Subpath, hints};
use crate::rt::{self, Deadline};
use crate::worker::{COUNT_FIELD, Reply};

const MAX_FURTHER_LEGS: u32 = 3;
/// So many of a model's workers are kept within reach of its streams.
const MAX_SPARE_LINKS: usize = 64;
/// Of a leg's opening, which is read again with every piece.
const MAX_READ_BYTES: usize = 4 << 20;
const MAX_OPENING_PIECES: usize = 256;
/// About what a stream holds for resuming, besides its request and its answer.
const OVERHEAD_BYTES: usize = 2 << 10;

/// What a stream's further legs share.
pub(super) struct Legs {
    pub(super) dispatcher: Rc<Dispatcher>,
    pub(super) api: Api,
    pub(super) kept: Kept,
    pub(super) metrics: RequestMetrics,
    pub(super) record: Rc<Resumption>,
    /// Without its body.
    request: Request,
    /// Until it is [closed](Self::close).
    principal: RefCell<Principal>,
    path: Box<str>,
    further: RefCell<Further>,
    /// Those that were begun, also if the client had nothing of them, and their retries.
    count: Cell<u32>,
}

/// A further leg whose reply has begun.
pub(super) struct Leg {
    pub(super) reply: Box<Reply>,
    pub(super) in_flight: Box<InFlight>,
}

impl Legs {
    pub(super) fn new(
        target: &Target<'_>,
        api: Api,
        metrics: RequestMetrics,
        record: Rc<Resumption>,
    ) -> Rc<Self> {
        let (call, budget) = (target.call, &target.dispatcher.state.budget);
        let overhead = OVERHEAD_BYTES + call.request.header.size();
        Rc::new(Self {
            dispatcher: Rc::clone(target.dispatcher),
            api,
            kept: Kept::new(&call.request.body.edited(), overhead, budget),
            metrics,
            record,
            request: call.request.with_body(Rc::default()),
            principal: RefCell::new(call.principal.clone()),
            path: call.rest.as_str().into(),
            further: RefCell::default(),
            count: Cell::new(0),
        })
    }

    /// No further leg will follow. The key's count must be free before its client has the end.
    pub(super) fn close(&self) {
        self.kept.clear();
        self.principal.take();
    }

    /// Lends the request and its answer so far, unless continuing is ruled out.
    pub(super) fn with_request<T>(
        &self,
        work: impl FnOnce(&Resumable<'_>, &mut Transcript) -> Result<T, Obstacle>,
    ) -> Result<T, Obstacle> {
        let done = (self.kept).with(|body, said| work(&Resumable::parse(self.api, body)?, said));
        done.unwrap_or(Err(Obstacle::Memory))
    }

    /// The stream is to leave `worker`, which `continues` so much, for this reason. It is not to
    /// return unless only the way there has broken.
    pub(super) fn leave(&self, worker: u64, continues: Abilities, fault: Fault) {
        let mut further = self.further.borrow_mut();
        (further.has_crashed, further.lost) = (fault == Fault::Broken, Abilities::NONE);
        further.has_stalled = fault == Fault::Stalled;
        if matches!(fault, Fault::LinkLost | Fault::Paused) {
            further.lost = continues;
        } else if !further.left.contains(&worker) {
            further.left.push(worker);
        }
    }

    /// The leg that the stream leaves has been silent for so long.
    pub(super) fn note_silence(&self, silence: Duration) {
        self.further.borrow_mut().silence = silence;
    }

    /// The stream has not left `worker` after all.
    pub(super) fn stay(&self, worker: u64) {
        self.further.borrow_mut().left.retain(|key| *key != worker);
    }

    /// Opens links to the workers that could go on, since a move would wait some round trips for one.
    pub(super) fn prepare_links(&self) -> Option<()> {
        let (snapshot, needs) = (
            self.dispatcher.state.snapshot(),
            Abilities::text_in(self.api),
        );
        let model = self.metrics.group.name.strip_prefix("model=")?;
        let workers = &hints::pool_of(snapshot.services.get(LLM)?, model)?.connected;
        let able = (workers.iter()).filter(|it| it.continues.covers(needs) && !it.peer.is_self);
        self.dispatcher
            .links
            .prepare(able.take(MAX_SPARE_LINKS).map(|it| &it.peer));
        Some(())
    }

    /// Whether a healthy worker could go on from `cut` at once.
    pub(super) fn has_free_worker(&self, cut: &Cut) -> bool {
        let further = self.asking_for(cut);
        let look = |body: &[u8], _: &mut Transcript| {
            let request = self.request_with(body.to_vec()).ok()?;
            let principal = self.principal.borrow();
            let call = call(&request, &principal, &self.path);
            let target = Target::further(&self.dispatcher, &call, &further);
            let mut constraints = Constraints::of(&request.header).ok()?;
            let whole = |list| named::allowed_for(&self.dispatcher, &principal, call.service, list);
            let whole_ids = constraints.allowed_peers.map(whole).transpose().ok()?;
            constraints.allowed_peers = whole_ids.as_deref();
            let mut chooser = Chooser::new(&target, constraints, None);
            let (current, now) = (Rc::clone(&self.dispatcher.current()), ticks(Instant::now()));
            let machine = Machine::further(&further);
            match chooser.select(&target, &current, &machine, Purpose::Next, now) {
                (Selection::Worker(pick), _) => Some(pick.is_healthy(now)),
                _ => None,
            }
        };
        self.kept.with(look) == Some(Some(true))
    }

    /// Finds a leg that goes on rightly from `cut`. The last one has ended in `fault`, or is to be
    /// left for that if the search `is_urgent`.
    pub(super) async fn next(
        self: Rc<Self>,
        mut cut: Box<Cut>,
        fault: Fault,
        is_urgent: bool,
    ) -> Result<(Leg, Box<Cut>), Obstacle> {
        self.further.borrow_mut().is_urgent = is_urgent;
        self.allow(fault)?;
        loop {
            // No leg would be left if the engine chose another word.
            if !self.has_legs_left() {
                cut.keep_last_word();
            }
            let mut leg = self.send_leg(&mut cut).await?;
            let patience = self.dispatcher.state.snapshot().routing.stall_timeout;
            let opening = rt::unless(rt::sleep(patience), leg.open(&cut)).await;
            let fault = match opening.unwrap_or(Err(Fault::Stalled)) {
                Ok(Opening::Right) => {
                    self.further.borrow().crashes.set(0);
                    return Ok((leg, cut));
                }
                Ok(Opening::Wrong | Opening::Undecided) => return Err(Obstacle::WrongOpening),
                Ok(Opening::Diverged) => {
                    // The whole text gets its one try even if this leg's retries have used up the rest.
                    let had_word = cut.keep_last_word();
                    if self.allow(Fault::Cancelled).is_err() && !had_word {
                        return Err(Obstacle::WrongOpening);
                    }
                    continue;
                }
                // This happens once at most, and the leg that ends the answer stands for this one.
                Ok(Opening::Stopped(stop)) => {
                    cut.stopped_by = Some(stop);
                    continue;
                }
                Ok(Opening::Failed(failure)) => fault_of(failure),
                Err(fault) => fault,
            };
            leg.in_flight.was_cut(fault);
            self.leave(leg.in_flight.key, leg.in_flight.continues, fault);
            if fault == Fault::Broken && self.further.borrow().note_crash() {
                return Err(Obstacle::Crashes);
            }
            self.allow(fault)?;
        }
    }

    fn has_legs_left(&self) -> bool {
        let routing = &self.dispatcher.state.snapshot().routing;
        self.count.get() < MAX_FURTHER_LEGS.min(routing.max_retries) && routing.allows_resending()
    }

    /// A further leg is a retry, and is limited as one.
    fn allow(&self, fault: Fault) -> Result<(), Obstacle> {
        let budgets = &self.dispatcher.budgets;
        if !self.has_legs_left() {
            return Err(Obstacle::Legs);
        }
        let is_free = fault.blame() != Blame::Engine;
        if !(is_free || budgets.allow_retry(fault) && budgets.retries.spend(1.0)) {
            return Err(Obstacle::RetryBudget);
        }
        self.count.update(|count| count + 1);
        Ok(())
    }

    async fn send_leg(&self, cut: &mut Cut) -> Result<Leg, Obstacle> {
        let (body, has_tally) = self.with_request(|request, _| cut.further(request))?;
        let further = Further {
            has_tally,
            ..self.asking_for(cut)
        };
        let before = further.retries.get();
        let sent = self.send(body, &further).await;
        let retries = further.retries.get() - before;
        self.further.borrow().crashes.set(further.crashes.get());
        // A leg that no worker had room for is none.
        let is_unsent = matches!(
            further.failure.get(),
            Some(Fault::QueueFull | Fault::QueueTimeout | Fault::NoWorker(_))
        );
        (self.count).update(|count| (count + retries).saturating_sub(is_unsent.into()));
        let leg = sent?;
        let header = &leg.reply.header;
        if leg.in_flight.watch.status() != 200 || !header.is_plain_stream() {
            return Err(Obstacle::Refused);
        }
        cut.correct(header.value_of(COUNT_FIELD).and_then(number));
        Ok(leg)
    }

    async fn send(&self, body: Vec<u8>, further: &Further) -> Result<Leg, Obstacle> {
        let (request, principal) = (self.request_with(body)?, self.principal.borrow().clone());
        let call = call(&request, &principal, &self.path);
        let target = Target::further(&self.dispatcher, &call, further);
        let mut metrics = Some(self.metrics.for_further_legs());
        let mut deadline = Deadline::after(self.dispatcher.state.limits.first_byte_timeout);
        let begun = dispatch(&target, &mut metrics, &mut deadline).await;
        let (reply, in_flight) = begun.map_err(|_| match further.failure.get() {
            Some(Fault::CrashesEngines) => Obstacle::Crashes,
            _ => Obstacle::NoWorker,
        })?;
        Ok(Leg { reply, in_flight })
    }

    fn asking_for(&self, cut: &Cut) -> Further {
        let further = self.further.borrow().clone();
        let most = self.dispatcher.state.snapshot().routing.max_retries;
        let beyond = most.saturating_sub(MAX_FURTHER_LEGS);
        further.retries.set(beyond.saturating_add(self.count.get()));
        Further {
            needs: cut.needs(),
            has_spoken: cut.has_begun(),
            ..further
        }
    }

    fn request_with(&self, bytes: Vec<u8>) -> Result<Request, Obstacle> {
        let body =
            Body::whole(bytes, &self.dispatcher.state.budget).map_err(|_| Obstacle::Memory)?;
        Ok(self.request.with_body(Rc::new(body)))
    }
}

fn call<'a>(request: &'a Request, principal: &'a Principal, path: &'a str) -> EngineCall<'a> {
    EngineCall {
        request,
        principal,
        service: LLM,
        rest: Subpath::new(path),
    }
}

impl Leg {
    fn bytes(&self) -> &[u8] {
        self.reply.first().map_or(&[], |piece| &piece.data)
    }

    async fn read_more(&mut self) -> Result<(), Fault> {
        let Self { reply, in_flight } = self;
        poll_fn(|cx| reply.poll_hold(cx, |piece| _ = in_flight.follow(piece))).await
    }

    /// Holds its start back until that can be judged.
    async fn open(&mut self, cut: &Cut) -> Result<Opening, Fault> {
        for _ in 0..MAX_OPENING_PIECES {
            match Opening::of(cut, self.bytes()) {
                Opening::Undecided if self.reply.has_ended() => return Err(Fault::Failed),
                Opening::Undecided if self.bytes().len() > MAX_READ_BYTES => break,
                Opening::Undecided => self.read_more().await?,
                opening => return Ok(opening),
            }
        }
        Ok(Opening::Undecided)
    }
}

/// What an engine's ending a stream in this way counts as.
pub(super) fn fault_of(failure: Failure) -> Fault {
    match failure.cause {
        Cause::Crash => Fault::Broken,
        _ => Fault::Failed,
    }
}
