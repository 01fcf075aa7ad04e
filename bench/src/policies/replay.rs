//! Replays jobs in virtual time. Heads and workers run the production code, and a head learns
//! only what would reach it over its links, as late as it would.

use std::collections::BTreeMap;

use otela_common::{Offer, PeerId, PeerView, Routing, SECOND, View, bridge, span};
use otela_dataplane::{Arrived, News, PrefixKey, Routed, VirtualHead, VirtualWorker};

use super::body;
use super::engine::Engine;
use super::rank::{Output, Spec};
use super::rules::{Baseline, Rule};
use super::work::Job;
use crate::error::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Router {
    /// Requests are dealt to the heads at random.
    Ours {
        policy: &'static str,
        heads: usize,
    },
    Baseline(Rule),
}

impl Router {
    pub(super) fn name(self) -> String {
        match self {
            Self::Ours { policy, heads: 1 } => policy.to_owned(),
            Self::Ours { policy, heads } => format!("{policy}, {heads} heads"),
            Self::Baseline(rule) => rule.name().to_owned(),
        }
    }
}

pub(super) struct Setting<'a> {
    pub(super) jobs: &'a [Job],
    pub(super) ranks: usize,
    pub(super) engines: &'a [Spec],
    /// One way between a head and a worker, in ticks.
    pub(super) delay: u64,
    pub(super) seed: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// Of each request's time to its first token, and of its mean time for each later one.
    pub(super) first_token: Seconds,
    pub(super) later_tokens: Seconds,
    pub(super) cached_share: f64,
    pub(super) preemptions: u64,
}

/// What some times come to.
#[derive(Clone, Copy)]
pub(super) struct Seconds {
    pub(super) mean: f64,
    pub(super) p50: f64,
    pub(super) p99: f64,
}

impl Seconds {
    fn new(ticks: impl Iterator<Item = u64>) -> Self {
        let mut all = Vec::from_iter(ticks.map(|it| it as f64 / SECOND as f64));
        all.sort_by(f64::total_cmp);
        let percentile = |percent: usize| *all.get(all.len() * percent / 100).unwrap_or(&0.0);
        Self {
            mean: all.iter().sum::<f64>() / all.len().max(1) as f64,
            p50: percentile(50),
            p99: percentile(99),
        }
    }
}

enum Event {
    Sent(usize),
    Arrives(usize),
    HandedBack(usize),
    /// Something may be due in this worker's engine.
    Step(usize),
    /// This worker reads its engine's figures.
    Survey(usize),
    Heard {
        head: usize,
        worker: usize,
        news: Box<News>,
    },
    TokenHeard(usize),
    EndHeard(usize),
}

#[derive(Default)]
struct Request {
    head: usize,
    worker: usize,
    rank: Option<usize>,
    routed: Option<Routed>,
    arrived: Option<Arrived>,
    /// When its client sent it, and had its first token and its last.
    times: [u64; 3],
}

struct Worker {
    id: PeerId,
    ledger: VirtualWorker,
    /// The key in the agenda of its next step.
    step: Option<(u64, u64)>,
    is_surveying: bool,
}

struct Replay<'a> {
    setting: &'a Setting<'a>,
    baseline: Option<Baseline>,
    heads: Vec<VirtualHead>,
    workers: Vec<Worker>,
    engines: Vec<Engine<'a>>,
    requests: Vec<Request>,
    /// By time, and then in the order that they were scheduled.
    agenda: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    now: u64,
    random: fastrand::Rng,
    body: Vec<u8>,
}

