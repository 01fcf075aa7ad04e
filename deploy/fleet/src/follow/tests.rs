use super::Follower;
use super::day::{Wait, World, fleet};
use crate::fleet::Fleet;

/// Each entry is a cluster, a model, and its capacity and cost. Replicas take one GPU.
fn world(budgets: &str, entries: &[(&str, &str, f64, f64)]) -> World {
    let entry = |&(cluster, model, capacity, cost)| {
        let keys = format!("capacity: {capacity}, cost: {cost}, replicas: {{max: 9}}");
        (cluster, 1, model, keys)
    };
    let entries = Vec::from_iter(entries.iter().map(entry));
    World::new(fleet(&format!("budgets: {{{budgets}}}"), &entries), 0)
}

fn two_models(gpus: u32) -> World {
    let entries = [("east", "a", 10.0, 1.0), ("east", "b", 10.0, 1.0)];
    world(&format!("east: {{gpus: {gpus}}}"), &entries)
}

fn two_ways() -> World {
    let entries = [("east", "a", 10.0, 1.0), ("west", "a", 10.0, 2.0)];
    world("east: {gpus: 4}, west: {gpus: 2}", &entries)
}

fn rates(a: f64, b: f64) -> impl Fn(&str, u64) -> f64 {
    move |model, _| if model == "a" { a } else { b }
}

#[track_caller]
fn assert_logged(world: &World, text: &str) {
    assert!(
        world.log.iter().any(|line| line.contains(text)),
        "{:#?}",
        world.log
    );
}

#[test]
fn replicas_follow_the_demand_from_one_model_to_the_other_and_the_last_goes_for_a_reason() {
    let mut world = two_models(4);
    world.run(20, rates(40.0, 2.0));
    assert_eq!(world.serving(), [3, 1]);
    world.run(30, rates(2.0, 40.0));
    assert_eq!(world.serving(), [1, 3]);
    world.run(9, rates(0.0, 40.0));
    assert_eq!(world.serving(), [1, 3]);
    world.run(10, rates(0.0, 40.0));
    assert_eq!(world.serving(), [0, 4]);
    assert_logged(
        &world,
        "draining the last replica of a: nobody has asked for it",
    );
}

#[test]
fn noise_moves_nothing_whether_gpus_are_plentiful_or_scarce() {
    for gpus in [12, 5] {
        let mut world = two_models(gpus);
        // Both are where a little more or less would mean another replica.
        let demand = |model: &str, time: u64| {
            let is_up = (time / 90).is_multiple_of(2) == (model == "a");
            25.0 * if is_up { 1.1 } else { 0.9 }
        };
        world.run(30, demand);
        let before = (world.serving(), world.submitted);
        world.run(150, demand);
        assert_eq!(
            (world.serving(), world.submitted),
            before,
            "{:#?}",
            world.log
        );
    }
}

#[test]
fn a_request_for_another_model_does_not_take_the_last_replica_of_one_in_use() {
    let mut world = two_models(1);
    world.run(10, rates(30.0, 0.0));
    world.run(60, rates(30.0, 0.1));
    assert_eq!((world.serving(), world.submitted), (vec![1, 0], 1));
}

#[test]
fn a_last_replica_is_renewed_without_a_gap_on_a_full_budget() {
    let mut world = two_models(4);
    world.run(10, rates(2.0, 90.0));
    for _ in 0..9 * 60 {
        world.run(1, rates(2.0, 90.0));
        let serving = world.serving();
        assert!(
            serving[0] >= 1 && serving[1] >= 1,
            "{serving:?} at {}",
            world.now
        );
    }
}

#[test]
fn a_way_that_cannot_start_or_waits_far_longer_gives_way() {
    let cases: [(Wait, _); 2] = [
        (
            |it, _| (it == "west").then_some(60),
            "SLURM cannot start it (PartitionTimeLimit)",
        ),
        (
            |it, _| Some(if it == "west" { 60 } else { 36_000 }),
            "it waits far longer",
        ),
    ];
    for (wait, cause) in cases {
        let mut world = two_ways();
        world.wait = wait;
        world.run(15, rates(12.0, 0.0));
        assert_eq!(world.serving(), [0, 2]);
        assert_logged(
            &world,
            &format!("passing over b (g1) on east for a: {cause}"),
        );

        // The cheaper way is tried again, and the dearer one serves until that does.
        world.wait = |_, _| Some(60);
        world.unserved = 0;
        world.run(90, rates(12.0, 0.0));
        assert_eq!((world.serving(), world.unserved), (vec![2, 0], 0));
    }
}

