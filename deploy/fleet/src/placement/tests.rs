use fastrand::Rng;

use super::*;

const NO_HURRY: TimeLeft = &|| Duration::from_secs(600);

/// Round figures, so that many plans tie.
fn small_case(rng: &mut Rng) -> Case {
    let (models, budgets) = (rng.usize(1..=4), rng.usize(1..=2));
    let ways = (0..rng.usize(2..=6)).map(|_| {
        let (gpus, min) = (
            [0, 1, 1, 2, 2, 4][rng.usize(..6)],
            usize::from(rng.u8(..5) == 0),
        );
        let model = (rng.u8(..10) > 0).then(|| rng.usize(..models));
        Way {
            model,
            budget: (rng.u8(..8) > 0).then(|| rng.usize(..budgets)),
            gpus,
            capacity: [1.0, 2.0, 3.0, 5.0, 0.5 + rng.f64() * 6.0][rng.usize(..5)],
            cost: [gpus as f64, gpus as f64, 0.0, rng.f64() * 5.0][rng.usize(..4)],
            min,
            max: min + model.map_or(0, |_| rng.usize(..=3)),
            current: rng.usize(..=3),
        }
    });
    let mut case = Case {
        ways: ways.collect(),
        demand: Vec::from_iter(
            (0..models).map(|_| [0.0, 2.0, 4.0, 6.0, rng.f64() * 15.0][rng.usize(..5)]),
        ),
        budgets: vec![0; budgets],
    };
    let least = case.gpus(&case.minimums());
    case.budgets = least.iter().map(|gpus| gpus + rng.u64(..=8)).collect();
    case
}

/// The aims in whole millionths, the smaller the better. It shares no code with the planner.
fn faults(case: &Case, plan: &[usize]) -> Option<Vec<i64>> {
    let sum = |of: &dyn Fn(&Way) -> f64| -> f64 {
        let ways = case.ways.iter().zip(plan);
        ways.map(|(way, count)| of(way) * *count as f64).sum()
    };
    let only = |is_it: bool, value: f64| if is_it { value } else { 0.0 };
    for (budget, gpus) in case.budgets.iter().enumerate() {
        if sum(&|way| only(way.budget == Some(budget), way.gpus as f64)) > *gpus as f64 {
            return None;
        }
    }
    let whole = |value: f64| (value * 1e6).round() as i64;
    let lack = |(model, demand): (usize, &f64)| {
        let capacity = sum(&|way| only(way.model == Some(model), way.capacity));
        whole(only(*demand > capacity, 1.0 - capacity / demand))
    };
    let mut faults = Vec::from_iter(case.demand.iter().enumerate().map(lack));
    faults.sort_by_key(|lack| -lack);
    let changes = (case.ways.iter().zip(plan)).map(|(way, count)| way.current.abs_diff(*count));
    faults.extend([whole(sum(&|way| way.cost)), changes.sum::<usize>() as i64]);
    Some(faults)
}

fn brute_force(case: &Case) -> Vec<usize> {
    let plans = case.ways.iter().fold(vec![Vec::new()], |plans, way| {
        let longer =
            |plan: Vec<usize>| (way.min..=way.max).map(move |n| [&plan[..], &[n]].concat());
        plans.into_iter().flat_map(longer).collect()
    });
    let judged = plans
        .into_iter()
        .filter_map(|it| Some((faults(case, &it)?, it)));
    judged.min().unwrap().1
}

#[test]
fn small_cases_equal_brute_force_and_the_bounds_of_large_ones_hold_for_them() {
    for seed in 0..400 {
        let case = small_case(&mut Rng::with_seed(seed));
        let (best, placed) = (brute_force(&case), place(&case, NO_HURRY));
        assert_eq!(
            faults(&case, &placed.replicas),
            faults(&case, &best),
            "seed {seed}"
        );
        assert!(
            placed.is_proven && case.allows(&placed.replicas),
            "seed {seed}"
        );

        let (narrowed, worst) = (case.narrowed(), case.worst_share(&best));
        let mut plan = best.clone();
        let (share, cost) = patterns::improve(&narrowed, &mut plan, NO_HURRY);
        assert!(
            share >= worst - 1e-9 && cost <= case.cost(&best) + 1e-6,
            "seed {seed}"
        );
        let mut plan = greedy::plan(&narrowed);
        let (share, _) = patterns::improve(&narrowed, &mut plan, NO_HURRY);
        assert!(share >= worst - 1e-9 && case.allows(&plan), "seed {seed}");
    }
}

