//! A near-best plan of a large case, and a bound on the best.
//!
//! A pattern is one model's replicas, enough for a given share. A program that picks a pattern for
//! each model has the rounding to whole replicas built in, so its relaxation is a close bound. The
//! relaxation prices each cluster's GPUs, and each model's cheapest cover at those prices is a new
//! pattern. The bounds are worked out from the prices alone, so they hold whatever the solver says.

use std::collections::BTreeMap;

use microlp::ComparisonOp::{Eq, Le};
use microlp::{OptimizationDirection, Problem, SolveOptions};

use super::case::{Case, ROUNDING, Way};
use super::cover::cheapest;
use super::packing::{Offer, pack};
use super::{TimeLeft, greedy, solve};

/// Each round settles the models that compete for the scarcest GPUs.
const MAX_ROUNDS: usize = 6;
const MAX_PRICINGS: usize = 20;
const MAX_NODES: u64 = 1000;
const VARIATIONS: usize = 20;
/// Shares and costs are searched for to within this part of them.
const PRECISION: f64 = 0.002;
/// Whole patterns are sought at these parts of the share that the relaxation allows.
const TRIES: [f64; 10] = [
    0.997, 0.994, 0.991, 0.988, 0.985, 0.982, 0.975, 0.96, 0.93, 0.85,
];
/// GPUs that are plentiful keep a price, so that no pattern wastes them.
const LEAST_PRICE: f64 = 1e-9;

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// Leave the fullest budget as empty as possible.
    Fit,
    Cost,
}

struct Search<'a> {
    case: &'a Case,
    ways_of: Vec<Vec<usize>>,
    /// The budgets, less what entries without a model take.
    room: Vec<f64>,
    /// Each model's so far, as the replicas of its ways.
    patterns: Vec<Vec<Vec<usize>>>,
    /// Of a GPU, by budget.
    prices: Vec<f64>,
}

/// Returns the bounds on the worst share and on the cost.
pub(super) fn improve(case: &Case, best: &mut Vec<usize>, time_left: TimeLeft) -> (f64, f64) {
    let alone = |way: &Way| if way.model.is_none() { way.min } else { 0 };
    let alone = Vec::from_iter(case.ways.iter().map(alone));
    let mut search = Search {
        case,
        ways_of: case.ways_by_model(),
        room: case.room(&alone).into_iter().map(|it| it as f64).collect(),
        patterns: vec![Vec::new(); case.demand.len()],
        prices: vec![1.0; case.budgets.len()],
    };
    let for_cost = time_left() / 4;
    let share_bound = search.raise_shares(best, &|| time_left().saturating_sub(for_cost));

    let needs = (case.capacities(best).into_iter().zip(&case.demand)).map(|(it, all)| it.min(*all));
    let needs = Vec::from_iter(needs);
    search.add_plan(best);
    search.add_plan(&Vec::from_iter(
        case.ways.iter().map(|it| it.current.clamp(it.min, it.max)),
    ));
    search.prices.fill(0.0);
    let cost_bound = search.relax(&needs, Aim::Cost, time_left) + case.cost(&alone);
    if let Some(plan) = search.pack(&needs, Aim::Cost, best) {
        case.keep_better(best, plan);
    }
    if let Some(plan) = search.cheapen(&needs, best, time_left) {
        case.keep_better(best, plan);
    }
    (share_bound, cost_bound)
}

