use std::time::Instant;

use super::*;
use crate::slurm::Tag;

const ROLLING: Pace = Pace::Rolling {
    is_paused: &|_| false,
    awaits_successor: &|_| false,
    awaits_elsewhere: &|_| false,
};

pub(crate) fn goal(replicas: usize) -> Goal {
    Goal {
        fleet: "prod".into(),
        cluster: "alpha".into(),
        binary: Some("b".into()),
        budget: None,
        wants: vec![Want {
            job_name: "opentela-a".into(),
            content: "c".into(),
            replicas,
            gpus: 4,
            ..Want::default()
        }],
    }
}

/// A serving replica of `goal`, with three of its four hours left.
pub(crate) fn job(id: u64) -> Job {
    Job {
        id,
        name: "opentela-a".into(),
        state: "RUNNING".into(),
        elapsed: "1:00:00".into(),
        limit: "4:00:00".into(),
        remaining: Some(Duration::from_hours(3)),
        waited: None,
        starts_in: None,
        gpus: None,
        nodes: "n1".into(),
        reason: String::new(),
        origin: Origin::Tagged(Tag {
            fleet: Some("prod".into()),
            cluster: "alpha".into(),
            content: "c".into(),
            binary: "b".into(),
            model: None,
            gpus: None,
        }),
        reported: Some(Phase::Serving),
        is_unconfirmed: false,
        is_stranded: false,
    }
}

fn with(id: u64, edit: impl FnOnce(&mut Job)) -> Job {
    let mut job = job(id);
    edit(&mut job);
    job
}

pub(crate) fn tagged(id: u64, edit: impl FnOnce(&mut Tag)) -> Job {
    let mut tag = job(id).tag().unwrap().clone();
    edit(&mut tag);
    with(id, |job| job.origin = Origin::Tagged(tag))
}

pub(crate) fn loading(id: u64) -> Job {
    with(id, |job| job.reported = Some(Phase::Loading))
}

/// Entries `a` and `b`, each with its replicas' GPUs and their number.
pub(crate) fn two_entries(budget: u32, sizes: [(u32, usize); 2]) -> Goal {
    let mut goal = goal(0);
    let want = |(name, (gpus, replicas)): (&str, (u32, usize))| Want {
        job_name: format!("opentela-{name}"),
        gpus,
        replicas,
        ..goal.wants[0].clone()
    };
    goal.wants = ["a", "b"].into_iter().zip(sizes).map(want).collect();
    goal.budget = Some(budget);
    goal
}

pub(crate) fn of_b(job: Job) -> Job {
    let name = "opentela-b".into();
    Job { name, ..job }
}

pub(crate) fn range(model: &str) -> Option<Scaling> {
    Some(Scaling {
        model: model.into(),
        min: 0,
        max: 9,
        requests_each: 1,
        cool_down: Duration::ZERO,
    })
}

fn stops(plan: Plan) -> Vec<(u64, Reason)> {
    Vec::from_iter(plan.stop.iter().map(|(job, reason)| (job.id, *reason)))
}

fn ending(id: u64, minutes: u64) -> Job {
    with(id, |job| job.remaining = Some(Duration::from_mins(minutes)))
}

fn actions(replicas: usize, jobs: &[Job], pace: Pace) -> (usize, Vec<(u64, Reason)>) {
    let plan = goal(replicas).plan(jobs, pace);
    (plan.submit.len(), stops(plan))
}

#[test]
fn submits_what_is_missing_and_stops_the_newest_excess() {
    let jobs = [
        job(9),
        with(10, |job| job.state = "PENDING".into()),
        job(100),
    ];
    assert_eq!(actions(5, &jobs, Pace::AtOnce), (2, vec![]));
    assert_eq!(actions(3, &jobs, Pace::AtOnce), (0, vec![]));
    let newest = vec![(100, Reason::Excess), (10, Reason::Excess)];
    assert_eq!(actions(1, &jobs, Pace::AtOnce), (0, newest));
    assert_eq!(actions(0, &jobs, Pace::AtOnce).1.len(), 3);
}

