//! The workers, the clients and the passing of time.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use otela_common::{
    Candidate, HedgeAfter, Peer, Pool, Reach, Report, Routing, SECOND, Service, Snapshot,
};

use super::Defect;
use super::invariants::{Record, Violation};
use crate::dispatch::machine::{Budgets, Conditions, Machine, Repetition};
use crate::dispatch::queue::{Lines, Place};
use crate::message::Fault;
use crate::testing;

pub(super) const MILLI: u64 = SECOND / 1000;
/// Far more than any seed needs, so that a request that circles for ever is noticed.
const MAX_STEPS: usize = 200_000;

/// The status of a reply, or why there is none.
pub(super) type Ending = Result<u16, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Up,
    Draining,
    EngineDead,
    Lost,
    Hung,
    /// Its engine answers 429.
    Overloaded,
    /// Its engine answers 500.
    Erring,
    Denying,
    /// It hands every request back.
    Outdated,
}

pub(super) struct Worker {
    pub(super) candidate: Candidate,
    pub(super) state: State,
    /// Zero if it has no limit.
    pub(super) slots: usize,
    /// The attempts that its engine has.
    pub(super) running: Vec<usize>,
    pub(super) delay: u64,
}

pub(super) struct Request {
    pub(super) machine: Machine,
    pub(super) repetition: Repetition,
    pub(super) streams: bool,
    pub(super) bytes: usize,
    is_poison: bool,
    /// Every engine answers it with 500.
    pub(super) is_bad: bool,
    pub(super) place: Option<Place>,
    pub(super) timer: Option<u64>,
    pub(super) record: Record,
}

pub(super) struct Attempt {
    pub(super) request: usize,
    pub(super) worker: usize,
    pub(super) conditions: Conditions,
    pub(super) sent_at: u64,
    /// The head still counts it.
    pub(super) is_open: bool,
    pub(super) has_token: bool,
    /// The worker really failed it.
    pub(super) is_workers_fault: bool,
    /// What really ended it.
    pub(super) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    // At a worker, by attempt.
    Reaches(usize),
    FirstToken(usize),
    LastToken(usize),
    Cancel(usize),
    Becomes(usize, State),
    Pause { length: u64, loses_links: bool },
    OutOfFiles { length: u64 },
    // At the head, by request or attempt.
    Arrives(usize),
    Leaves(usize),
    Turn(usize),
    Evicted(usize),
    Timer(usize),
    Answer(usize, Ending),
    ReplyEnds(usize),
    Publish,
    RecheckQueue,
}

pub(super) struct World {
    pub(super) defect: Option<Defect>,
    pub(super) prints: bool,
    pub(super) random: fastrand::Rng,
    pub(super) now: u64,
    agenda: BTreeMap<(u64, usize), Event>,
    scheduled: usize,
    pub(super) workers: Vec<Worker>,
    pub(super) requests: Vec<Request>,
    pub(super) attempts: Vec<Attempt>,
    pub(super) routing: Routing,
    pub(super) budgets: Budgets,
    /// The head's picture of the workers, which lags.
    pub(super) service: Arc<Service>,
    pub(super) queue: Lines<usize>,
    pub(super) is_rechecking: bool,
    /// Bodies, and their copies on the way to workers.
    pub(super) bytes_held: usize,
    paused_until: u64,
    pub(super) out_of_files_until: u64,
}

impl World {
    pub(super) fn new(seed: u64, defect: Option<Defect>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let routing = routing(&mut random);
        let workers = Vec::from_iter((0..random.u64(1..7)).map(|key| worker(key, &mut random)));
        let requests = Vec::from_iter((0..random.usize(8..24)).map(|_| request(&mut random)));
        let mut world = Self {
            defect,
            prints: false,
            random,
            now: SECOND,
            agenda: BTreeMap::new(),
            scheduled: 0,
            service: service(&workers, &Pool::default()),
            workers,
            requests,
            attempts: Vec::new(),
            routing,
            budgets: Budgets::default(),
            queue: Lines::default(),
            is_rechecking: false,
            bytes_held: 0,
            paused_until: 0,
            out_of_files_until: 0,
        };
        world.plan();
        world
    }

