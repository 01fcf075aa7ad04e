//! Batch queues, workers and clients on a fake clock, around the code that `apply --watch` runs.
//! The queues speak `squeue`'s text, and the head answers as a real one does.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use super::Follower;
use crate::config::Directory;
use crate::config::tests::CLUSTER;
use crate::fleet::Fleet;
use crate::head::Table;
use crate::placement::{Case, place};
use crate::plan::{Failures, Goal, Pace, Prospects};
use crate::scale::{Answers, Scaler};
use crate::slurm::{Job, parse_queue};
use crate::yaml::Document;

pub(super) const STEP: u64 = 30;
const LOADING: u64 = 180;
const LIMIT: u64 = 4 * 3600;
/// How long a request runs.
const LATENCY: f64 = 4.0;

/// The seconds in the queue, by cluster and time. `None` is a job that can never start.
pub(super) type Wait = fn(&str, u64) -> Option<u64>;

pub(super) struct World {
    pub(super) fleet: Fleet,
    /// What a replica of each entry really serves.
    pub(super) capacities: Vec<f64>,
    /// The GPUs that each cluster lets run, if the fleet has no budgets.
    pub(super) quotas: BTreeMap<String, u32>,
    pub(super) wait: Wait,
    pub(super) is_head_silent: bool,
    /// A cluster whose queue cannot be read.
    pub(super) unreadable: &'static str,
    /// A cluster whose relay cannot join the mesh.
    pub(super) cut_off: &'static str,
    /// Workers of model `a` that are not the fleet's. Each serves 10 requests a second.
    pub(super) outsiders: usize,
    pub(super) now: u64,
    pub(super) log: Vec<String>,
    pub(super) submitted: u64,
    pub(super) arrived: u64,
    pub(super) unserved: u64,
    start: Instant,
    rng: Rng,
    jobs: Vec<Simulated>,
    /// Each model's requests, those refused as busy, and those that found no worker and when last.
    counters: BTreeMap<String, [u64; 4]>,
    pub(super) follower: Follower,
    scaler: Scaler,
    /// For each cluster.
    keepers: Vec<(Goal, Prospects, Failures)>,
}

struct Simulated {
    id: u64,
    entry: usize,
    /// Its name and its comment.
    identity: (String, String),
    submitted: u64,
    due: Option<u64>,
    started: Option<u64>,
    is_draining: bool,
    ended: f64,
}

/// Each entry is a cluster, a preset of so many GPUs, a model, and the rest of its keys.
pub(super) fn fleet(budgets: &str, entries: &[(&str, u32, &str, String)]) -> Fleet {
    let folder = tempfile::tempdir().unwrap();
    let presets = [1, 2, 4].map(|n| format!("  g{n}: {{<<: *small, time: 04:00:00, gpus: {n}}}\n"));
    let mut text = format!("name: f\n{budgets}\ndeployments:\n");
    for (cluster, gpus, model, rest) in entries {
        let file = folder.path().join(format!("{cluster}.yaml"));
        std::fs::write(file, CLUSTER.to_owned() + &presets.concat()).unwrap();
        let job = format!("backend: b, cmd: {model}, preset: g{gpus}");
        text += &format!("- {{cluster: {cluster}, {job}, model: {model}, {rest}}}\n");
    }
    let document = Document::parse(Path::new("fleet.yaml"), &text).unwrap();
    Fleet::read(&document, &Directory::choose(Some(folder.path().into()))).unwrap()
}

impl World {
    pub(super) fn new(fleet: Fleet, seed: u64) -> Self {
        let (mut follower, mut scaler) = (Follower::default(), Scaler::default());
        follower.handle_file(&fleet, &|_| None);
        scaler.handle_file(&fleet.scaled_alone());
        let keeper = |cluster| {
            (
                fleet.goal(cluster),
                Prospects::default(),
                Failures::default(),
            )
        };
        Self {
            keepers: fleet.clusters.iter().map(keeper).collect(),
            capacities: (fleet.entries.iter().map(|it| it.capacity.unwrap_or(0.0))).collect(),
            fleet,
            quotas: BTreeMap::new(),
            wait: |_, _| Some(60),
            is_head_silent: false,
            unreadable: "",
            cut_off: "",
            outsiders: 0,
            now: 0,
            log: Vec::new(),
            submitted: 0,
            arrived: 0,
            unserved: 0,
            start: Instant::now(),
            rng: Rng::with_seed(seed),
            jobs: Vec::new(),
            counters: BTreeMap::new(),
            follower,
            scaler,
        }
    }

