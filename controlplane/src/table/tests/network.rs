//! Replicas joined by simulated connections. Everything follows from the seed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use libp2p::PeerId;
use prost::Message as _;

use super::{key, record};
use crate::Role;
use crate::table::{Frame, Known, MAX_FRAME_BYTES, Message, Record, Replica, SessionId};

pub(super) const STEP: Duration = Duration::from_millis(100);
/// Clocks run this much slower or faster than true time, at worst.
pub(super) const DRIFT: f64 = 0.1;
const STEPS_A_TICK: u32 = 10;
/// The end of a broken connection is noticed within this.
const SILENCE: Duration = Duration::from_secs(6);

/// Names a process. Several can share a key.
pub(super) type Pid = usize;

pub(super) struct Process {
    pub(super) replica: Replica,
    /// Its clock, which has an origin and a speed of its own.
    pub(super) now: Instant,
    speed: f64,
    steps: u32,
    /// Nothing is written to it, as if it had stopped reading.
    pub(super) stalled: bool,
}

struct Connection {
    ends: [Pid; 2],
    /// What is on its way to each end, and when it arrives.
    arriving: [Vec<(Duration, Vec<u8>)>; 2],
    /// Once it is broken: when each end notices.
    noticed: Option<[Duration; 2]>,
}

pub(super) struct Network {
    pub(super) random: fastrand::Rng,
    pub(super) elapsed: Duration,
    pub(super) processes: BTreeMap<Pid, Process>,
    pub(super) max_latency: Duration,
    /// The share of record messages that are lost, and again the share that are repeated late.
    /// A real connection does neither without breaking, so this asks more than production does.
    pub(super) mangling: f64,
    /// The bytes that each process has sent and received.
    pub(super) traffic: BTreeMap<Pid, usize>,
    connections: BTreeMap<SessionId, Connection>,
    made: usize,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            elapsed: Duration::ZERO,
            processes: BTreeMap::new(),
            max_latency: Duration::ZERO,
            mangling: 0.0,
            traffic: BTreeMap::new(),
            connections: BTreeMap::new(),
            made: 0,
        }
    }

    pub(super) fn start(&mut self, key_number: u64, role: Role, model: &str) -> Pid {
        let now = Instant::now() + Duration::from_secs(self.random.u64(..100_000_000));
        let incarnation = self.random.u64(..);
        let process = Process {
            replica: Replica::new(key(key_number), incarnation, record(role, model), now).unwrap(),
            now,
            speed: 1.0 + DRIFT * (2.0 * self.random.f64() - 1.0),
            steps: self.random.u32(..STEPS_A_TICK),
            stalled: false,
        };
        self.made += 1;
        self.processes.insert(self.made, process);
        self.made
    }

    pub(super) fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.get_mut(&pid).unwrap()
    }

    pub(super) fn own(&self, pid: Pid) -> Known {
        self.processes[&pid].replica.own()
    }

    pub(super) fn offer(&mut self, pid: Pid, model: &str) {
        let new = record(self.own(pid).record.role, model);
        let process = self.process(pid);
        process.replica.set_record(new, process.now).unwrap();
    }

    pub(super) fn leave(&mut self, pid: Pid) {
        let process = self.process(pid);
        process.replica.leave(process.now);
    }

    pub(super) fn kill(&mut self, pid: Pid) {
        self.processes.remove(&pid);
        self.traffic.remove(&pid);
        self.cut(|ends| ends.contains(&pid));
    }

    /// Does nothing if they have a working connection.
    pub(super) fn connect(&mut self, dialer: Pid, listener: Pid) {
        let ends = [dialer, listener];
        let joins = |it: &Connection| it.ends == ends || it.ends == [listener, dialer];
        let mut working = self.connections.values().filter(|it| it.noticed.is_none());
        if working.any(joins) {
            return;
        }
        self.made += 1;
        let id = SessionId(self.made as u64);
        for (here, there) in [(dialer, listener), (listener, dialer)] {
            let peer = self.own(there).id;
            let process = self.process(here);
            (process.replica).handle_open(id, peer, here == dialer, process.now);
        }
        let connection = Connection {
            ends,
            arriving: Default::default(),
            noticed: None,
        };
        self.connections.insert(id, connection);
    }

    /// Breaks these connections without a word. What is on its way is lost.
    pub(super) fn cut(&mut self, mut is_cut: impl FnMut([Pid; 2]) -> bool) {
        for connection in self.connections.values_mut() {
            if connection.noticed.is_none() && is_cut(connection.ends) {
                connection.arriving = Default::default();
                let notice = |_| self.elapsed + SILENCE.mul_f64(self.random.f64());
                connection.noticed = Some([0, 1].map(notice));
            }
        }
    }

    /// What the table of `pid` lists.
    pub(super) fn listed(&self, pid: Pid) -> BTreeMap<PeerId, (u64, Record)> {
        let process = &self.processes[&pid];
        let listings = process.replica.listings(process.now);
        listings.map(|listing| row(&listing.node)).collect()
    }

    /// What a table should list for these processes.
    pub(super) fn rows(&self, pids: &[Pid]) -> BTreeMap<PeerId, (u64, Record)> {
        pids.iter().map(|pid| row(&self.own(*pid))).collect()
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while self.elapsed < end {
            self.step();
        }
    }

    pub(super) fn step(&mut self) {
        self.elapsed += STEP;
        for process in self.processes.values_mut() {
            process.now += STEP.mul_f64(process.speed);
            process.steps += 1;
            if process.steps.is_multiple_of(STEPS_A_TICK) {
                process.replica.handle_tick(process.now);
            }
        }
        self.deliver();
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            while let Some(id) = self.process(pid).replica.poll_ready() {
                self.write(pid, id);
            }
        }
    }

    fn deliver(&mut self) {
        let elapsed = self.elapsed;
        self.connections.retain(|id, connection| {
            for (end, pid) in connection.ends.iter().enumerate() {
                let Some(process) = self.processes.get_mut(pid) else {
                    continue;
                };
                for (_, bytes) in connection.arriving[end].extract_if(.., |it| it.0 <= elapsed) {
                    for message in Frame::decode(&*bytes).unwrap().into_messages() {
                        let handled = process.replica.handle_message(*id, message, process.now);
                        assert_eq!(handled, Ok(()), "an honest node was blamed");
                    }
                }
                if connection.noticed.is_some_and(|at| at[end] <= elapsed) {
                    process.replica.handle_close(*id, true);
                }
            }
            (connection.noticed).is_none_or(|at| at.iter().any(|at| elapsed < *at))
        });
    }

    fn write(&mut self, pid: Pid, id: SessionId) {
        let connection = self.connections.get_mut(&id).unwrap();
        let far_end = usize::from(connection.ends[0] == pid);
        if connection.noticed.is_some() || self.processes[&connection.ends[far_end]].stalled {
            return;
        }
        let process = self.processes.get_mut(&pid).unwrap();
        let arriving = &mut connection.arriving[far_end];
        while let Some(frame) = process.replica.poll_frame(id, process.now) {
            assert!(frame.encoded_len() <= MAX_FRAME_BYTES);
            for end in connection.ends {
                *self.traffic.entry(end).or_default() += frame.encoded_len();
            }
            let (mut in_order, mut late) = (Vec::new(), Vec::new());
            for message in frame.into_messages() {
                let is_mangled = |random: &mut fastrand::Rng| {
                    use Message::{Held, Update, Want};
                    matches!(message, Update(_) | Held(_) | Want(_)) && random.f64() < self.mangling
                };
                if is_mangled(&mut self.random) {
                    late.push(message.clone());
                }
                if !is_mangled(&mut self.random) {
                    in_order.push(message);
                }
            }
            let arrival = self.elapsed + self.max_latency.mul_f64(self.random.f64());
            let arrival = arriving.last().map_or(arrival, |last| last.0.max(arrival));
            if !late.is_empty() {
                let late = Frame::from_iter(late).encode_to_vec();
                arriving.insert(0, (arrival + self.max_latency, late));
            }
            arriving.push((arrival, Frame::from_iter(in_order).encode_to_vec()));
        }
    }
}

fn row(node: &Known) -> (PeerId, (u64, Record)) {
    (node.id, (node.incarnation, Record::clone(&node.record)))
}