    fn plan(&mut self) {
        use State::{Denying, Draining, EngineDead, Erring, Hung, Lost, Outdated, Overloaded};
        let mut random = self.random.fork();
        let length = random.u64(1..10) * SECOND;
        if random.u8(..10) == 0 {
            self.budgets.retries.spend(255.0);
        }
        for request in 0..self.requests.len() {
            let at = random.u64(..length);
            self.after(at, Event::Arrives(request));
            if random.u8(..6) == 0 {
                self.after(at + random.u64(1..2 * SECOND), Event::Leaves(request));
            }
        }
        let states = [
            Draining, EngineDead, Lost, Hung, Overloaded, Erring, Denying, Outdated,
        ];
        for _ in 0..random.usize(..2 * self.workers.len() + 1) {
            let (worker, at) = (random.usize(..self.workers.len()), random.u64(..length));
            self.after(
                at,
                Event::Becomes(worker, states[random.usize(..states.len())]),
            );
            let mended = at + random.u64(1..12 * SECOND);
            self.after(mended, Event::Becomes(worker, State::Up));
        }
        let (at, length) = (random.u64(..length), random.u64(1..14 * SECOND));
        match random.u8(..6) {
            0 => self.after(at, Event::OutOfFiles { length: length / 8 }),
            kind @ 1..3 => {
                let loses_links = kind == 1;
                self.after(
                    at,
                    Event::Pause {
                        length,
                        loses_links,
                    },
                );
            }
            _ => {}
        }
    }

    pub(super) fn after(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.agenda
            .insert((self.now + delay, self.scheduled), event);
    }

    /// Returns how each request ended.
    pub(super) fn run(mut self) -> Result<Vec<Ending>, Violation> {
        for _ in 0..MAX_STEPS {
            let Some(((now, _), event)) = self.agenda.pop_first() else {
                break;
            };
            self.now = now;
            if self.prints {
                println!("{:.3} {event:?}", now as f64 / SECOND as f64);
            }
            self.handle(event)?;
            self.check_step()?;
        }
        self.check_rest()
    }

    fn handle(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Event::Reaches(attempt) => return self.reach(attempt),
            Event::FirstToken(attempt) => self.first_token(attempt),
            Event::LastToken(attempt) | Event::Cancel(attempt) => {
                let worker = &mut self.workers[self.attempts[attempt].worker];
                worker.running.retain(|running| *running != attempt);
                let delay = worker.delay;
                if let Event::LastToken(_) = event {
                    self.after(delay, Event::ReplyEnds(attempt));
                }
            }
            Event::Becomes(worker, state) => self.change(worker, state),
            Event::OutOfFiles { length } => self.out_of_files_until = self.now + length,
            Event::Pause {
                length,
                loses_links,
            } => {
                self.paused_until = self.now + length;
                for attempt in (0..self.attempts.len()).filter(|_| loses_links) {
                    self.after(0, Event::Answer(attempt, Err(Fault::Paused)));
                }
            }
            // A head that wakes runs its timers before it has read its sockets.
            _ if self.now < self.paused_until => {
                let reading = if let Event::Timer(_) = event {
                    0
                } else {
                    MILLI
                };
                self.after(self.paused_until - self.now + reading, event);
            }
            Event::Publish => self.service = service(&self.workers, &self.service.everyone),
            _ => return self.handle_at_head(event),
        }
        Ok(())
    }

    fn answer(&mut self, attempt: usize, answer: Ending) {
        let delay = self.workers[self.attempts[attempt].worker].delay;
        self.attempts[attempt].is_workers_fault |= answer.is_err();
        self.after(delay, Event::Answer(attempt, answer));
    }

    fn reach(&mut self, id: usize) -> Result<(), Violation> {
        let attempt = &self.attempts[id];
        let (request, worker) = (attempt.request, &self.workers[attempt.worker]);
        let is_suspect = |it: &Attempt| it.conditions.is_suspect && !it.has_token;
        let has_suspect = || (worker.running.iter()).any(|it| is_suspect(&self.attempts[*it]));
        let refusal = match worker.state {
            State::Draining => Fault::Draining,
            State::EngineDead => Fault::EngineDown,
            State::Lost => Fault::Unreachable,
            State::Denying => Fault::Denied(crate::message::Denial::NotListed),
            State::Outdated => Fault::Outdated,
            State::Overloaded => Fault::Overloaded,
            _ if worker.is_full() || (is_suspect(attempt) && has_suspect()) => Fault::Busy,
            State::Up | State::Hung | State::Erring => {
                self.workers[attempt.worker].running.push(id);
                let prefill = self.random.u64(MILLI..2 * SECOND);
                self.after(prefill, Event::FirstToken(id));
                return self.check_engine_reached(request);
            }
        };
        self.answer(id, Err(refusal));
        Ok(())
    }

    fn first_token(&mut self, id: usize) {
        let attempt = &mut self.attempts[id];
        let worker = attempt.worker;
        match self.workers[worker].state {
            _ if !self.workers[worker].running.contains(&id) => {}
            State::Hung => {
                attempt.is_workers_fault = true;
                self.after(SECOND, Event::FirstToken(id));
            }
            _ if self.requests[attempt.request].is_poison => {
                self.change(worker, State::EngineDead);
                self.after(3 * SECOND, Event::Becomes(worker, State::Up));
            }
            state if state == State::Erring || self.requests[attempt.request].is_bad => {
                self.workers[worker]
                    .running
                    .retain(|running| *running != id);
                self.answer(id, Err(Fault::Failed));
            }
            _ => {
                attempt.has_token = true;
                self.answer(id, Ok(200));
                let decoding = self.random.u64(MILLI..SECOND);
                self.after(decoding, Event::LastToken(id));
            }
        }
    }

    fn change(&mut self, worker: usize, state: State) {
        self.workers[worker].state = state;
        let lag = self.random.u64(..SECOND);
        self.after(lag, Event::Publish);
        let fault = match state {
            State::EngineDead => Fault::Broken,
            State::Lost => Fault::LinkLost,
            _ => return,
        };
        for attempt in std::mem::take(&mut self.workers[worker].running) {
            self.answer(attempt, Err(fault));
        }
    }
}