/// 50 models with 4 ways each on 10 clusters. At a `load` of 1, they need about all the GPUs.
fn large_case(seed: u64, load: f64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let speeds = Vec::from_iter((0..10).map(|_| 0.6 + rng.f64() * 1.4));
    let budgets = Vec::from_iter((0..10).map(|_| 8 * rng.u64(4..=16)));
    let weights = Vec::from_iter((0..50).map(|_| 0.1 + rng.f64().powi(2)));
    let gpus_for_weight = load * budgets.iter().sum::<u64>() as f64 / weights.iter().sum::<f64>();
    let mut case = Case {
        budgets,
        ..Case::default()
    };
    for (model, weight) in weights.into_iter().enumerate() {
        let (size, rate) = (1 << rng.u8(..3), 0.5 + rng.f64() * 8.0);
        case.demand.push(weight * gpus_for_weight * rate * 1.3);
        for _ in 0..4 {
            let (cluster, gpus) = (rng.usize(..10), size << rng.u8(..2));
            case.ways.push(Way {
                model: Some(model),
                budget: Some(cluster),
                gpus,
                capacity: gpus as f64 * rate * speeds[cluster] * (0.8 + rng.f64() * 0.4),
                cost: gpus as f64 * speeds[cluster].sqrt(),
                max: 64,
                current: rng.usize(..2),
                ..Way::default()
            });
        }
    }
    case
}

#[test]
fn fifty_models_on_ten_clusters_come_within_two_percent_of_the_bound() {
    for (seed, load) in [(0, 0.5), (1, 1.5)] {
        let case = large_case(seed, load);
        let placed = place(&case, NO_HURRY);
        assert!(case.allows(&placed.replicas));
        assert!(placed.gap(&case) <= 0.02, "{} at {load}", placed.gap(&case));
    }
}

#[test]
#[ignore = "a measurement, for an optimised build on an idle machine"]
fn fifty_models_on_ten_clusters_are_planned_within_two_seconds() {
    let mut worst = (Duration::ZERO, 0.0_f64);
    for (seed, load) in (0..20).zip([0.5, 0.9, 1.1, 1.5, 3.0].into_iter().cycle()) {
        let (case, start) = (large_case(seed, load), Instant::now());
        let placed = place(&case, &patience());
        let (time, gap) = (start.elapsed(), placed.gap(&case));
        let share = case.worst_share(&placed.replicas);
        println!(
            "load {load}: {time:.2?}, share {share:.4} of {:.4}, gap {gap:.4}",
            placed.share_bound
        );
        worst = (worst.0.max(time), worst.1.max(gap));
    }
    assert!(
        worst.0 < Duration::from_secs(2) && worst.1 <= 0.02,
        "{worst:?}"
    );
}

#[test]
fn with_no_time_for_the_solver_there_is_still_a_plan_that_serves_every_model() {
    let case = large_case(1, 1.5);
    let placed = place(&case, &|| Duration::ZERO);
    assert!(case.allows(&placed.replicas) && !placed.is_proven);
    assert!((0.3..=placed.share_bound).contains(&case.worst_share(&placed.replicas)));
}

/// The demand and the two splits are those of OpenTela's `2_1_placement`, on 24 A100 and 32 GH200.
/// The capacities are those that docs/fleet.md states.
#[test]
fn the_public_case_is_no_worse_than_either_published_split() {
    let way = |(model, budget, gpus, capacity): (usize, usize, u64, f64)| Way {
        model: Some(model),
        budget: Some(budget),
        gpus,
        capacity,
        cost: gpus as f64,
        max: 32,
        ..Way::default()
    };
    let ways = [
        (0, 0, 1, 12.0),
        (0, 1, 1, 30.0),
        (1, 0, 2, 4.0),
        (1, 1, 2, 13.0),
        (2, 0, 4, 12.0),
        (2, 1, 4, 30.0),
    ];
    let case = Case {
        demand: vec![110.0, 185.5, 221.0],
        budgets: vec![24, 32],
        ways: ways.map(way).into(),
    };
    let placed = place(&case, NO_HURRY);
    println!("{placed:?} {:?}", case.shares(&placed.replicas));
    assert!(placed.is_proven);
    for split in [[6, 0, 5, 8, 2, 4], [4, 0, 8, 0, 1, 8]] {
        assert!(case.allows(&split));
        assert!(case.worst_share(&placed.replicas) >= case.worst_share(&split));
        assert!(faults(&case, &placed.replicas) <= faults(&case, &split));
    }
}