pub(super) fn replay(setting: &Setting<'_>, router: Router) -> Result<Outcome> {
    let (mut replay, jobs) = (Replay::new(setting, router)?, setting.jobs);
    for worker in 0..setting.engines.len() {
        replay.schedule(0, Event::Survey(worker));
    }
    for (request, job) in jobs.iter().enumerate().filter(|(_, job)| !job.follows) {
        replay.schedule(
            SECOND + setting.delay + span(job.pause),
            Event::Sent(request),
        );
    }
    while let Some(((time, _), event)) = replay.agenda.pop_first() {
        replay.now = time;
        replay.handle(event)?;
    }
    let times = replay.requests.iter().map(|request| request.times);
    let later = times
        .clone()
        .zip(jobs)
        .filter_map(|([_, first, last], job)| {
            (last - first).checked_div(u64::from(job.output_tokens) - 1)
        });
    let tokens: u64 = jobs.iter().map(|it| u64::from(it.prompt_tokens)).sum();
    let ranks = replay.engines.iter().flat_map(|engine| &engine.ranks);
    let read: u64 = ranks.clone().map(|rank| rank.tokens_read).sum();
    Ok(Outcome {
        first_token: Seconds::new(times.map(|[sent, first, _]| first - sent)),
        later_tokens: Seconds::new(later),
        cached_share: 1.0 - read as f64 / tokens as f64,
        preemptions: ranks.map(|rank| rank.preemptions).sum(),
    })
}