impl Worker {
    pub(super) fn is_full(&self) -> bool {
        self.slots > 0 && self.running.len() >= self.slots
    }
}

fn routing(random: &mut fastrand::Rng) -> Routing {
    Routing {
        retry_enabled: random.u8(..8) > 0,
        retry_after_send: random.u8(..8) > 0,
        max_retries: random.u32(..4),
        queue_limit: [0, 3, 1024, 1024][random.usize(..4)],
        queue_timeout: Duration::from_millis(random.u64(200..4000)),
        stall_timeout: Duration::from_secs(4),
        hedge_after: match random.u8(..3) {
            0 => HedgeAfter::Fixed(Duration::from_millis(random.u64(1..1000))),
            _ => HedgeAfter::Off,
        },
        hedge_budget: 0.5,
        max_race: random.u32(1..4),
        ..Routing::default()
    }
}

/// A mesh from which the parts that no seed changes are borrowed.
static TEMPLATE: LazyLock<Arc<Snapshot>> =
    LazyLock::new(|| testing::snapshot([testing::worker(1, &["all"])]));

fn worker(key: u64, random: &mut fastrand::Rng) -> Worker {
    let peer = Peer {
        key: 0,
        id: TEMPLATE.services["llm"].everyone.connected[0].peer.id,
        name: String::new(),
        is_self: false,
        reach: Reach::Connected,
        direct: Vec::new(),
        trust: 0,
        wallet: None,
        ends_at: u64::MAX,
        has_lost_engine: false,
        load: Arc::default(),
    };
    let slots = random.usize(..4);
    // The head has not heard of every limit.
    let report = Report {
        capacity: slots as u32 * u32::from(random.u8(..4) > 0),
        ..Report::default()
    };
    peer.load.hear(report, 0);
    Worker {
        candidate: Candidate {
            continues: Default::default(),
            peer: Arc::new(peer),
            key,
            weight: 1,
            flow: 1.0,
            context: 0,
        },
        state: State::Up,
        slots,
        running: Vec::new(),
        delay: random.u64(10..80) * MILLI,
    }
}

fn request(random: &mut fastrand::Rng) -> Request {
    let repetition = match random.u32(..8) {
        0 => Repetition::Never,
        1 => Repetition::InTurn,
        2 => Repetition::AtOnce { race: 3 },
        _ => Repetition::AtOnce { race: 0 },
    };
    Request {
        machine: Machine::new(repetition),
        repetition,
        streams: random.bool(),
        bytes: random.usize(1..1000),
        is_poison: random.u8(..25) == 0,
        is_bad: random.u8(..12) == 0,
        place: None,
        timer: None,
        record: Record::default(),
    }
}

/// The workers that the table shows now, with the counters of the pool `before`.
fn service(workers: &[Worker], before: &Pool) -> Arc<Service> {
    let is_listed =
        |it: &&Worker| !matches!(it.state, State::Draining | State::EngineDead | State::Lost);
    let pool = || Pool {
        group: "all".to_owned(),
        connected: Vec::from_iter(
            workers
                .iter()
                .filter(is_listed)
                .map(|it| it.candidate.clone()),
        ),
        load: Arc::clone(&before.load),
        ..Pool::default()
    };
    Arc::new(Service {
        keys: Arc::default(),
        by_key: Vec::new(),
        catch_all: Some(pool()),
        everyone: pool(),
        stats: Arc::clone(&TEMPLATE.services["llm"].stats),
    })
}
