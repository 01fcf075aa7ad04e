//! A plan without the solver, to start from and to fall back on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::case::{Case, share};

/// The better of building on the minimums, and on what runs.
pub(super) fn plan(case: &Case) -> Vec<usize> {
    let mut best = fill(case, case.minimums());
    let current = (case.ways.iter()).map(|way| way.current.clamp(way.min, way.max));
    let current = Vec::from_iter(current);
    if case.allows(&current) {
        case.keep_better(&mut best, fill(case, current));
    }
    best
}

/// Gives the worst-off model a further replica for as long as there is room.
pub(super) fn fill(case: &Case, plan: Vec<usize>) -> Vec<usize> {
    let mut plan = trim(case, plan);
    let (mut capacities, mut room) = (case.capacities(&plan), case.room(&plan));
    let ways_of = case.ways_by_model();
    // Numbers that are not negative sort as their bits do. Small models go first among equals.
    let turn = |model: usize, capacity| {
        let gpus = ways_of[model].iter().map(|it| case.ways[*it].gpus).min();
        Reverse((share(capacity, case.demand[model]).to_bits(), gpus, model))
    };
    let mut turns = BinaryHeap::from_iter((0..ways_of.len()).map(|it| turn(it, capacities[it])));
    while let Some(Reverse((.., model))) = turns.pop() {
        let (has, demand) = (capacities[model], case.demand[model]);
        let spare = |it: usize| (case.ways[it].max - plan[it]).min(case.ways[it].fitting(&room));
        // A first replica is the smallest, so that as many models as possible get one.
        let worth = |index: usize| {
            let way = &case.ways[index];
            let gain = way.capacity.min(demand - has);
            let gpus = way.gpus as f64;
            let size = if has == 0.0 { gpus } else { gpus / gain };
            (
                Reverse(size.to_bits()),
                Reverse((way.cost / gain).to_bits()),
            )
        };
        let open = ways_of[model].iter().copied().filter(|it| spare(*it) > 0);
        let chosen = open.rev().max_by_key(|it| worth(*it));
        let Some(index) = chosen.filter(|_| share(has, demand) < 1.0) else {
            continue;
        };
        let (way, added) = (&case.ways[index], spare(index).min(1 + plan[index] / 64));
        plan[index] += added;
        capacities[model] += way.capacity * added as f64;
        if let Some(budget) = way.budget {
            room[budget] -= way.gpus * added as u64;
        }
        turns.push(turn(model, capacities[model]));
    }
    trim(case, plan)
}

/// Takes away the replicas that cost something and serve nothing, the dearest first.
fn trim(case: &Case, mut plan: Vec<usize>) -> Vec<usize> {
    let mut capacities = case.capacities(&plan);
    let mut order = Vec::from_iter((0..plan.len()).filter(|it| case.ways[*it].cost > 0.0));
    order.sort_by_key(|it| Reverse((case.ways[*it].cost.to_bits(), *it)));
    for index in order {
        let way = &case.ways[index];
        let Some(model) = way.model.filter(|_| way.capacity > 0.0) else {
            continue;
        };
        let idle = ((capacities[model] - case.demand[model]) / way.capacity) as usize;
        let removed = idle.min(plan[index] - way.min);
        plan[index] -= removed;
        capacities[model] -= way.capacity * removed as f64;
    }
    plan
}
