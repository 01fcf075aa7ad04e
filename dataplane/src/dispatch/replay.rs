//! A head's and a worker's scheduling, without sockets or clocks, for replaying traces in virtual
//! time. Times are in [`ticks`](otela_common::ticks).

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use otela_common::{PeerLoad, Report, Snapshot};

use super::constraints::Constraints;
use super::machine::{Action, Budgets, Context, Machine, Repetition, Selection};
use super::policy::{self, Policy, Subject};
use super::prefix::{Forecast, PrefixIndex, Prompt};
use super::select::Selector;
use crate::message::{Fault, scan};
use crate::worker::{Place, Prefill};

/// A head, which knows only the requests that it routes and the reports that it hears.
pub struct VirtualHead {
    snapshot: Arc<Snapshot>,
    policy: Policy,
    prefixes: PrefixIndex,
    budgets: Budgets,
    random: fastrand::Rng,
}

/// A request that a [`VirtualHead`] has sent. Dropping it ends the request.
pub struct Routed {
    /// The worker's peer ID.
    pub worker: otela_common::PeerId,
    machine: Option<Box<Machine>>,
    cost: u32,
    backlog_limit: Option<NonZeroU32>,
    key: u64,
    prompt: Option<Prompt>,
    load: Arc<PeerLoad>,
    forecast: Option<Forecast>,
    sent_at: u64,
}

impl VirtualHead {
    /// A head that routes service `llm` by the policy that `snapshot` names.
    pub fn new(snapshot: Arc<Snapshot>, seed: u64) -> Self {
        Self {
            policy: policy::for_routing(&snapshot.routing),
            snapshot,
            prefixes: PrefixIndex::default(),
            budgets: Budgets::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Dispatches the JSON `body`. `handed_back` is its last attempt, if its worker returned that.
    ///
    /// `None` if the request would have to wait or fail: there is no queue here, and no timer.
    pub fn route(&mut self, body: &[u8], handed_back: Option<Routed>, now: u64) -> Option<Routed> {
        let cx = Context {
            routing: &self.snapshot.routing,
            budgets: &self.budgets,
            first_byte_timeout: Duration::MAX,
            now,
        };
        let mut machine = match handed_back {
            Some(mut last) => {
                let mut machine = last.machine.take()?;
                machine.handle_failure(last.key, Fault::Outdated, &last.load, &cx);
                if let (Some(prompt), Some(forecast)) = (&last.prompt, last.forecast) {
                    self.prefixes.retract(prompt, last.key, forecast);
                }
                machine
            }
            None => {
                let mut machine = Box::new(Machine::new(Repetition::InTurn));
                machine.handle_start(&cx);
                machine
            }
        };
        let service = self.snapshot.services.get("llm")?;
        let (values, traits) = scan::find(&service.keys, b"", body, "");
        let mut subject = Subject::default();
        subject.read(self.policy.reads, &traits, None, || 0, &self.prefixes);
        let mut picked = None;
        let conditions = loop {
            match machine.poll_action()? {
                Action::Select(purpose) => {
                    let selection = Selector {
                        values: &values,
                        subject: &subject,
                        constraints: Constraints::default(),
                        tried: machine.tried(),
                        busy: machine.busy(),
                        prompt_bytes: 0,
                        shunned: None,
                        is_admitted: machine.is_admitted(purpose),
                        admission: &cx.routing.admission,
                        policy: &self.policy,
                        now,
                        random: &mut self.random,
                    }
                    .select(service);
                    if let Selection::Worker(pick) = selection {
                        picked = Some(pick.candidate);
                    }
                    machine.handle_selection(purpose, selection, traits.streams, &cx);
                }
                Action::Send(conditions) => break conditions,
                _ => {}
            }
        };
        let candidate = picked?;
        candidate.peer.load.begin(now);
        let forecast =
            (subject.prompt.as_ref()).map(|prompt| self.prefixes.record(prompt, candidate, now));
        Some(Routed {
            worker: candidate.peer.id,
            machine: Some(machine),
            cost: forecast.map_or(body.len() as u32, |forecast| forecast.cost),
            backlog_limit: (forecast.filter(|_| conditions.may_hand_back))
                .and_then(Forecast::backlog_limit),
            key: candidate.key,
            prompt: subject.prompt.map(|prompt| *prompt),
            load: Arc::clone(&candidate.peer.load),
            forecast,
            sent_at: now,
        })
    }
}

impl Routed {
    /// Call this after the head has heard the report that comes with the token.
    pub fn first_token(&self, now: u64) {
        self.load.observe_latency(now - self.sent_at, now);
        self.forecast
            .inspect(|forecast| forecast.settle(&self.load));
    }
}

impl Drop for Routed {
    fn drop(&mut self) {
        self.load.end();
    }
}

/// What a worker works out about its engine.
#[derive(Default)]
pub struct VirtualWorker(Prefill);

/// A request that a [`VirtualWorker`] has passed to its engine.
#[derive(Clone, Copy)]
pub struct Arrived(Place);

impl VirtualWorker {
    /// `None` if it hands the request back.
    pub fn arrive(&self, request: &Routed, now: u64) -> Option<Arrived> {
        let is_outdated = self.0.exceeds(request.backlog_limit, now);
        (!is_outdated).then(|| Arrived(self.0.arrive(request.cost, now)))
    }

    /// The engine has given its first token.
    pub fn first_token(&self, request: Arrived, now: u64) {
        self.0.first_token(request.0, now);
    }

    /// What it tells a head, when it runs `others` requests for other heads.
    pub fn report(&self, others: u32, now: u64) -> Report {
        self.0.report(others, 0, now)
    }
}