impl<'a> Replay<'a> {
    fn new(setting: &'a Setting<'a>, router: Router) -> Result<Self> {
        let (policy, head_count, baseline) = match router {
            Router::Ours { policy, heads } => (policy, heads, None),
            Router::Baseline(rule) => ("", 0, Some(Baseline::new(rule))),
        };
        let mut random = fastrand::Rng::with_seed(setting.seed);
        let mut workers = Vec::new();
        for _ in setting.engines {
            // An identity multihash, so that the same seed gives the same mesh.
            let id = [&[0, 8], &random.u64(..).to_be_bytes()[..]].concat();
            workers.push(Worker {
                id: PeerId::from_bytes(&id).context("cannot make a peer ID")?,
                ledger: VirtualWorker::new(head_count),
                step: None,
                is_surveying: true,
            });
        }
        let (mut heads, key) = (Vec::new(), PrefixKey::new(random.u128(..).to_be_bytes()));
        for _ in 0..head_count {
            let (control, data, _) = bridge(PeerId::random(), 1).context("cannot make a head")?;
            control.publish(view(policy, &workers, setting.engines));
            heads.push(VirtualHead::new(
                data.snapshot(),
                key.clone(),
                random.u64(..),
            ));
        }
        let engine = |spec: &Spec| Engine::new(*spec, setting.ranks, setting.jobs);
        Ok(Self {
            setting,
            baseline,
            heads,
            workers,
            engines: setting.engines.iter().map(engine).collect(),
            requests: setting.jobs.iter().map(|_| Request::default()).collect(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            now: 0,
            random,
            body: Vec::new(),
        })
    }

    fn schedule(&mut self, time: u64, event: Event) -> (u64, u64) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), event);
        (time, self.scheduled)
    }

    fn transmit(&mut self, event: Event) {
        self.schedule(self.now + self.setting.delay, event);
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let now = self.now;
        match event {
            Event::Sent(request) => {
                self.requests[request].head = self.random.usize(..self.heads.len().max(1));
                self.requests[request].times[0] = now;
                self.route(request)?;
            }
            Event::HandedBack(request) => self.route(request)?,
            Event::Arrives(request) => self.arrive(request),
            Event::Step(worker) => self.step(worker),
            Event::Survey(worker) => self.survey(worker),
            Event::Heard { head, worker, news } => {
                self.heads[head].hear(&self.workers[worker].id, *news, now);
            }
            Event::TokenHeard(request) => {
                let Request { routed, times, .. } = &mut self.requests[request];
                routed.as_ref().inspect(|routed| routed.first_token(now));
                times[1] = now;
            }
            Event::EndHeard(request) => {
                (
                    self.requests[request].routed,
                    self.requests[request].times[2],
                ) = (None, now);
                if let Some(next) = self.setting.jobs.get(request + 1).filter(|it| it.follows) {
                    self.schedule(now + span(next.pause), Event::Sent(request + 1));
                }
            }
        }
        Ok(())
    }

    fn route(&mut self, request: usize) -> Result<()> {
        let (job, state) = (&self.setting.jobs[request], &mut self.requests[request]);
        if let Some(baseline) = &mut self.baseline {
            let (engines, now) = (&mut self.engines, self.now);
            engines.iter_mut().for_each(|engine| engine.advance(now));
            let (worker, rank) = baseline.pick(engines, request, job);
            (state.worker, state.rank) = (worker, Some(rank));
        } else {
            let block_tokens = self.setting.engines[0].block_tokens;
            body::write(&mut self.body, request, job, block_tokens);
            let routed = self.heads[state.head].route(&self.body, state.routed.take(), self.now);
            let routed = routed.context("the policy chose no worker")?;
            let worker = self.workers.iter().position(|it| it.id == routed.worker);
            state.worker = worker.context("the policy chose an unknown worker")?;
            (state.rank, state.routed) = (routed.rank.map(usize::from), Some(routed));
            self.transmit(Event::Arrives(request));
            return Ok(());
        }
        self.arrive(request);
        Ok(())
    }

    fn arrive(&mut self, request: usize) {
        let Request {
            head, worker, rank, ..
        } = self.requests[request];
        if let Some(routed) = &self.requests[request].routed {
            let arrived = self.workers[worker].ledger.arrive(head, routed, self.now);
            if arrived.is_none() {
                self.tell(head, worker);
                return self.transmit(Event::HandedBack(request));
            }
            self.requests[request].arrived = arrived;
            self.announce(worker, Some(head));
            if !std::mem::replace(&mut self.workers[worker].is_surveying, true) {
                self.schedule(self.now.next_multiple_of(SECOND), Event::Survey(worker));
            }
        }
        self.engines[worker].admit(request, rank, self.now);
        self.step(worker);
    }

    fn step(&mut self, worker: usize) {
        for output in self.engines[worker].step(self.now) {
            let (Output::FirstToken(request) | Output::End(request)) = output;
            let Request {
                head,
                rank,
                arrived,
                ..
            } = self.requests[request];
            let ledger = &mut self.workers[worker].ledger;
            if let Output::FirstToken(_) = output {
                arrived.inspect(|arrived| ledger.first_token(*arrived, self.now));
                self.announce(worker, None);
                self.transmit(Event::TokenHeard(request));
            } else {
                arrived.inspect(|arrived| ledger.end(*arrived));
                self.announce(worker, rank.is_none().then_some(head));
                self.transmit(Event::EndHeard(request));
            }
        }
        if let Some(key) = self.workers[worker].step.take() {
            self.agenda.remove(&key);
        }
        let due = self.engines[worker].next_step();
        self.workers[worker].step = due.map(|time| self.schedule(time, Event::Step(worker)));
    }

    /// Once a second, as a real worker does. An idle engine's figures stay as they are.
    fn survey(&mut self, worker: usize) {
        let ranks = &self.engines[worker].ranks;
        let is_busy = ranks.iter().any(|rank| rank.requests() > 0);
        let figures = ranks.iter().map(|rank| rank.figures());
        if self.workers[worker].ledger.survey(figures, self.now) {
            self.announce(worker, None);
        }
        self.workers[worker].is_surveying = is_busy;
        if is_busy {
            self.schedule(self.now + SECOND, Event::Survey(worker));
        }
    }

    /// A head is not told of the arrivals and ends that it caused itself.
    fn announce(&mut self, worker: usize, except: Option<usize>) {
        for head in (0..self.heads.len()).filter(|head| Some(*head) != except) {
            self.tell(head, worker);
        }
    }

    fn tell(&mut self, head: usize, worker: usize) {
        let news = Box::new(self.workers[worker].ledger.news(head, self.now));
        self.transmit(Event::Heard { head, worker, news });
    }
}

/// Only `max-flow` is told the engines' rates, as its operator would tell it.
fn view(policy: &str, workers: &[Worker], specs: &[Spec]) -> View {
    let peers = workers.iter().zip(specs).map(|(worker, spec)| {
        let mut offer = Offer::new("llm", &["model=m"]);
        offer.flow = spec.rate as f32;
        PeerView::connected(worker.id, vec![offer])
    });
    View {
        peers: peers.collect(),
        routing: Routing {
            policy: policy.to_owned(),
            ..Routing::default()
        },
        ..View::default()
    }
}
