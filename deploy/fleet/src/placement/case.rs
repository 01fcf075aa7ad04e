//! What is to be placed, and how plans compare. A plan is the replicas of each way.

use std::collections::BTreeMap;

use crate::fleet::{Entry, Fleet};

/// Shares and costs that differ by less are equal.
pub(super) const ROUNDING: f64 = 1e-9;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Case {
    /// Each model's, in requests a second.
    pub(crate) demand: Vec<f64>,
    /// In GPUs.
    pub(crate) budgets: Vec<u64>,
    pub(crate) ways: Vec<Way>,
}

/// One way to run a model: an entry of the fleet file. Its figures are those of one replica.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Way {
    pub(crate) model: Option<usize>,
    pub(crate) budget: Option<usize>,
    pub(crate) gpus: u64,
    /// Zero if it is not known.
    pub(crate) capacity: f64,
    pub(crate) cost: f64,
    pub(crate) min: usize,
    pub(crate) max: usize,
    /// The replicas that it has now.
    pub(crate) current: usize,
}

impl Case {
    /// A fleet without demand or jobs, and its models' names in the file's order.
    pub(crate) fn of(fleet: &Fleet) -> (Self, Vec<String>) {
        let (mut models, mut numbers) = (Vec::new(), BTreeMap::new());
        let mut number = |name: &String| {
            *numbers.entry(name.clone()).or_insert_with(|| {
                models.push(name.clone());
                models.len() - 1
            })
        };
        let way = |entry: &Entry| Way {
            model: entry.model.as_ref().map(&mut number),
            budget: fleet.budgets.keys().position(|it| *it == entry.cluster),
            gpus: entry.gpus.into(),
            capacity: entry.capacity.unwrap_or(0.0),
            cost: entry.cost,
            min: entry.replicas.least(),
            max: entry.replicas.most(),
            current: 0,
        };
        let case = Self {
            ways: fleet.entries.iter().map(way).collect(),
            budgets: fleet.budgets.values().map(|gpus| (*gpus).into()).collect(),
            demand: vec![0.0; models.len()],
        };
        (case, models)
    }

    /// Gives each way without a capacity the mean, for each GPU, of its model's other ways.
    pub(crate) fn estimate_capacities(&mut self) {
        let mut known = vec![(0.0, 0.0); self.demand.len()];
        for way in self.ways.iter().filter(|way| way.capacity > 0.0) {
            if let Some((capacity, gpus)) = way.model.map(|model| &mut known[model]) {
                (*capacity, *gpus) = (*capacity + way.capacity, *gpus + way.gpus.max(1) as f64);
            }
        }
        for way in self.ways.iter_mut().filter(|way| way.capacity == 0.0) {
            if let Some((capacity, gpus @ 1.0..)) = way.model.map(|model| known[model]) {
                way.capacity = capacity / gpus * way.gpus.max(1) as f64;
            }
        }
    }

    /// The ways of each model.
    pub(crate) fn ways_by_model(&self) -> Vec<Vec<usize>> {
        let mut by_model = vec![Vec::new(); self.demand.len()];
        for (index, way) in self.ways.iter().enumerate() {
            if let Some(model) = way.model {
                by_model[model].push(index);
            }
        }
        by_model
    }

    pub(crate) fn minimums(&self) -> Vec<usize> {
        self.ways.iter().map(|way| way.min).collect()
    }

    /// The GPUs that a plan takes of each budget.
    pub(crate) fn gpus(&self, plan: &[usize]) -> Vec<u64> {
        let mut gpus = vec![0; self.budgets.len()];
        for (way, count) in self.ways.iter().zip(plan) {
            if let Some(budget) = way.budget {
                gpus[budget] += way.gpus * *count as u64;
            }
        }
        gpus
    }

    /// The GPUs that it leaves of each.
    pub(crate) fn room(&self, plan: &[usize]) -> Vec<u64> {
        let taken = self.budgets.iter().zip(self.gpus(plan));
        taken.map(|(all, gpus)| all.saturating_sub(gpus)).collect()
    }

