//! Replays a trace in virtual time. Heads and workers run the production code, and a head learns
//! only what would reach it over its links, as late as it would.

use std::collections::BTreeMap;
use std::sync::Arc;

use otela_common::{
    Offer, PeerId, PeerView, Report, Routing, SECOND, Snapshot, View, bridge, span,
};
use otela_dataplane::{Arrived, Routed, VirtualHead, VirtualWorker};

use super::body;
use super::engine::{Engine, Spec};
use super::rules::Rule;
use crate::error::{Context, Result};
use crate::run::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(super) trace: &'a [Shape],
    pub(super) engines: &'a [Spec],
    /// One way between a head and a worker, in ticks.
    pub(super) delay: u64,
    pub(super) seed: u64,
}

pub(super) struct Outcome {
    pub(super) router: Router,
    /// Each request's time to its first token, in seconds and in rising order.
    first_tokens: Vec<f64>,
    pub(super) cached_share: f64,
}

impl Outcome {
    pub(super) fn mean(&self) -> f64 {
        self.first_tokens.iter().sum::<f64>() / self.first_tokens.len() as f64
    }

    pub(super) fn percentile(&self, percent: usize) -> f64 {
        let index = self.first_tokens.len() * percent / 100;
        self.first_tokens.get(index).copied().unwrap_or(0.0)
    }
}

enum Event {
    Sent(usize),
    Arrives(usize),
    HandedBack(usize),
    PromptRead {
        worker: usize,
    },
    Decoded(usize),
    Heard {
        head: usize,
        worker: usize,
        report: Report,
    },
    TokenHeard(usize),
    EndHeard(usize),
}

#[derive(Default)]
struct Request {
    head: usize,
    worker: usize,
    routed: Option<Routed>,
    arrived: Option<Arrived>,
}

struct Worker {
    id: PeerId,
    ledger: VirtualWorker,
    running_by_head: Vec<u32>,
}

struct Replay<'a> {
    setting: &'a Setting<'a>,
    router: Router,
    heads: Vec<(VirtualHead, Arc<Snapshot>)>,
    workers: Vec<Worker>,
    engines: Vec<Engine>,
    requests: Vec<Request>,
    /// By time, and then in the order that they were scheduled.
    agenda: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    now: u64,
    random: fastrand::Rng,
    body: Vec<u8>,
    uncached_tokens: u64,
    first_tokens: Vec<f64>,
}

pub(super) fn replay(setting: &Setting<'_>, router: Router) -> Result<Outcome> {
    let mut replay = Replay::new(setting, router)?;
    for (request, shape) in setting.trace.iter().enumerate() {
        replay.schedule(due(shape), Event::Sent(request));
    }
    while let Some(((time, _), event)) = replay.agenda.pop_first() {
        replay.now = time;
        replay.handle(event)?;
    }
    let tokens: u64 = setting
        .trace
        .iter()
        .map(|s| u64::from(s.prompt_tokens))
        .sum();
    replay.first_tokens.sort_by(f64::total_cmp);
    Ok(Outcome {
        router,
        first_tokens: replay.first_tokens,
        cached_share: 1.0 - replay.uncached_tokens as f64 / tokens as f64,
    })
}

fn due(shape: &Shape) -> u64 {
    SECOND + span(shape.at)
}