#[test]
fn a_slow_way_keeps_its_place_in_the_queue_for_what_no_other_can_serve() {
    let mut world = two_ways();
    world.wait = |it, _| Some(if it == "west" { 60 } else { 2400 });
    world.run(70, rates(30.0, 0.0));
    assert!(world.serving()[0] >= 2 && world.serving().iter().sum::<usize>() >= 4);
}

#[test]
fn what_a_replica_serves_is_learnt_for_each_way() {
    let range = || "replicas: {max: 9, requests_each: 99}".to_owned();
    let entries = [("east", 1, "a", range()), ("west", 1, "a", range())];
    let mut world = World::new(
        fleet("budgets: {east: {gpus: 2}, west: {gpus: 2}}", &entries),
        0,
    );
    world.capacities = vec![3.0, 8.0];
    world.run(90, rates(30.0, 0.0));
    assert_eq!(world.serving(), [2, 2]);
    for (entry, real) in world.fleet.entries.iter().zip(&world.capacities) {
        let learnt = world.follower.findings(&entry.key()).0.unwrap();
        assert!((learnt / real - 1.0).abs() < 0.16, "{learnt} for {real}");
    }
}

#[test]
fn neither_a_restart_nor_a_silent_head_costs_a_replica() {
    let mut world = two_models(4);
    world.run(20, rates(20.0, 0.0));
    world.follower = Follower::default();
    world.follower.handle_file(&world.fleet, &|_| None);
    world.run(9, rates(0.0, 0.0));
    world.is_head_silent = true;
    world.run(60, rates(0.0, 0.0));
    assert_eq!((world.serving(), world.submitted), (vec![3, 0], 3));
    world.is_head_silent = false;
    world.run(12, rates(0.0, 0.0));
    assert_eq!(world.serving(), [0, 0]);
}

#[test]
fn nor_does_a_request_for_a_cheaper_model_take_a_last_replica_among_many_models() {
    let keys = || "capacity: 10, replicas: {max: 9}".to_owned();
    let entries = [("a", 2), ("b", 2), ("c", 2), ("d", 2), ("e", 2), ("new", 1)];
    let entries = entries.map(|(model, gpus)| ("east", gpus, model, keys()));
    let mut world = World::new(fleet("budgets: {east: {gpus: 10}}", &entries), 0);
    world.run(10, |model, _| if model == "new" { 0.0 } else { 2.0 });
    world.run(15, |_, _| 2.0);
    assert_eq!(
        (world.serving(), world.submitted),
        (vec![1, 1, 1, 1, 1, 0], 5)
    );
}

#[test]
fn a_silent_head_does_not_cost_the_replica_that_stands_in_during_a_move() {
    let mut world = two_ways();
    world.run(10, rates(5.0, 0.0));
    world.wait = |_, _| Some(4 * 3600);
    world.edit(|fleet| fleet.entries[0].cost = 3.0);
    world.run(2, rates(5.0, 0.0));
    assert_eq!((world.serving(), world.submitted), (vec![1, 0], 2));
    world.is_head_silent = true;
    world.run(1, rates(5.0, 0.0));
    world.is_head_silent = false;
    world.run(1, rates(5.0, 0.0));
    assert_eq!((world.serving(), world.submitted), (vec![1, 0], 2));
}

#[test]
fn nor_those_of_an_entry_that_can_get_no_new_ones() {
    let mut world = two_ways();
    world.run(10, rates(12.0, 0.0));
    (world.cut_off, world.is_head_silent) = ("east", true);
    world.run(20, rates(12.0, 0.0));
    assert_eq!((world.serving(), world.submitted), (vec![2, 0], 2));
}

#[test]
fn a_worker_outside_the_fleet_replaces_one_replica_once_it_has_stayed() {
    for (rate, own) in [(5.0, 1), (13.0, 2)] {
        let mut world = two_models(4);
        world.run(15, rates(rate, 0.0));
        let submitted = world.submitted;
        world.outsiders = 1;
        world.run(9, rates(rate, 0.0));
        assert_eq!(world.serving(), [own, 0]);
        world.run(60, rates(rate, 0.0));
        assert_eq!(
            (world.serving(), world.submitted),
            (vec![own - 1, 0], submitted)
        );
        if own == 1 {
            assert_logged(&world, "last replica of a: workers outside this fleet");
        }
        world.outsiders = 0;
        world.run(6, rates(rate, 0.0));
        assert_eq!(world.serving(), [own, 0]);
    }
}