    /// `demand` gives a model's requests a second at a time. No step may exceed a budget.
    pub(super) fn run(&mut self, minutes: u64, demand: impl Fn(&str, u64) -> f64) {
        for _ in 0..minutes * 60 / STEP {
            self.now += STEP;
            let (now, time) = (self.start + Duration::from_secs(self.now), self.now);
            self.jobs.retain(|job| !job.is_draining);
            self.run_queues();
            let mut answers = self.serve(|model| demand(model, time));
            answers.retain(|_, _| !self.is_head_silent);
            let is_complete = !answers.is_empty();
            let place = |case: &Case| place(case, &|| Duration::from_secs(600)).replicas;
            self.log.extend(match self.fleet.budgets.is_empty() {
                true => self.scaler.handle_demand(now, answers, is_complete),
                false => self
                    .follower
                    .handle_demand(now, answers, is_complete, &place),
            });
            (0..self.fleet.clusters.len()).for_each(|cluster| self.keep(now, cluster));
            for (cluster, budget) in &self.fleet.budgets {
                assert!(
                    self.gpus(cluster, |_| true) <= *budget,
                    "{cluster} at {time}"
                );
            }
        }
    }

    /// Ends every job, as a loss of power does.
    pub(super) fn end_jobs(&mut self) {
        self.jobs.clear();
    }

    /// Takes up an edit that leaves each entry in its place.
    pub(super) fn edit(&mut self, change: impl FnOnce(&mut Fleet)) {
        change(&mut self.fleet);
        self.follower.handle_file(&self.fleet, &|_| None);
        for (cluster, (goal, ..)) in self.fleet.clusters.iter().zip(&mut self.keepers) {
            *goal = self.fleet.goal(cluster);
        }
    }

    /// Whether a keeper that found no job of the first entry would let a removed entry's jobs go.
    pub(super) fn first_has_arrived(&mut self) -> bool {
        let (mut goal, now) = (
            self.keepers[0].0.clone(),
            self.start + Duration::from_secs(self.now),
        );
        self.scaler.handle_queue(now, &mut goal, &[]);
        self.follower.handle_queue(now, &mut goal, &[]);
        goal.has_arrived(&goal.wants[0], &[])
    }

    /// The replicas of each entry that serve.
    pub(super) fn serving(&self) -> Vec<usize> {
        let count = |entry| {
            (self
                .jobs
                .iter()
                .filter(|it| it.entry == entry && it.serves(self.now)))
            .count()
        };
        (0..self.fleet.entries.len()).map(count).collect()
    }

    fn gpus(&self, cluster: &str, counts: fn(&Simulated) -> bool) -> u32 {
        let jobs = self.jobs.iter().filter(|job| counts(job));
        let entries = jobs.map(|job| &self.fleet.entries[job.entry]);
        entries
            .filter(|it| it.cluster == cluster)
            .map(|it| it.gpus)
            .sum()
    }

    fn run_queues(&mut self) {
        for index in 0..self.jobs.len() {
            let entry = &self.fleet.entries[self.jobs[index].entry];
            let running = self.gpus(&entry.cluster, |job| job.started.is_some());
            let fits =
                (self.quotas.get(&entry.cluster)).is_none_or(|it| running + entry.gpus <= *it);
            let job = &mut self.jobs[index];
            if fits && job.due.is_some_and(|due| due <= self.now) {
                job.started.get_or_insert(self.now);
            }
            job.is_draining |= job.started.is_some_and(|at| self.now + 300 >= at + LIMIT);
        }
    }

