//! Chooses each entry's replicas within its range and the budgets. Nothing here does I/O, and the
//! caller says how much time is left.
//!
//! In order, a plan serves the largest share of the worst-off model's demand and then of the next
//! worst, costs least, and changes least. A small case is solved exactly. A large one is solved to
//! within a bound that comes with the answer. No answer of the solver is used unless `Case::allows`
//! it and it beats the plan before it, the first of which is greedy.

mod case;
mod cover;
mod exact;
mod greedy;
mod packing;
mod patterns;
#[cfg(test)]
mod tests;

pub(crate) use case::{Case, Way};

use std::time::{Duration, Instant};

use microlp::{Problem, Solution, SolveOptions};

/// The exact programs grow with the square of the models.
const MAX_EXACT_MODELS: usize = 8;
const MAX_EXACT_WAYS: usize = 48;
/// The longest that one decision is worked on.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(crate) type TimeLeft<'a> = &'a dyn Fn() -> Duration;

#[derive(Debug)]
pub(crate) struct Placement {
    /// For each way.
    pub(crate) replicas: Vec<usize>,
    /// No plan gives the worst-off model a larger share.
    pub(crate) share_bound: f64,
    /// No plan gives every model its share for less.
    pub(crate) cost_bound: f64,
    /// Whether the solver has shown that no plan is better.
    pub(crate) is_proven: bool,
}

/// The ways' minimums must fit the budgets.
pub(crate) fn place(case: &Case, time_left: TimeLeft) -> Placement {
    let case = &case.narrowed();
    let mut best = greedy::plan(case);
    let asked = case.demand.iter().filter(|demand| **demand > 0.0).count();
    let open = case.ways.iter().filter(|way| way.min < way.max).count();
    let half = time_left() / 2;
    let is_small = asked <= MAX_EXACT_MODELS && open <= MAX_EXACT_WAYS;
    let is_proven = open == 0
        || is_small && exact::improve(case, &mut best, &|| time_left().saturating_sub(half));
    let (share_bound, cost_bound) = match is_proven {
        true => (case.worst_share(&best), case.cost(&best)),
        false => patterns::improve(case, &mut best, time_left),
    };
    Placement {
        replicas: best,
        share_bound,
        cost_bound,
        is_proven,
    }
}

/// The clock for one decision, from now.
pub(crate) fn patience() -> impl Fn() -> Duration {
    let start = Instant::now();
    move || PATIENCE.saturating_sub(start.elapsed())
}

impl Placement {
    /// How far the worst share or the cost may be from the best, as a part of it.
    pub(crate) fn gap(&self, case: &Case) -> f64 {
        let apart = |low: f64, high: f64| (high - low) / high.max(1e-3);
        let share = apart(case.worst_share(&self.replicas), self.share_bound);
        let cost = apart(self.cost_bound, case.cost(&self.replicas));
        share.max(cost).max(0.0)
    }
}

/// `None` if the solver finds no solution in time, or fails.
fn solve(problem: &Problem, mut options: SolveOptions, time_left: TimeLeft) -> Option<Solution> {
    options.time_limit = Some(Some(time_left()).filter(|left| !left.is_zero())?);
    problem.solve_with(options).ok()?.into_solution().ok()
}