    pub(crate) fn allows(&self, plan: &[usize]) -> bool {
        let is_in_range = |(way, count): (&Way, _)| (way.min..=way.max).contains(count);
        self.ways.iter().zip(plan).all(is_in_range)
            && (self.gpus(plan).iter().zip(&self.budgets)).all(|(gpus, all)| gpus <= all)
    }

    /// The requests a second that a plan serves of each model, at most.
    pub(crate) fn capacities(&self, plan: &[usize]) -> Vec<f64> {
        let mut capacities = vec![0.0; self.demand.len()];
        for (way, count) in self.ways.iter().zip(plan) {
            if let Some(model) = way.model {
                capacities[model] += way.capacity * *count as f64;
            }
        }
        capacities
    }

    /// The part of each model's demand that a plan serves.
    pub(crate) fn shares(&self, plan: &[usize]) -> Vec<f64> {
        let capacities = self.capacities(plan).into_iter().zip(&self.demand);
        capacities.map(|(it, demand)| share(it, *demand)).collect()
    }

    /// The same, from the worst-off model upwards.
    pub(crate) fn sorted_shares(&self, plan: &[usize]) -> Vec<f64> {
        let mut shares = self.shares(plan);
        shares.sort_by(f64::total_cmp);
        shares
    }

    pub(crate) fn worst_share(&self, plan: &[usize]) -> f64 {
        self.shares(plan).into_iter().fold(1.0, f64::min)
    }

    pub(crate) fn cost(&self, plan: &[usize]) -> f64 {
        let costs = self.ways.iter().zip(plan);
        costs.fold(0.0, |sum, (way, count)| sum + way.cost * *count as f64)
    }

    /// The jobs to start and to stop.
    pub(crate) fn changes(&self, plan: &[usize]) -> usize {
        let counts = self.ways.iter().zip(plan);
        counts
            .map(|(way, count)| way.current.abs_diff(*count))
            .sum()
    }

    /// Replaces `best` if `plan` is allowed and better.
    pub(super) fn keep_better(&self, best: &mut Vec<usize>, plan: Vec<usize>) {
        let faults = |plan: &[usize]| {
            let lacks = self.sorted_shares(plan).into_iter().map(|share| -share);
            lacks.chain([self.cost(plan), self.changes(plan) as f64])
        };
        let differ = |(a, b): &(f64, f64)| (a - b).abs() > ROUNDING * a.abs().max(1.0);
        let first = faults(&plan).zip(faults(best)).find(differ);
        if self.allows(&plan) && first.is_some_and(|(new, old)| new < old) {
            *best = plan;
        }
    }

    /// The same case, in which no way's `max` is more than could fit or be of use.
    pub(super) fn narrowed(&self) -> Self {
        let (mut case, room) = (self.clone(), self.room(&self.minimums()));
        for way in &mut case.ways {
            let demand = way.model.map_or(0.0, |model| self.demand[model]);
            let useful = match way.capacity > 0.0 {
                true => (demand / way.capacity).ceil() as usize,
                false => 0,
            };
            let free = if way.cost == 0.0 { way.current } else { 0 };
            let fitting = way.min.saturating_add(way.fitting(&room));
            way.max = way.max.min(useful.max(free)).min(fitting).max(way.min);
        }
        case
    }
}

impl Way {
    /// How many replicas fit in what is left of each budget.
    pub(crate) fn fitting(&self, room: &[u64]) -> usize {
        let fitting = self.budget.and_then(|it| room[it].checked_div(self.gpus));
        fitting.map_or(usize::MAX, |count| count as usize)
    }
}

pub(super) fn share(capacity: f64, demand: f64) -> f64 {
    match capacity >= demand * (1.0 - ROUNDING) {
        true => 1.0,
        false => capacity / demand,
    }
}