#[test]
fn scaling_to_zero_does_not_wait_for_other_entries_to_serve() {
    let mut goal = goal(0);
    goal.wants[0].scaling = range("m");
    let pace = Pace::Rolling {
        is_paused: &|_| false,
        awaits_successor: &|_| true,
        awaits_elsewhere: &|_| false,
    };
    assert_eq!(goal.plan(&[job(1)], pace).stop, [(job(1), Reason::Excess)]);
}

#[test]
fn a_job_that_has_ended_gets_exactly_one_replacement() {
    let states = "COMPLETED COMPLETING CANCELLED FAILED NODE_FAIL TIMEOUT PREEMPTED \
                  OUT_OF_MEMORY BOOT_FAIL DEADLINE";
    for state in states.split_whitespace() {
        let ended = with(1, |job| job.state = state.into());
        assert_eq!(
            actions(2, &[ended.clone(), job(2)], ROLLING),
            (1, vec![]),
            "{state}"
        );
        assert_eq!(
            actions(2, &[ended, job(2), loading(3)], ROLLING),
            (0, vec![]),
            "{state}"
        );
    }
    for state in ["PENDING", "CONFIGURING", "SUSPENDED", "REQUEUED"] {
        let waiting = with(1, |job| job.state = state.into());
        assert_eq!(actions(1, &[waiting], ROLLING), (0, vec![]), "{state}");
    }
}

#[test]
fn an_outdated_job_goes_at_once_or_when_its_successor_serves() {
    for (old, reason) in [
        (tagged(1, |tag| tag.content = "old".into()), Reason::Changed),
        (tagged(1, |tag| tag.binary = "old".into()), Reason::Changed),
        (
            with(1, |job| job.origin = Origin::OpenTela),
            Reason::FromOpenTela,
        ),
    ] {
        let jobs = [old.clone(), loading(2)];
        assert_eq!(actions(1, &jobs[..1], Pace::AtOnce), (1, vec![(1, reason)]));
        assert_eq!(actions(1, &jobs[..1], ROLLING), (1, vec![]));
        assert_eq!(actions(1, &jobs, ROLLING), (0, vec![]));
        assert_eq!(actions(1, &[old, job(2)], ROLLING), (0, vec![(1, reason)]));
    }
}

#[test]
fn a_job_that_cannot_join_does_not_wait_for_its_successor() {
    let stranded = [with(1, |job| job.is_stranded = true)];
    for pace in [Pace::AtOnce, ROLLING] {
        assert_eq!(
            actions(1, &stranded, pace),
            (1, vec![(1, Reason::Stranded)])
        );
    }
}

#[test]
fn others_jobs_are_listed_and_neither_counted_nor_stopped() {
    let jobs = [
        tagged(1, |tag| tag.fleet = None),
        tagged(2, |tag| tag.fleet = Some("test".into())),
        tagged(3, |tag| tag.cluster = "beta".into()),
        with(4, |job| job.origin = Origin::LaterRelease),
        with(5, |job| {
            (job.origin, job.name) = (Origin::OpenTela, "opentela-b".into())
        }),
    ];
    for replicas in [0, 1] {
        assert_eq!(actions(replicas, &jobs, Pace::AtOnce), (replicas, vec![]));
        assert_eq!(goal(replicas).plan(&jobs, Pace::AtOnce).foreign, jobs);
    }
}

/// A minute a step, through several time limits, with seeded waits in the queue and for the model.
#[test]
fn renewal_keeps_every_replica_served_with_at_most_twice_the_jobs() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (goal, mut next_id) = (goal(rng.usize(1..4)), 1);
        let replicas = goal.wants[0].replicas;
        // ID, and the minutes at which it starts and serves.
        let mut queue: Vec<(u64, u64, u64)> = Vec::new();
        for now in 0..1500 {
            queue.retain(|(_, start, _)| now < start + 235);
            let as_job = |&(id, start, serves): &(u64, u64, u64)| {
                let mut job = if now < serves { loading(id) } else { job(id) };
                job.remaining = Some(Duration::from_mins(start + 240 - now.max(start)));
                if now < start {
                    job.state = "PENDING".into();
                }
                job
            };
            let jobs: Vec<_> = queue.iter().map(as_job).collect();
            let serving = jobs
                .iter()
                .filter(|job| job.phase() == Phase::Serving)
                .count();
            assert!(now < 25 || serving >= replicas, "seed {seed}, minute {now}");
            assert!(jobs.len() <= 2 * replicas, "seed {seed}, minute {now}");
            let plan = goal.plan(&jobs, ROLLING);
            queue.retain(|(id, ..)| plan.stop.iter().all(|(job, _)| job.id != *id));
            for _ in plan.submit {
                let start = now + rng.u64(1..12);
                queue.push((next_id, start, start + rng.u64(1..12)));
                next_id += 1;
            }
        }
        assert!(next_id <= 1 + 8 * replicas as u64, "seed {seed}");
    }
}

