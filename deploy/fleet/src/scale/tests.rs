use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::plan::tests::{goal, job, loading, tagged};

/// A scaler that reads the heads once a minute, with a cool-down of ten.
struct Bench {
    scaler: Scaler,
    now: Instant,
    goals: Vec<Goal>,
}

fn scaling(min: usize, max: usize) -> Scaling {
    Scaling {
        model: "m".into(),
        min,
        max,
        requests_each: 10,
        cool_down: Duration::from_mins(10),
    }
}

fn head(workers: usize, running: usize, queued: usize) -> Value {
    let model = |service, model, running| {
        json!({"service": service, "model": model, "workers": workers, "running": running,
            "queued": queued, "requests": 0, "refused": 0})
    };
    let others = [model("llm", "other", 99), model("sandbox", "m", 99)];
    json!({"models": [model("llm", "m", running), others[0], others[1]], "unserved": []})
}

fn counted(counter: &str, workers: usize, count: u64) -> Value {
    let mut head = head(workers, 0, 0);
    head["models"][0][counter] = count.into();
    head
}

fn missed(model: &str, idle_seconds: u64) -> Value {
    let wish = json!({"service": "llm", "model": model, "idle_seconds": idle_seconds});
    json!({"models": [], "unserved": [wish]})
}

fn serving(count: usize) -> Vec<Job> {
    (1..=count as u64).map(job).collect()
}

impl Bench {
    /// An entry for each range, on a cluster of its own. The first has `jobs`.
    fn new(ranges: &[(usize, usize)], jobs: &[Job]) -> Self {
        let goal_of = |(&(min, max), cluster): (_, &str)| {
            let mut goal = goal(min);
            (goal.cluster, goal.wants[0].scaling) = (cluster.into(), Some(scaling(min, max)));
            goal
        };
        let mut bench = Self {
            scaler: Scaler::default(),
            now: Instant::now(),
            goals: ranges.iter().zip(["alpha", "beta"]).map(goal_of).collect(),
        };
        bench.save_file();
        bench.look(jobs);
        bench
    }

    fn save_file(&mut self) {
        let entry = |goal: &Goal| {
            let want = goal.wants[0].clone();
            ((goal.cluster.clone(), want.job_name), want.scaling.unwrap())
        };
        let entries: Vec<_> = self.goals.iter().map(entry).collect();
        self.scaler.handle_file(&entries);
    }

    fn look(&mut self, jobs: &[Job]) -> usize {
        for goal in &mut self.goals {
            self.scaler.handle_queue(self.now, goal, jobs);
        }
        self.shares().iter().sum()
    }

    fn shares(&self) -> Vec<usize> {
        self.goals.iter().map(|it| it.wants[0].replicas).collect()
    }

    /// The replicas after so many minutes of these answers. `null` is a head that is silent.
    fn after(&mut self, minutes: usize, heads: &[Value], jobs: &[Job]) -> usize {
        for _ in 0..minutes {
            self.now += Duration::from_mins(1);
            self.look(jobs);
            let answers: Answers = (heads.iter().enumerate())
                .filter(|(_, answer)| !answer.is_null())
                .map(|(at, it)| (at.to_string(), serde_json::from_value(it.clone()).unwrap()))
                .collect();
            let is_complete = answers.len() == heads.len();
            self.scaler.handle_demand(self.now, answers, is_complete);
        }
        self.look(jobs)
    }
}

#[test]
fn a_recent_request_for_the_model_starts_one_replica() {
    let mut bench = Bench::new(&[(0, 8)], &[]);
    assert_eq!(bench.after(2, &[missed("n", 0), missed("m", 600)], &[]), 0);
    assert_eq!(bench.after(30, &[missed("m", 900), missed("m", 3)], &[]), 1);
}

#[test]
fn a_first_replica_gets_its_cool_down_after_a_long_start_but_not_an_endless_one() {
    for (wait, expected) in [(60, [1, 0]), (300, [0, 0])] {
        let mut bench = Bench::new(&[(0, 8)], &[]);
        bench.after(1, &[missed("m", 0)], &[]);
        bench.after(wait, &[head(0, 0, 0)], &[loading(1)]);
        let idle = [9, 1].map(|minutes| bench.after(minutes, &[head(1, 0, 0)], &serving(1)));
        assert_eq!(idle, expected);
    }
}

#[test]
fn lasting_load_is_summed_over_heads_and_jobs_that_start_count() {
    let (mut bench, one) = (Bench::new(&[(0, 8)], &serving(1)), serving(1));
    bench.after(1, &[head(1, 70, 0)], &one);
    assert_eq!(bench.after(1, &[head(1, 2, 0)], &one), 1);
    let heads = [head(1, 12, 0), head(1, 13, 0)];
    assert_eq!(bench.after(2, &heads, &one), 3);
    let starting = [job(1), loading(2), loading(3)];
    assert_eq!(bench.after(60, &heads, &starting), 3);
    assert_eq!(bench.after(2, &[head(3, 999, 0)], &serving(3)), 8);
}