#[test]
fn a_cluster_that_cannot_be_read_is_replaced_once_the_heads_lose_its_jobs() {
    let mut world = two_ways();
    world.run(10, rates(12.0, 0.0));
    world.unreadable = "east";
    world.run(20, rates(12.0, 0.0));
    assert_eq!((world.serving(), world.submitted), (vec![2, 0], 2));
    world.end_jobs();
    world.run(6, rates(12.0, 0.0));
    assert_eq!(world.serving(), [0, 2]);
    (world.unreadable, world.unserved) = ("", 0);
    world.run(10, rates(12.0, 0.0));
    assert_eq!((world.serving(), world.unserved), (vec![2, 0], 0));
}

#[test]
fn a_cluster_whose_relay_cannot_join_gives_way() {
    let mut world = two_ways();
    world.cut_off = "east";
    world.run(15, rates(12.0, 0.0));
    assert_eq!(world.serving(), [0, 2]);
    assert_logged(&world, "passing over b (g1) on east for a: no relay");
}

#[test]
fn another_way_stands_in_for_a_minimum_that_waits_far_longer() {
    let keys = |min| format!("capacity: 10, replicas: {{min: {min}, max: 4}}");
    let entries = [("east", 1, "a", keys(1)), ("west", 1, "a", keys(0))];
    let mut world = World::new(fleet("budgets: {east: {gpus: 4}}", &entries), 0);
    world.wait = |it, _| Some(if it == "west" { 60 } else { 3600 });
    world.run(20, rates(5.0, 0.0));
    assert_eq!(world.serving(), [0, 1]);
    world.unserved = 0;
    world.run(90, rates(5.0, 0.0));
    assert_eq!((world.serving(), world.unserved), (vec![1, 0], 0));
}

#[test]
fn a_last_replica_is_replaced_without_a_gap_when_its_command_or_its_preset_changes() {
    let changes: [fn(&mut Fleet); 2] = [
        |fleet| fleet.entries[0].deployment.cmd += " --new",
        |fleet| fleet.entries[0].deployment.preset.cpus_per_task = Some(7),
    ];
    for change in changes {
        let mut world = two_models(4);
        world.run(20, rates(2.0, 90.0));
        let submitted = world.submitted;
        world.edit(change);
        for _ in 0..20 {
            world.run(1, rates(2.0, 90.0));
            assert!(world.serving()[0] >= 1, "{:#?}", world.log);
        }
        // Its successor, and the replica that lent a GPU.
        assert_eq!(
            (world.serving(), world.submitted),
            (vec![1, 3], submitted + 2)
        );
        assert!(!world.log.iter().any(|line| line.contains("passing over")));
    }
}

#[test]
fn an_entry_without_a_minimum_replaces_nothing_before_it_has_been_planned() {
    for budgets in ["budgets: {west: {gpus: 4}}", ""] {
        for (rate, is_wanted) in [(0.0, false), (5.0, true)] {
            let entry = ("west", 1, "a", "capacity: 10, replicas: {max: 9}".into());
            let mut world = World::new(fleet(budgets, &[entry]), 0);
            assert!(!world.first_has_arrived());
            world.is_head_silent = true;
            world.run(2, rates(rate, 0.0));
            assert!(!world.first_has_arrived());
            world.is_head_silent = false;
            world.run(2, rates(rate, 0.0));
            assert_eq!(world.first_has_arrived(), !is_wanted, "{budgets} {rate}");
        }
    }
}

#[test]
fn an_entry_that_an_edit_moves_replaces_nothing_until_its_replicas_serve() {
    let on = |cluster| {
        let entry = (cluster, 1, "a", "capacity: 10, replicas: {max: 9}".into());
        fleet(&format!("budgets: {{{cluster}: {{gpus: 4}}}}"), &[entry])
    };
    let mut world = World::new(on("east"), 0);
    world.run(20, rates(15.0, 0.0));
    world.end_jobs();
    world.edit(|fleet| *fleet = on("west"));
    assert!(!world.first_has_arrived());
    world.run(1, rates(15.0, 0.0));
    assert!(!world.first_has_arrived());
}