impl Search<'_> {
    /// Returns the bound on the worst share.
    fn raise_shares(&mut self, best: &mut Vec<usize>, time_left: TimeLeft) -> f64 {
        let case = self.case;
        let ceilings = case.shares(&Vec::from_iter(case.ways.iter().map(|way| way.max)));
        let mut bound = ceilings.iter().copied().fold(1.0, f64::min);
        let mut is_settled = vec![false; ceilings.len()];
        for round in 0..MAX_ROUNDS {
            let (shares, models) = (case.shares(best), 0..ceilings.len());
            let open =
                (models.clone()).filter(|it| !is_settled[*it] && shares[*it] < ceilings[*it]);
            let Some(reached) = open.map(|it| shares[it]).reduce(f64::min) else {
                break;
            };
            let needs = |level: f64| {
                let share = |it: usize| {
                    if is_settled[it] {
                        shares[it]
                    } else {
                        level.min(ceilings[it])
                    }
                };
                Vec::from_iter(models.clone().map(|it| share(it) * case.demand[it]))
            };
            self.add_plan(best);
            // The first two levels tell at once whether there is nothing to gain, or enough for all.
            let mut levels = [(reached * (1.0 + PRECISION) + 1e-6).min(1.0), 1.0].into_iter();
            let (mut low, mut high, mut scarce) = (reached, 1.0, None);
            while high - low > PRECISION * high + 1e-6 && !time_left().is_zero() {
                let level = levels.next().unwrap_or((low + high) / 2.0);
                match self.relax(&needs(level), Aim::Fit, time_left) > 1.0 {
                    true => (high, scarce) = (level, Some(self.prices.clone())),
                    false => low = level,
                }
            }
            if round == 0 {
                bound = bound.min(high);
            }
            let whole = (low == 1.0).then_some(1.0);
            let levels = whole.into_iter().chain(TRIES.map(|part| part * low));
            let mut levels = levels.take_while(|it| *it > reached && !time_left().is_zero());
            let plan = levels.find_map(|level| {
                self.relax(&needs(level), Aim::Fit, time_left);
                self.pack(&needs(level), Aim::Fit, best)
            });
            if let Some(plan) = plan {
                case.keep_better(best, greedy::fill(case, plan));
            }
            let (Some(prices), needs) = (scarce, needs(high)) else {
                break;
            };
            let dear = prices.iter().copied().fold(0.0, f64::max) * 1e-3;
            for (model, is_settled) in is_settled.iter_mut().enumerate() {
                let price = |way: &Way| price_of(way, &prices, Aim::Fit);
                *is_settled |= cheapest(&self.ways(model), needs[model], price).bound > dear;
            }
        }
        bound
    }

    fn ways(&self, model: usize) -> Vec<&Way> {
        (self.ways_of[model].iter().map(|it| &self.case.ways[*it])).collect()
    }

    fn add_plan(&mut self, plan: &[usize]) {
        for model in 0..self.patterns.len() {
            self.add(
                model,
                self.ways_of[model].iter().map(|it| plan[*it]).collect(),
            );
        }
    }

    /// Returns whether it is new.
    fn add(&mut self, model: usize, pattern: Vec<usize>) -> bool {
        let is_new = !self.patterns[model].contains(&pattern);
        self.patterns[model].extend(is_new.then_some(pattern));
        is_new
    }

    /// Adds patterns until none helps. Returns a bound from below: on the cost, or on how full the
    /// fullest budget is.
    fn relax(&mut self, needs: &[f64], aim: Aim, time_left: TimeLeft) -> f64 {
        let mut bound = 0.0_f64;
        for pricing in 0..MAX_PRICINGS {
            let (mut spent, mut has_news) = (0.0, pricing == 0);
            for (model, need) in needs.iter().enumerate() {
                let price = |way: &Way| price_of(way, &self.prices, aim);
                let cover = cheapest(&self.ways(model), *need, price);
                spent += cover.bound;
                has_news |= self.add(model, cover.counts);
            }
            let worth: f64 = (self.room.iter().zip(&self.prices))
                .map(|(a, b)| a * b)
                .sum();
            bound = bound.max(match aim {
                Aim::Fit => spent / (worth * (1.0 + 1e-9) + f64::MIN_POSITIVE),
                Aim::Cost => spent - worth,
            });
            if !has_news || aim == Aim::Fit && bound > 1.0 {
                break;
            }
            let program = self.program(needs, aim, false);
            let Some(solution) = solve(&program.problem, SolveOptions::default(), time_left) else {
                break;
            };
            let price = |row: &_| solution.dual(*row).unwrap_or(0.0).abs().max(LEAST_PRICE);
            self.prices = program.budgets.iter().map(price).collect();
        }
        bound
    }

    /// Adds each model's cheapest patterns at prices near the present ones, which fill other gaps.
    fn vary(&mut self, needs: &[f64], aim: Aim) {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..VARIATIONS {
            let prices = Vec::from_iter(self.prices.iter().map(|it| it * (1.0 + rng.f64() / 2.0)));
            for (model, need) in needs.iter().enumerate() {
                let cover = cheapest(&self.ways(model), *need, |way| price_of(way, &prices, aim));
                self.add(model, cover.counts);
            }
        }
    }

    /// Each model's patterns that meet its need, and what they take and cost at `prices`.
    fn offers(
        &self,
        needs: &[f64],
        aim: Aim,
        prices: &[f64],
    ) -> (Vec<Vec<&Vec<usize>>>, Vec<Vec<Offer>>) {
        // Too small to outweigh a cost, so it only settles ties.
        let costs = self.case.ways.iter().map(|way| way.cost);
        let change = costs.filter(|it| *it > 0.0).reduce(f64::min).unwrap_or(1.0) * 1e-4;
        let of_model = |(model, need): (usize, &f64)| {
            let ways = self.ways(model);
            let offer = |pattern: &Vec<usize>| {
                let (mut capacity, mut price, mut takes) = (0.0, 0.0, BTreeMap::new());
                for (way, &count) in ways.iter().zip(pattern) {
                    capacity += way.capacity * count as f64;
                    price += price_of(way, prices, aim) * count as f64;
                    if aim == Aim::Cost {
                        price += change * way.current.abs_diff(count) as f64;
                    }
                    if let Some(budget) = way.budget.filter(|_| count > 0) {
                        *takes.entry(budget).or_default() += way.gpus as f64 * count as f64;
                    }
                }
                let takes = Vec::from_iter(takes);
                (capacity >= need * (1.0 - 2.0 * ROUNDING)).then_some(Offer { price, takes })
            };
            let patterns = self.patterns[model].iter();
            patterns.filter_map(|it| Some((it, offer(it)?))).unzip()
        };
        needs.iter().enumerate().map(of_model).unzip()
    }

    /// `plan`, with these patterns for its models.
    fn with<'p>(
        &self,
        plan: &[usize],
        patterns: impl Iterator<Item = &'p Vec<usize>>,
    ) -> Vec<usize> {
        let mut plan = plan.to_vec();
        for (ways, pattern) in self.ways_of.iter().zip(patterns) {
            (ways.iter().zip(pattern)).for_each(|(way, count)| plan[*way] = *count);
        }
        plan
    }

    /// A plan that meets the needs, by local search from the present prices.
    fn pack(&mut self, needs: &[f64], aim: Aim, best: &[usize]) -> Option<Vec<usize>> {
        self.vary(needs, aim);
        let (patterns, offers) = self.offers(needs, aim, &self.prices);
        let first_fine = self.prices.iter().copied().fold(LEAST_PRICE, f64::max) / 10.0;
        let picks = pack(&offers, &self.room, first_fine)?;
        Some(self.with(
            best,
            patterns.iter().zip(picks).map(|(all, pick)| all[pick]),
        ))
    }

    /// The cheapest plan that branch and bound finds, starting from `best`.
    fn cheapen(&self, needs: &[f64], best: &[usize], time_left: TimeLeft) -> Option<Vec<usize>> {
        let program = self.program(needs, Aim::Cost, true);
        let mut start = Vec::new();
        for (ways, picks) in self.ways_of.iter().zip(&program.picks) {
            let own = Vec::from_iter(ways.iter().map(|way| best[*way]));
            start.extend(
                picks
                    .iter()
                    .map(|(it, pick)| (*pick, f64::from(**it == own))),
            );
        }
        let mut options = SolveOptions::default();
        (options.node_limit, options.mip_gap) = (Some(MAX_NODES), PRECISION);
        options.warm_start = Some(start);
        let solution = solve(&program.problem, options, time_left)?;
        let picks = program.picks.iter().flatten();
        let picked = picks.filter(|(_, pick)| solution.var_value(*pick) > 0.5);
        Some(self.with(best, picked.map(|(pattern, _)| *pattern)))
    }

    fn program(&self, needs: &[f64], aim: Aim, is_whole: bool) -> Program<'_> {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let fullness = match aim {
            Aim::Fit => problem.add_var(1.0, (0.0, f64::INFINITY)),
            Aim::Cost => problem.add_var(0.0, (1.0, 1.0)),
        };
        let mut takers = Vec::from_iter(self.room.iter().map(|room| vec![(fullness, -room)]));
        let (patterns, offers) = self.offers(needs, aim, &vec![0.0; self.room.len()]);
        let mut picks = Vec::new();
        for (patterns, offers) in patterns.into_iter().zip(offers) {
            let own = Vec::from_iter(offers.into_iter().map(|Offer { price, takes }| {
                let pick = match is_whole {
                    true => problem.add_binary_var(price),
                    false => problem.add_var(price, (0.0, f64::INFINITY)),
                };
                (takes.into_iter()).for_each(|(budget, gpus)| takers[budget].push((pick, gpus)));
                pick
            }));
            problem.add_constraint(own.iter().map(|pick| (*pick, 1.0)), Eq, 1.0);
            picks.push(patterns.into_iter().zip(own).collect());
        }
        let budgets = takers
            .into_iter()
            .map(|row| problem.add_constraint(row, Le, 0.0));
        Program {
            budgets: budgets.collect(),
            problem,
            picks,
        }
    }
}

/// Picks one pattern for each model, of those that meet its need.
struct Program<'a> {
    problem: Problem,
    /// Each model's patterns, and whether each is picked.
    picks: Vec<Vec<(&'a Vec<usize>, microlp::Variable)>>,
    budgets: Vec<microlp::Constraint>,
}

fn price_of(way: &Way, prices: &[f64], aim: Aim) -> f64 {
    let gpus = way.budget.map_or(0.0, |it| prices[it] * way.gpus as f64);
    gpus + if aim == Aim::Cost { way.cost } else { 0.0 }
}