#[test]
fn failures_pause_their_replacements_for_longer_each_time() {
    let (mut failures, goal, now) = (Failures::default(), goal(2), Instant::now());
    let (want, seconds) = (&goal.wants[0], Duration::from_secs);
    assert_eq!(
        failures.handle_queue(now, &goal, &[job(1), job(2), job(3)]),
        []
    );
    failures.handle_stopped(3);
    assert_eq!(
        failures.handle_queue(now, &goal, &[]),
        [(1, seconds(5)), (2, seconds(5))]
    );
    assert!(failures.is_paused(now + seconds(4), want));
    assert!(!failures.is_paused(now + seconds(5), want));
    failures.handle_submitted(4, want);
    assert_eq!(
        failures.handle_queue(now + seconds(6), &goal, &[]),
        [(4, seconds(10))]
    );
    let paused = Pace::Rolling {
        is_paused: &|want| failures.is_paused(now + seconds(7), want),
        awaits_successor: &|_| false,
        awaits_elsewhere: &|_| false,
    };
    assert_eq!(actions(2, &[], paused), (0, vec![]));
}

#[test]
fn a_removed_entry_waits_only_for_what_came_in_its_place() {
    let key = |name: &str| ("alpha".to_owned(), name.to_owned());
    let mut rollout = Rollout::default();
    rollout.handle_file(vec![key("old"), key("gone"), key("stuck")]);
    rollout.handle_file(vec![key("old"), key("stuck")]);
    assert!(!rollout.awaits_successor(&key("gone")));
    rollout.handle_file(vec![key("typo"), key("stuck")]);
    rollout.handle_file(vec![key("new"), key("stuck")]);
    assert!(rollout.awaits_successor(&key("old")));
    assert!(!rollout.awaits_elsewhere(&key("old")));
    rollout.handle_progress(&key("new"), true);
    assert!(!rollout.awaits_successor(&key("old")));
    rollout.handle_file(vec![("beta".into(), "new".into())]);
    assert!(rollout.awaits_elsewhere(&key("new")));
}

#[test]
fn a_job_that_slurm_holds_after_a_failed_launch_is_replaced_after_a_pause() {
    let stuck = [with(1, |job| {
        (job.state, job.reason) = ("PENDING".into(), "launch failed requeued held".into());
    })];
    for pace in [Pace::AtOnce, ROLLING] {
        assert_eq!(actions(1, &stuck, pace), (1, vec![(1, Reason::Stuck)]));
    }
    let (mut failures, goal, now) = (Failures::default(), goal(1), Instant::now());
    failures.handle_submitted(1, &goal.wants[0]);
    assert_eq!(
        failures.handle_queue(now, &goal, &stuck),
        [(1, Duration::from_secs(5))]
    );
    assert_eq!(failures.handle_queue(now, &goal, &stuck), []);
}

#[test]
fn on_a_full_budget_outdated_jobs_go_one_at_a_time_before_their_successors_come() {
    let goal = Goal {
        budget: Some(8),
        ..goal(2)
    };
    let old = |id| tagged(id, |tag| tag.content = "old".into());
    let draining = with(1, |job| job.reported = Some(Phase::Draining));
    for (jobs, submitted, stopped) in [
        (vec![old(1), old(2)], 0, vec![(1, Reason::NoRoom)]),
        (vec![draining, old(2)], 0, vec![]),
        (vec![old(2)], 1, vec![]),
        (vec![old(2), loading(3)], 0, vec![]),
        (vec![old(2), job(3)], 0, vec![(2, Reason::NoRoom)]),
    ] {
        let plan = goal.plan(&jobs, ROLLING);
        assert_eq!((plan.submit.len(), stops(plan)), (submitted, stopped));
    }
}

