//! A head's and a worker's scheduling, without sockets or clocks, for replaying traces in virtual
//! time. Times are in [`ticks`](otela_common::ticks).

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use otela_common::dialect::Figures;
use otela_common::{PeerId, PeerLoad, RankReport, Report, Snapshot};
use smallvec::SmallVec;

use super::constraints::Constraints;
use super::machine::{Action, Budgets, Context, Machine, Repetition, Selection};
use super::policy::{self, Policy, Subject};
use super::prefix::{Forecast, PrefixIndex, Prompt};
use super::select::Selector;
use crate::message::marks::{PrefixKey, Scope};
use crate::message::{Fault, scan};
use crate::transport::link::Wish;
use crate::worker::{Delivery, Entry, Finding, Journal, Place, Ranks, Reader};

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
    pub worker: PeerId,
    /// Its rank, unless that is left to the engine.
    pub rank: Option<u8>,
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
    pub fn new(snapshot: Arc<Snapshot>, key: PrefixKey, seed: u64) -> Self {
        Self {
            policy: policy::for_routing(&snapshot.routing),
            snapshot,
            prefixes: PrefixIndex::new(key),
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
        subject.read(
            self.policy.reads,
            &traits,
            None,
            Scope::default(),
            &self.prefixes,
        );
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
        let rank = policy::pick_rank(&subject, candidate, now, &mut self.random);
        rank.inspect(|rank| candidate.peer.load.begin_on(*rank));
        let place = (candidate, rank.unwrap_or(0));
        let forecast = (subject.prompt.as_ref()).map(|it| self.prefixes.record(it, place, now));
        Some(Routed {
            worker: candidate.peer.id,
            rank,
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

    /// Takes in what `worker` has told it.
    pub fn hear(&self, worker: &PeerId, news: News, now: u64) {
        let Some(peer) = self.snapshot.peers.get(worker) else {
            return;
        };
        // It has followed the worker from the start, so no prompt is an old one.
        peer.load.following.is_current.store(true, Relaxed);
        peer.load.hear(news.report, now);
        peer.load.hear_ranks(news.ranks.into_iter(), now);
        for entry in news.prompts {
            self.prefixes
                .hear((peer.key, &peer.load), entry.seen(), now);
        }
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

/// What a worker works out about its engine, and keeps for its heads.
pub struct VirtualWorker {
    ranks: Ranks,
    journal: Journal,
    /// For each head, its place in the journal and the requests that it has here.
    heads: Vec<(Reader, u32)>,
}

/// A request that a [`VirtualWorker`] has passed to its engine.
#[derive(Clone, Copy)]
pub struct Arrived {
    place: Place,
    rank: Option<u8>,
    head: usize,
}

/// What a [`VirtualWorker`] tells a head at one time.
pub struct News {
    report: Report,
    ranks: SmallVec<[RankReport; 8]>,
    prompts: Vec<Arc<Entry>>,
}

impl VirtualWorker {
    /// A worker that is followed by so many heads.
    pub fn new(heads: usize) -> Self {
        let journal = Journal::default();
        let wish = Wish::of(&PeerLoad::default(), Wish::MOST_HASHES);
        let heads = Vec::from_iter((0..heads as u64).map(|head| (journal.reader(head, wish), 0)));
        Self {
            ranks: Ranks::default(),
            journal,
            heads,
        }
    }

    /// `None` if it hands the request back.
    pub fn arrive(&mut self, head: usize, request: &Routed, now: u64) -> Option<Arrived> {
        let (rank, cost) = (request.rank, request.cost);
        let prefill = self.ranks.prefill(rank);
        if prefill.exceeds(request.backlog_limit, now) {
            return None;
        }
        let arrived = Arrived {
            place: prefill.arrive(cost, now),
            rank,
            head,
        };
        self.count(arrived, 1);
        if let Some(prompt) = &request.prompt {
            let (origin, rank) = (head as u64, rank.unwrap_or(0));
            let delivery = Delivery {
                origin,
                cost,
                rank,
                is_confined: false,
            };
            self.journal.add(&prompt.marks, delivery, false);
        }
        Some(arrived)
    }

    /// The engine has given its first token.
    pub fn first_token(&self, request: Arrived, now: u64) {
        (self.ranks.prefill(request.rank)).first_token(request.place, now);
    }

    /// The engine has given its last.
    pub fn end(&mut self, request: Arrived) {
        self.count(request, -1);
    }

    fn count(&mut self, Arrived { rank, head, .. }: Arrived, change: i32) {
        rank.inspect(|rank| self.ranks.count(*rank, change));
        self.heads[head].1 = self.heads[head].1.wrapping_add_signed(change);
    }

    fn running(&self) -> u32 {
        self.heads.iter().map(|(_, running)| running).sum()
    }

    /// Takes in the engine's figures for each rank. Returns whether heads are to be told.
    pub fn survey(&self, figures: impl Iterator<Item = Figures>, now: u64) -> bool {
        let finding = |figures| Finding {
            figures,
            ..Finding::default()
        };
        (self.ranks).set(&Vec::from_iter(figures.map(finding)), self.running(), now)
    }

    /// What it has to tell this head.
    pub fn news(&mut self, head: usize, now: u64) -> News {
        let others = self.running() - self.heads[head].1;
        News {
            report: self.ranks.report(others, 0, now),
            ranks: self.ranks.reports(now),
            prompts: self.journal.read(&mut self.heads[head].0),
        }
    }
}
