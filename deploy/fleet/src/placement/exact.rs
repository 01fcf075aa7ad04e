//! The exact plan of a small case, by one integer program for each aim in turn.
//!
//! Making the k-th smallest share largest is the same as making the sum of the k smallest largest,
//! once the smaller ones are held. That sum is the most that `k·t − Σ max(0, t − share)` can be,
//! which is linear. So ties between models need no guess.

use microlp::ComparisonOp::{Ge, Le};
use microlp::{OptimizationDirection, Problem, SolutionStatus, SolveOptions};

use super::case::{Case, ROUNDING};
use super::{TimeLeft, solve};

const MAX_NODES: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// The sum of so many of the smallest shares.
    Shares(usize),
    Cost,
    Changes,
}

/// Returns whether `best` is now proven to be the best.
pub(super) fn improve(case: &Case, best: &mut Vec<usize>, time_left: TimeLeft) -> bool {
    let shares = (1..=case.demand.len()).map(Aim::Shares);
    shares.chain([Aim::Cost, Aim::Changes]).all(|aim| {
        let is_met = match aim {
            Aim::Shares(count) => case.sorted_shares(best)[count - 1] == 1.0,
            Aim::Cost => false,
            Aim::Changes => case.changes(best) == 0,
        };
        is_met || pursue(case, aim, best, time_left).unwrap_or(false)
    })
}

/// Holds the earlier aims at what `best` reaches. Returns whether the answer is proven.
fn pursue(case: &Case, aim: Aim, best: &mut Vec<usize>, time_left: TimeLeft) -> Option<bool> {
    let weight = |of: Aim| if aim == of { 1.0 } else { 0.0 };
    let mut problem = Problem::new(OptimizationDirection::Minimize);
    let counts = Vec::from_iter(case.ways.iter().map(|way| {
        let range = (way.min as f64, way.max as f64);
        problem.add_integer_var(weight(Aim::Cost) * way.cost, range)
    }));
    let ways = || case.ways.iter().zip(counts.iter().copied());
    for (budget, gpus) in case.budgets.iter().enumerate() {
        let takers = ways().filter(|(way, _)| way.budget == Some(budget));
        problem.add_constraint(
            takers.map(|(way, it)| (it, way.gpus as f64)),
            Le,
            *gpus as f64,
        );
    }

    let mut shares = Vec::new();
    for (model, demand) in case.demand.iter().enumerate().filter(|it| *it.1 > 0.0) {
        let share = problem.add_var(0.0, (0.0, 1.0));
        let servers = ways().filter(|(way, _)| way.model == Some(model));
        let served = servers.map(|(way, it)| (it, (way.capacity / demand).min(1.0)));
        problem.add_constraint(served.chain([(share, -1.0)]), Ge, 0.0);
        shares.push(share);
    }
    let mut reached = 0.0;
    for (count, share) in (1..=shares.len()).zip(case.sorted_shares(best)) {
        let weight = weight(Aim::Shares(count));
        let level = problem.add_var(-weight * count as f64, (0.0, 1.0));
        let mut sum = vec![(level, count as f64)];
        for share in &shares {
            let below = problem.add_var(weight, (0.0, 1.0));
            problem.add_constraint([(below, 1.0), (level, -1.0), (*share, 1.0)], Ge, 0.0);
            sum.push((below, -1.0));
        }
        reached += share;
        problem.add_constraint(sum, Ge, reached - ROUNDING);
        if weight > 0.0 || share == 1.0 {
            break;
        }
    }

    if aim == Aim::Changes {
        let most = case.cost(best) * (1.0 + ROUNDING);
        problem.add_constraint(ways().map(|(way, it)| (it, way.cost)), Le, most);
        for (way, count) in ways() {
            let change = problem.add_var(1.0, (0.0, f64::INFINITY));
            problem.add_constraint([(change, 1.0), (count, 1.0)], Ge, way.current as f64);
            problem.add_constraint([(count, 1.0), (change, -1.0)], Le, way.current as f64);
        }
    }

    let mut options = SolveOptions::default();
    options.node_limit = Some(MAX_NODES);
    options.warm_start =
        Some((counts.iter().zip(&*best).map(|(it, n)| (*it, *n as f64))).collect());
    let solution = solve(&problem, options, time_left)?;
    let plan = counts
        .iter()
        .map(|it| solution.var_value(*it).round() as usize);
    case.keep_better(best, plan.collect());
    Some(solution.status() == SolutionStatus::Optimal)
}