    fn serve(&mut self, demand: impl Fn(&str) -> f64) -> Answers {
        let (mut models, mut unserved, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        for model in Case::of(&self.fleet).1 {
            // About Poisson's spread.
            let mean = demand(&model) * STEP as f64;
            let noise = (0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0;
            let arrived = (mean + noise * mean.sqrt()).round() as u64;
            let entry = |job: &Simulated| &self.fleet.entries[job.entry];
            let serves = |job: &&mut Simulated| {
                job.serves(self.now) && entry(job).model.as_ref() == Some(&model)
            };
            let workers = Vec::from_iter(self.jobs.iter_mut().filter(serves));
            let capacity: f64 = workers.iter().map(|it| self.capacities[it.entry]).sum();
            let outsiders = if model == "a" { self.outsiders } else { 0 };
            let capacity = capacity + 10.0 * outsiders as f64;
            let served = arrived.min((capacity * STEP as f64) as u64);
            (self.arrived, self.unserved) =
                (self.arrived + arrived, self.unserved + arrived - served);
            let [requests, refused, missed, missed_at] =
                self.counters.entry(model.clone()).or_default();
            if workers.len() + outsiders == 0 {
                *missed += arrived;
                *missed_at = if arrived > 0 { self.now } else { *missed_at };
                unserved.extend((*missed > 0).then(|| {
                    json!({"service": "llm", "model": model, "refused": missed, "idle_seconds": self.now - *missed_at})
                }));
                (*requests, *refused) = (0, 0);
                continue;
            }
            (*requests, *refused, *missed) = (*requests + arrived, *refused + arrived - served, 0);
            let open = |count: f64| (count / STEP as f64 * LATENCY).round() as u64;
            models.push(
                json!({"service": "llm", "model": model, "workers": workers.len() + outsiders,
                "requests": requests, "refused": refused, "running": open(served as f64),
                "queued": open((arrived - served) as f64)}),
            );
            for job in workers {
                let part = served as f64 * self.capacities[job.entry] / capacity;
                job.ended += part;
                loads.push(json!({"cluster": entry(job).cluster, "job": job.id,
                    "running": open(part), "ended": job.ended as u64}));
            }
        }
        let answer = json!({"models": models, "unserved": unserved, "jobs": loads});
        [("head".into(), serde_json::from_value(answer).unwrap())].into()
    }

    /// One round of a cluster's keeper.
    fn keep(&mut self, now: Instant, index: usize) {
        let (entries, cluster) = (&self.fleet.entries, &self.fleet.clusters[index]);
        if cluster.name == self.unreadable {
            return self.follower.handle_unreadable(&cluster.name);
        }
        let there = (self.jobs.iter()).filter(|it| entries[it.entry].cluster == cluster.name);
        let lines = there.map(|job| job.line(self.now, entries[job.entry].gpus));
        let mut jobs: Vec<Job> = parse_queue(&String::from_iter(lines)).unwrap();
        if self.is_head_silent {
            Table::default().correct(&mut jobs);
        }
        let (goal, prospects, failures) = &mut self.keepers[index];
        let mut goal = goal.clone();
        prospects.handle_trouble((cluster.name == self.cut_off).then(|| "no relay".into()));
        prospects.handle_queue(now, &mut goal, &jobs, failures);
        self.scaler.handle_queue(now, &mut goal, &jobs);
        self.follower.handle_queue(now, &mut goal, &jobs);
        failures.handle_queue(now, &goal, &jobs);
        let is_short = goal.wants.iter().any(|it| goal.shortfall(it, &jobs) > 0);
        let pace = Pace::Rolling {
            is_paused: &|want| failures.is_paused(now, want),
            awaits_successor: &|job| {
                is_short && goal.wants.iter().all(|want| want.job_name != job.name)
            },
            awaits_elsewhere: &|_| false,
        };
        let plan = goal.plan(&jobs, pace);
        let indices =
            Vec::from_iter((0..entries.len()).filter(|it| entries[*it].cluster == cluster.name));
        for entry in plan.submit.iter().map(|want| indices[*want]) {
            self.submitted += 1;
            let deployment = &entries[entry].deployment;
            let wait = (self.wait)(&cluster.name, self.now);
            self.jobs.push(Simulated {
                id: self.submitted,
                entry,
                identity: (
                    deployment.job_name(),
                    deployment.tag(Some("f"), cluster, "b").to_string(),
                ),
                submitted: self.now,
                due: wait.map(|wait| self.now + self.rng.u64(wait / 2..=wait * 3 / 2)),
                started: None,
                is_draining: false,
                ended: 0.0,
            });
        }
        for (stopped, _) in &plan.stop {
            failures.handle_stopped(stopped.id);
            (self.jobs.iter_mut()).for_each(|job| job.is_draining |= job.id == stopped.id);
        }
    }
}

impl Simulated {
    fn serves(&self, now: u64) -> bool {
        !self.is_draining && self.started.is_some_and(|at| now >= at + LOADING)
    }

    /// SLURM gives no estimate of a start here, so waits have to be learnt.
    fn line(&self, now: u64, gpus: u32) -> String {
        let (id, submitted, (name, tag)) = (self.id, self.submitted, &self.identity);
        let Some(start) = self.started else {
            let reason = self.due.map_or("PartitionTimeLimit", |_| "Priority");
            let figures = format!("4:00:00 {now} {submitted} N/A N/A 1 gres:gpu:{gpus}");
            return format!("{name}|{id}|PENDING|0:00|4:00:00|{figures}||{reason}|{tag}\n");
        };
        let (elapsed, end) = (now - start, start + LIMIT);
        let phase = match self.is_draining {
            true => "draining",
            false if self.serves(now) => "serving",
            false => "loading",
        };
        let figures = format!(
            "0:{} {now} {submitted} {start} {end} 1 gres:gpu:{gpus}",
            end - now
        );
        format!("{name}|{id}|RUNNING|0:{elapsed}|4:00:00|{figures}|n1|None|{tag},phase={phase}\n")
    }
}

/// A model, its replicas' GPUs, what one serves on `east` and on `west`, its busiest hour, and the
/// requests a second then.
const MODELS: [(&str, u32, [f64; 2], f64, f64); 4] = [
    ("chat", 2, [4.0, 6.0], 10.0, 50.0),
    ("code", 2, [3.0, 4.5], 15.0, 36.0),
    ("large", 4, [2.0, 3.0], 21.0, 12.0),
    ("batch", 1, [4.0, 6.0], 3.0, 100.0),
];
const BUDGETS: [(&str, u32); 2] = [("east", 24), ("west", 16)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Plan,
    /// Each model scales alone, and SLURM keeps the running jobs within the budget.
    AloneUnderQuota,
    /// Each model scales alone, within a quarter of each budget.
    AloneInShares,
}

/// The part of a day's requests that go unserved. Each model has a tenth of its peak at night.
/// `east` queues a job for 4 minutes, but for 90 from 09:00 to 15:00, and `west` for 8.
fn unserved_in_a_day(rule: Rule, seed: u64) -> f64 {
    let mut entries = Vec::new();
    for (model, gpus, capacities, ..) in MODELS {
        for ((cluster, budget), capacity) in BUDGETS.into_iter().zip(capacities) {
            let share = if rule == Rule::AloneInShares {
                (budget + 2) / 4
            } else {
                budget
            };
            // The same room for growth as the plan leaves.
            let each = (capacities[0] * LATENCY / 1.2) as u32;
            let range = format!("{{max: {}, requests_each: {each}}}", share / gpus);
            entries.push((
                cluster,
                gpus,
                model,
                format!("capacity: {capacity}, replicas: {range}"),
            ));
        }
    }
    let budgets = BUDGETS.map(|(cluster, gpus)| format!("{cluster}: {{gpus: {gpus}}}"));
    let budgets = format!("budgets: {{{}}}", budgets.join(", "));
    let mut world = World::new(
        fleet(if rule == Rule::Plan { &budgets } else { "" }, &entries),
        seed,
    );
    world.quotas = BUDGETS.map(|(cluster, gpus)| (cluster.into(), gpus)).into();
    world.wait = |cluster, time| match (cluster, time / 3600 % 24) {
        ("east", 9..15) => Some(90 * 60),
        ("east", _) => Some(4 * 60),
        _ => Some(8 * 60),
    };
    let demand = |model: &str, time: u64| {
        let (.., hour, peak) = MODELS.into_iter().find(|it| it.0 == model).unwrap();
        let hours_off = (time as f64 / 3600.0 - hour + 36.0) % 24.0 - 12.0;
        peak * (0.1 + 0.9 * (-(hours_off / 2.5).powi(2)).exp())
    };
    // The first hour, in which both start from nothing, is not counted.
    world.run(60, demand);
    (world.arrived, world.unserved) = (0, 0);
    world.run(24 * 60, demand);
    let part = world.unserved as f64 / world.arrived as f64;
    println!(
        "{rule:?}, seed {seed}: {:.2}% of {} unserved, {} jobs",
        part * 100.0,
        world.arrived,
        world.submitted
    );
    part
}

fn the_plan_halves_the_unserved(seed: u64) {
    let [planned, quota, shares] = [Rule::Plan, Rule::AloneUnderQuota, Rule::AloneInShares]
        .map(|rule| unserved_in_a_day(rule, seed));
    assert!(planned <= quota.min(shares) / 2.0);
}

#[test]
fn in_a_day_the_plan_leaves_at_most_half_as_much_unserved_as_scaling_alone() {
    the_plan_halves_the_unserved(0);
}

#[test]
#[ignore = "a measurement over further seeds"]
fn so_it_does_on_other_days() {
    (1..5).for_each(the_plan_halves_the_unserved);
}
