//! Random histories of partitions, loss, reordering, restarts and wrong clocks.
//!
//! A failure names its seed. `OTELA_SEEDS=FROM..TO` runs others than the usual ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use libp2p::PeerId;

use super::network::{DRIFT, Network, Pid, STEP};
use crate::Role;
use crate::table::LEASE;

const KEYS: u64 = 10;
const CHAOS: Duration = Duration::from_secs(200);
const MAX_LATENCY: Duration = Duration::from_secs(1);

/// Heads 0 to 2, relay 3, workers 4 and 5 behind it, and workers that reach the heads.
fn role(key: u64) -> Role {
    match key {
        0..=2 => Role::Head,
        3 => Role::Relay,
        _ => Role::Worker,
    }
}

fn dials(from: u64, to: u64) -> bool {
    match from {
        4 | 5 => role(to) == Role::Relay,
        _ => role(to) == Role::Head && from != to,
    }
}

struct History {
    seed: u64,
    net: Network,
    keys: BTreeMap<Pid, u64>,
    /// The processes on one side of the partition.
    island: BTreeSet<Pid>,
    following: BTreeSet<Pid>,
    /// When each incarnation left or died.
    departed: BTreeMap<u64, Duration>,
    /// The incarnations whose leave each process has stored.
    known_left: BTreeSet<(Pid, u64)>,
    ranks: BTreeMap<(Pid, PeerId), (u64, u64)>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut history = Self {
            seed,
            net: Network::new(seed),
            keys: BTreeMap::new(),
            island: BTreeSet::new(),
            following: BTreeSet::new(),
            departed: BTreeMap::new(),
            known_left: BTreeSet::new(),
            ranks: BTreeMap::new(),
        };
        (0..KEYS).for_each(|key| history.start(key));
        history
    }

    fn start(&mut self, key: u64) {
        let pid = self.net.start(key, role(key), "first");
        self.keys.insert(pid, key);
    }

    fn serving(&self) -> Vec<Pid> {
        let pids = self.keys.keys().copied();
        pids.filter(|pid| !self.net.own(*pid).left).collect()
    }

    /// Starts a process for the key unless one is serving. An earlier one may still be draining.
    fn replace(&mut self, key: u64) {
        if self.serving().iter().all(|pid| self.keys[pid] != key) {
            self.start(key);
        }
    }

    fn depart(&mut self, pid: Pid) {
        let incarnation = self.net.own(pid).incarnation;
        self.departed.entry(incarnation).or_insert(self.net.elapsed);
    }

    fn kill(&mut self, pid: Pid) {
        self.depart(pid);
        self.net.kill(pid);
        self.keys.remove(&pid);
    }

    fn disturb(&mut self) {
        let random = &mut self.net.random;
        let Some((&pid, &key)) = random.choice(&self.keys) else {
            return self.start(0);
        };
        match random.u8(..12) {
            0 => self.kill(pid),
            1 => {
                self.kill(pid);
                self.replace(key);
            }
            2 | 3 => {
                self.depart(pid);
                self.net.leave(pid);
                self.replace(key);
            }
            4 | 5 => {
                let key = random.u64(..KEYS);
                self.replace(key);
            }
            6 => {
                self.island = (self.keys.keys().copied().filter(|_| random.bool())).collect();
                let is_inside = |pid| self.island.contains(&pid);
                self.net.cut(|[a, b]| is_inside(a) != is_inside(b));
            }
            7 => self.island.clear(),
            8 => self.net.cut(|ends| ends.contains(&pid)),
            9 => {
                let follows = self.following.insert(pid) || !self.following.remove(&pid);
                self.net.process(pid).replica.follow(follows);
            }
            _ => self.net.offer(pid, &format!("{:?}", self.net.elapsed)),
        }
    }

    fn run_a_second(&mut self) {
        for (&from, &from_key) in &self.keys {
            for (&to, &to_key) in &self.keys {
                let together = self.island.contains(&from) == self.island.contains(&to);
                if together && dials(from_key, to_key) && self.net.random.bool() {
                    self.net.connect(from, to);
                }
            }
        }
        let end = self.net.elapsed + Duration::from_secs(1);
        while self.net.elapsed < end {
            self.net.step();
            self.check_step();
        }
    }

    fn check_step(&mut self) {
        // A lease runs on the slowest clock, and stands still while it travels.
        let longest_listing = LEASE.div_f64(1.0 - DRIFT) + 8 * MAX_LATENCY;
        let (seed, elapsed) = (self.seed, self.net.elapsed);
        let earlier_ranks = std::mem::take(&mut self.ranks);
        for (&pid, process) in &self.net.processes {
            for entry in process.replica.store.entries() {
                let lease = &entry.lease;
                let went_back = earlier_ranks.get(&(pid, lease.author)) > Some(&lease.rank());
                assert!(!went_back, "seed {seed}: an old version replaced a new one");
                // A key may start again from version 1 in the very step in which it is forgotten.
                if process.now + 2 * STEP < entry.expires + LEASE {
                    self.ranks.insert((pid, lease.author), lease.rank());
                }
                if lease.left {
                    self.known_left.insert((pid, lease.incarnation));
                } else if entry.is_listed(process.now) {
                    let returned = self.known_left.contains(&(pid, lease.incarnation));
                    assert!(!returned, "seed {seed}: a node that left is listed again");
                    let departed = self.departed.get(&lease.incarnation);
                    let overdue = departed.is_some_and(|at| elapsed > *at + longest_listing);
                    assert!(!overdue, "seed {seed}: a departed node outlives its lease");
                }
            }
        }
    }

    fn check_convergence(&self) {
        let serving = self.serving();
        for &pid in &serving {
            let mut expected = self.net.rows(&serving);
            expected.remove(&self.net.own(pid).id);
            let mut listed = self.net.listed(pid);
            if role(self.keys[&pid]) == Role::Worker && !self.following.contains(&pid) {
                listed.retain(|_, (_, record)| record.role != Role::Relay);
                expected.retain(|_, (_, record)| record.role == Role::Head);
            } else {
                assert!(self.net.processes[&pid].replica.is_caught_up());
            }
            assert_eq!(listed, expected, "seed {}: process {pid}", self.seed);
        }
    }
}