impl<'a> Replay<'a> {
    fn new(setting: &'a Setting<'a>, router: Router) -> Result<Self> {
        let (policy, head_count) = match router {
            Router::Ours { policy, heads } => (policy, heads),
            Router::Baseline(_) => ("", 0),
        };
        let mut random = fastrand::Rng::with_seed(setting.seed);
        let mut workers = Vec::new();
        for _ in setting.engines {
            // An identity multihash, so that the same seed gives the same mesh.
            let id = [&[0, 8], &random.u64(..).to_be_bytes()[..]].concat();
            workers.push(Worker {
                id: PeerId::from_bytes(&id).context("cannot make a peer ID")?,
                ledger: VirtualWorker::default(),
                running_by_head: vec![0; head_count],
            });
        }
        let mut heads = Vec::new();
        for _ in 0..head_count {
            let (control, data, _) = bridge(PeerId::random(), 1).context("cannot make a head")?;
            control.publish(view(policy, &workers, setting.engines));
            heads.push((
                VirtualHead::new(data.snapshot(), random.u64(..)),
                data.snapshot(),
            ));
        }
        Ok(Self {
            setting,
            router,
            heads,
            workers,
            engines: setting.engines.iter().copied().map(Engine::new).collect(),
            requests: setting.trace.iter().map(|_| Request::default()).collect(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            now: 0,
            random,
            body: Vec::new(),
            uncached_tokens: 0,
            first_tokens: Vec::new(),
        })
    }

    fn schedule(&mut self, time: u64, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), event);
    }

    fn transmit(&mut self, event: Event) {
        self.schedule(self.now + self.setting.delay, event);
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let (trace, now) = (self.setting.trace, self.now);
        match event {
            Event::Sent(request) => {
                self.requests[request].head = self.random.usize(..self.heads.len().max(1));
                self.route(request)?;
            }
            Event::HandedBack(request) => self.route(request)?,
            Event::Arrives(request) => self.arrive(request),
            Event::PromptRead { worker } => self.first_token(worker),
            Event::Decoded(request) => {
                let Request { head, worker, .. } = self.requests[request];
                self.engines[worker].release(&trace[request]);
                if let Some(running) = self.workers[worker].running_by_head.get_mut(head) {
                    *running -= 1;
                }
                self.announce(worker, Some(head));
                self.transmit(Event::EndHeard(request));
            }
            Event::Heard {
                head,
                worker,
                report,
            } => {
                let (_, snapshot) = &self.heads[head];
                snapshot.peers[&self.workers[worker].id]
                    .load
                    .hear(report, now);
            }
            Event::TokenHeard(request) => {
                self.requests[request]
                    .routed
                    .as_ref()
                    .inspect(|routed| routed.first_token(now));
                self.first_tokens
                    .push((now - due(&trace[request])) as f64 / SECOND as f64);
            }
            Event::EndHeard(request) => self.requests[request].routed = None,
        }
        Ok(())
    }

    fn route(&mut self, request: usize) -> Result<()> {
        let shape = &self.setting.trace[request];
        if let Router::Baseline(rule) = self.router {
            self.requests[request].worker = rule.pick(&self.engines, shape, self.now);
            self.arrive(request);
            return Ok(());
        }
        body::write(
            &mut self.body,
            request,
            shape,
            self.setting.engines[0].block_tokens,
        );
        let Request { head, routed, .. } = &mut self.requests[request];
        let routed = self.heads[*head]
            .0
            .route(&self.body, routed.take(), self.now);
        let worker = routed
            .as_ref()
            .and_then(|r| self.workers.iter().position(|w| w.id == r.worker));
        let worker = worker.context("the policy chose no worker")?;
        (self.requests[request].worker, self.requests[request].routed) = (worker, routed);
        self.transmit(Event::Arrives(request));
        Ok(())
    }

    fn arrive(&mut self, request: usize) {
        let (shape, now) = (&self.setting.trace[request], self.now);
        let Request { head, worker, .. } = self.requests[request];
        if let Some(routed) = &self.requests[request].routed {
            let arrived = self.workers[worker].ledger.arrive(routed, now);
            if arrived.is_none() {
                self.tell(head, worker);
                return self.transmit(Event::HandedBack(request));
            }
            self.requests[request].arrived = arrived;
            self.workers[worker].running_by_head[head] += 1;
            self.announce(worker, Some(head));
        }
        self.uncached_tokens += u64::from(self.engines[worker].uncached(shape));
        if let Some(time) = self.engines[worker].admit(request, shape, now) {
            self.schedule(time, Event::PromptRead { worker });
        }
    }

    fn first_token(&mut self, worker: usize) {
        let (engine, now) = (&mut self.engines[worker], self.now);
        let Some(request) = engine.finish_prompt() else {
            return;
        };
        let decoded_at = now + engine.decode_time(&self.setting.trace[request]);
        if let Some(time) = engine.read_next(now) {
            self.schedule(time, Event::PromptRead { worker });
        }
        self.schedule(decoded_at, Event::Decoded(request));
        if let Some(arrived) = self.requests[request].arrived {
            self.workers[worker].ledger.first_token(arrived, now);
        }
        self.announce(worker, None);
        self.transmit(Event::TokenHeard(request));
    }

    /// A head is not told of the arrivals and ends that it caused itself.
    fn announce(&mut self, worker: usize, except: Option<usize>) {
        for head in (0..self.heads.len()).filter(|head| Some(*head) != except) {
            self.tell(head, worker);
        }
    }

    fn tell(&mut self, head: usize, worker: usize) {
        let Worker {
            ledger,
            running_by_head,
            ..
        } = &self.workers[worker];
        let others = running_by_head.iter().sum::<u32>() - running_by_head[head];
        let report = ledger.report(others, self.now);
        self.transmit(Event::Heard {
            head,
            worker,
            report,
        });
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