#[test]
fn replicas_go_a_cool_down_after_they_were_needed_or_found() {
    let (mut bench, jobs) = (Bench::new(&[(1, 8)], &serving(5)), serving(5));
    assert_eq!(bench.after(5, &[head(5, 30, 0)], &jobs), 5);
    let idle = [4, 1, 4, 1, 60].map(|minutes| bench.after(minutes, &[head(5, 0, 0)], &jobs));
    assert_eq!(idle, [5, 3, 3, 1, 1]);
}

#[test]
fn a_silent_head_allows_growth_and_restarts_the_cool_down() {
    let (mut bench, jobs) = (Bench::new(&[(0, 8)], &serving(2)), serving(2));
    assert_eq!(bench.after(60, &[Value::Null], &jobs), 2);
    assert_eq!(bench.after(2, &[head(2, 30, 0), Value::Null], &jobs), 3);
    assert_eq!(bench.after(60, &[head(2, 0, 0), Value::Null], &jobs), 3);
    let both = [head(2, 0, 0), head(2, 0, 0)];
    assert_eq!([9, 1].map(|time| bench.after(time, &both, &jobs)), [3, 0]);
}

#[test]
fn requests_that_no_reading_catches_keep_the_last_replica() {
    let (mut bench, jobs) = (Bench::new(&[(0, 8)], &serving(1)), serving(1));
    // The head restarts on the way.
    for count in [7, 8, 9, 1, 2] {
        assert_eq!(bench.after(8, &[counted("requests", 1, count)], &jobs), 1);
    }
    assert_eq!(bench.after(3, &[counted("requests", 1, 2)], &jobs), 0);
}

#[test]
fn only_new_refusals_add_a_replica_and_only_one_at_a_time() {
    let (mut bench, jobs) = (Bench::new(&[(1, 8)], &serving(1)), serving(1));
    let totals = [50, 50, 0, 3, 9, 20].map(|n| bench.after(1, &[counted("refused", 1, n)], &jobs));
    assert_eq!(totals, [1, 1, 1, 2, 2, 2]);
    let totals = [25, 30].map(|n| bench.after(1, &[counted("refused", 2, n)], &serving(2)));
    assert_eq!(totals, [2, 3]);
}

#[test]
fn a_queue_shows_what_a_worker_can_take_and_does_not_return() {
    let mut bench = Bench::new(&[(0, 8)], &serving(1));
    assert_eq!(bench.after(2, &[head(1, 2, 4)], &serving(1)), 3);
    assert_eq!(bench.after(50, &[head(3, 6, 0)], &serving(3)), 3);
}

#[test]
fn workers_of_others_carry_their_share() {
    let mut bench = Bench::new(&[(0, 8)], &[]);
    assert_eq!(bench.after(5, &[head(2, 20, 0)], &[]), 0);
    assert_eq!(bench.after(5, &[head(2, 21, 0)], &[]), 1);
    assert_eq!(bench.after(30, &[head(3, 21, 0)], &serving(1)), 1);
}

#[test]
fn entries_of_one_model_fill_in_order_and_empty_in_reverse() {
    let mut bench = Bench::new(&[(0, 2), (1, 8)], &[]);
    for (running, shares) in [(20, [1, 1]), (50, [2, 3]), (30, [2, 1]), (0, [0, 1])] {
        bench.after(12, &[head(0, running, 0)], &[]);
        assert_eq!(bench.shares(), shares);
    }
}

#[test]
fn a_changed_command_takes_over_the_count_and_a_lower_max_holds_at_once() {
    let jobs = [1, 2, 3].map(|id| tagged(id, |tag| tag.model = Some(model_tag("m"))));
    let mut bench = Bench::new(&[(0, 8)], &jobs);
    bench.goals[0].wants[0].job_name = "opentela-new".into();
    bench.save_file();
    assert_eq!(bench.after(30, &[head(3, 30, 0)], &jobs), 3);
    bench.scaler = Scaler::default();
    bench.save_file();
    assert_eq!(bench.look(&jobs), 3);
    bench.goals[0].wants[0].scaling = Some(scaling(0, 2));
    bench.save_file();
    assert_eq!(bench.look(&jobs), 2);
}

#[test]
fn an_entry_that_cannot_start_gives_way_to_the_next_and_a_lone_one_keeps_trying() {
    for (ranges, shares) in [
        (&[(0, 4), (0, 4)][..], &[0, 2][..]),
        (&[(1, 4), (0, 4)], &[1, 2]),
        (&[(0, 4)], &[2]),
    ] {
        let mut bench = Bench::new(ranges, &[]);
        bench.after(3, &[head(0, 20, 0)], &[]);
        bench.goals[0].wants[0].obstacle = Some("PartitionTimeLimit".into());
        bench.after(1, &[head(0, 20, 0)], &[]);
        assert_eq!(bench.shares(), shares);
    }
}