#[test]
fn three_failures_in_a_row_are_an_obstacle_until_a_job_serves() {
    let (goal, mut failures, now) = (goal(1), Failures::default(), Instant::now());
    let mut obstacle_after = |jobs: &[Job]| {
        failures.handle_queue(now, &goal, jobs);
        failures.obstacle(now, &goal.wants[0])
    };
    assert_eq!(
        [1, 2, 3].map(|id| obstacle_after(&[loading(id)])),
        [None, None, None]
    );
    assert_eq!(
        obstacle_after(&[loading(4)]).unwrap(),
        "its jobs keep failing"
    );
    assert_eq!(obstacle_after(&[job(4)]), None);
}

#[test]
fn a_successor_that_does_not_fit_holds_up_nobody_but_a_missing_replica_does() {
    let goal = two_entries(6, [(4, 1), (1, 1)]);
    let plan = goal.plan(&[ending(1, 20), of_b(ending(2, 20))], ROLLING);
    assert_eq!((plan.submit, plan.withheld), (vec![1], vec![0]));
    let goal = two_entries(4, [(4, 1), (1, 1)]);
    let plan = goal.plan(&[of_b(ending(2, 20))], ROLLING);
    assert_eq!((plan.submit, plan.withheld), (vec![], vec![0, 1]));
}

#[test]
fn a_long_queue_drains_no_job_early() {
    let mut goal = two_entries(8, [(4, 2), (1, 0)]);
    goal.wants[0].early_renewal = Some(Duration::from_hours(3));
    let stops = |left| stops(goal.plan(&[ending(1, left), ending(2, 170)], ROLLING));
    assert_eq!([160, 25].map(stops), [vec![], vec![(1, Reason::NoRoom)]]);
}

#[test]
fn an_outdated_last_replica_goes_only_when_nothing_else_makes_room() {
    let old = |id| tagged(id, |tag| tag.binary = "old".into());
    let mut goal = two_entries(4, [(1, 1), (1, 3)]);
    let jobs = [old(1), of_b(old(2)), of_b(old(3)), of_b(old(4))];
    assert_eq!(stops(goal.plan(&jobs, ROLLING)), [(2, Reason::NoRoom)]);
    let jobs = [old(1), of_b(old(3)), of_b(old(4)), loading(5)];
    assert_eq!(goal.plan(&jobs[..3], ROLLING).submit, [0]);
    assert_eq!(stops(goal.plan(&jobs, ROLLING)), []);

    let jobs = [old(1), of_b(job(2)), of_b(job(3)), of_b(job(4))];
    assert_eq!(
        stops(goal.plan(&jobs, ROLLING)),
        [(1, Reason::NoRoomForLast)]
    );
    goal.wants[0].may_borrow = true;
    assert_eq!(stops(goal.plan(&jobs, ROLLING)), []);
}

#[test]
fn the_last_replica_of_a_model_that_has_moved_does_not_go_to_another_model() {
    let removed = |id| Job {
        name: "opentela-removed".into(),
        ..tagged(id, |tag| {
            (tag.model, tag.gpus) = (Some(model_tag("moved")), Some(2))
        })
    };
    let pace = Pace::Rolling {
        is_paused: &|_| false,
        awaits_successor: &|_| true,
        awaits_elsewhere: &|_| true,
    };
    let mut goal = two_entries(4, [(4, 1), (1, 0)]);
    goal.wants[0].scaling = range("other");
    let jobs = [removed(1), removed(2)];
    assert_eq!(goal.gpus_taken(&jobs), 4);
    assert_eq!(stops(goal.plan(&jobs, pace)), [(1, Reason::NoRoom)]);
    assert_eq!(stops(goal.plan(&jobs[1..], pace)), []);
    goal.wants[0].scaling = range("moved");
    assert_eq!(
        stops(goal.plan(&jobs[1..], pace)),
        [(2, Reason::NoRoomForLast)]
    );
}