fn live_through(seed: u64) {
    let mut history = History::new(seed);
    (history.net.max_latency, history.net.mangling) = (MAX_LATENCY, 0.1 * (seed % 3) as f64);
    while history.net.elapsed < CHAOS {
        if history.net.random.u8(..3) == 0 {
            history.disturb();
        }
        history.run_a_second();
    }

    history.island.clear();
    history.net.mangling = 0.0;
    // The last worker stays as it is, so that some histories end with a key that is never replaced.
    (0..KEYS - 1).for_each(|key| history.replace(key));
    while history.net.elapsed < CHAOS + LEASE + LEASE / 2 {
        history.run_a_second();
    }
    history.check_convergence();
}

#[test]
fn every_history_converges_and_no_departed_node_returns() {
    let seeds = std::env::var("OTELA_SEEDS").unwrap_or_else(|_| "0..12".into());
    let (from, to) = seeds.split_once("..").unwrap();
    (from.parse().unwrap()..to.parse().unwrap()).for_each(live_through);
}

#[test]
fn ten_thousand_short_lived_workers_leave_nothing_behind() {
    const A_SECOND: u64 = 10;
    let mut net = Network::new(1);
    let [head, other] = [0, 1].map(|key| net.start(key, Role::Head, ""));
    let follower = net.start(2, Role::Worker, "");
    net.process(follower).replica.follow(true);
    net.connect(other, head);
    net.connect(follower, head);
    net.run(LEASE);
    // Its debug form is a measure of all that a replica holds, which no new field can escape.
    let footprint = |net: &Network| {
        let replica = &net.processes[&head].replica;
        format!("{:?}{:?}", replica.store, replica.sessions).len()
    };
    let at_rest = footprint(&net);
    net.process(follower).stalled = true;

    let mut footprints = Vec::new();
    for second in 0..10_000 / A_SECOND {
        let keys = (0..A_SECOND).map(|number| 10 + second * A_SECOND + number);
        let workers: Vec<_> = keys.map(|key| net.start(key, Role::Worker, "m")).collect();
        for &worker in &workers {
            net.connect(worker, head);
            net.process(worker).stalled = true;
        }
        net.run(Duration::from_millis(500));
        assert!(net.listed(other).contains_key(&net.own(workers[0]).id));
        workers.iter().step_by(2).for_each(|pid| net.leave(*pid));
        net.run(Duration::from_millis(500));
        workers.into_iter().for_each(|worker| net.kill(worker));
        if second % 200 == 199 {
            footprints.push(footprint(&net));
        }
    }
    let grew = |later: &usize| *later > footprints[0] + footprints[0] / 20;
    assert!(!footprints.iter().any(grew), "{footprints:?}");

    net.process(follower).stalled = false;
    net.run(3 * LEASE);
    assert!(footprint(&net) < at_rest + at_rest / 20);
    assert_eq!(net.listed(follower), net.rows(&[head, other]));
}
