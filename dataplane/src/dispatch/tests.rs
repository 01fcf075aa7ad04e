use otela_common::{Admission, PeerView, Reach, Report, Routing, SECOND, Snapshot, Tier, ticks};

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use Outcome::*;

use super::constraints::Constraints;
use super::machine::Selection;
use super::policy::{self, Subject};
use super::select::Selector;
use crate::message::{NoWorker, scan};
use crate::testing::{peer_id, snapshot, worker};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Worker(u8),
    Full,
    Shed,
    Nobody(NoWorker),
}

const NOW: u64 = 10 * SECOND;

struct Case {
    body: &'static str,
    fallback: Tier,
    allowed: Option<String>,
    trust: u32,
    tried: Vec<u8>,
    admission: Admission,
}

fn case(body: &'static str, fallback: Tier) -> Case {
    Case {
        body,
        fallback,
        allowed: None,
        trust: 0,
        tried: Vec::new(),
        admission: Admission::default(),
    }
}

impl Case {
    /// Every distinct outcome of 200 selections, with workers by their numbers.
    fn outcomes(&self, snapshot: &Snapshot) -> Vec<Outcome> {
        let service = &snapshot.services["llm"];
        let numbers: Vec<_> = (0..5).map(peer_id).collect();
        let number = |id| numbers.iter().position(|known| *known == id).unwrap() as u8;
        let tried = service
            .everyone
            .connected
            .iter()
            .filter(|c| self.tried.contains(&number(c.peer.id)));
        let mut selector = Selector {
            values: &scan::find(&service.keys, b"", self.body.as_bytes(), "").0,
            subject: &Subject::default(),
            constraints: Constraints {
                fallback: self.fallback,
                allowed_peers: self.allowed.as_deref().map(str::as_bytes),
                trust: self.trust,
                ..Constraints::default()
            },
            tried: &Vec::from_iter(tried.map(|candidate| candidate.key)),
            busy: &[],
            prompt_bytes: 0,
            shunned: None,
            is_admitted: !self.tried.is_empty(),
            admission: &self.admission,
            policy: &policy::for_routing(&Routing::default()),
            now: NOW,
            random: &mut fastrand::Rng::with_seed(1),
        };
        let select = |_| match selector.select(service) {
            Selection::Worker(pick) => Worker(number(pick.candidate.peer.id)),
            Selection::Full(_) => Full,
            Selection::Shed(_) => Shed,
            Selection::Nobody(reason) | Selection::NotYet(reason) => Nobody(reason),
        };
        let mut outcomes: Vec<_> = (0..200).map(select).collect();
        outcomes.sort();
        outcomes.dedup();
        outcomes
    }
}

const M: &str = r#"{"model":"m"}"#;

fn tiers() -> [PeerView; 4] {
    let trusted = PeerView {
        trust: 2,
        ..worker(3, &["model=*"])
    };
    [
        worker(1, &["model=m"]),
        worker(2, &["model=m", "task=t"]),
        trusted,
        worker(4, &["all"]),
    ]
}

#[test]
fn the_best_permitted_tier_is_used() {
    let mesh = snapshot(tiers());
    let outcomes = |body, fallback| case(body, fallback).outcomes(&mesh);
    assert_eq!(outcomes(M, Tier::CatchAll), [Worker(1), Worker(2)]);
    assert_eq!(
        outcomes(r#"{"task":"t","model":"m"}"#, Tier::Exact),
        [Worker(1), Worker(2)]
    );
    assert_eq!(outcomes(r#"{"task":"t"}"#, Tier::Exact), [Worker(2)]);
    assert_eq!(
        outcomes(r#"{"model":"M"}"#, Tier::Exact),
        [Nobody(NoWorker::NoMatch)]
    );
    assert_eq!(outcomes(r#"{"model":null}"#, Tier::Wildcard), [Worker(3)]);
    assert_eq!(outcomes("{}", Tier::Wildcard), [Nobody(NoWorker::NoMatch)]);
    assert_eq!(outcomes("not json", Tier::CatchAll), [Worker(4)]);
}

#[test]
fn filters_and_failures_move_a_request_down_the_tiers_that_it_permits() {
    let mesh = snapshot(tiers());
    let [mut tried, mut trusting, mut allowing] = [(); 3].map(|()| case(M, Tier::Exact));
    tried.tried = vec![1, 2];
    trusting.trust = 1;
    allowing.allowed = Some(format!("x, {} ,", peer_id(4)));
    for (mut narrowed, fallen_back, refused) in [
        (tried, 3, NoWorker::Tried),
        (trusting, 3, NoWorker::Untrusted),
        (allowing, 4, NoWorker::NotAllowed),
    ] {
        assert_eq!(narrowed.outcomes(&mesh), [Nobody(refused)]);
        narrowed.fallback = Tier::CatchAll;
        assert_eq!(narrowed.outcomes(&mesh), [Worker(fallen_back)]);
    }
}

#[test]
fn a_worker_that_just_failed_is_the_last_resort() {
    let mesh = snapshot(tiers());
    let avoid = |number, at| mesh.peers[&peer_id(number)].load.health.avoid(at);
    avoid(1, NOW);
    avoid(2, NOW - SECOND);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Worker(2)]);
    avoid(2, NOW);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Worker(1), Worker(2)]);
}

#[test]
fn a_connecting_worker_is_waited_for_only_if_there_is_no_other() {
    let connecting = PeerView {
        reach: Reach::Connecting,
        ..worker(1, &["model=m"])
    };
    let mesh = snapshot([connecting, worker(2, &["all"])]);
    assert_eq!(
        case(M, Tier::Exact).outcomes(&mesh),
        [Nobody(NoWorker::Connecting)]
    );
    assert_eq!(case(M, Tier::CatchAll).outcomes(&mesh), [Worker(2)]);
}

#[test]
fn admission_sheds_first_attempts_only() {
    let mesh = snapshot(tiers());
    let mut case = case(M, Tier::Exact);
    case.admission.enabled = true;
    case.admission.expected_workers = 4;
    assert_eq!(case.outcomes(&mesh), [Worker(1), Worker(2), Shed]);
    case.tried = vec![1];
    assert_eq!(case.outcomes(&mesh), [Worker(2)]);
}

#[test]
fn a_busy_tier_is_waited_for_and_nobody_passes_those_that_wait() {
    let mesh = snapshot(tiers());
    let run = |number, others| {
        let report = Report {
            others,
            capacity: 2,
            ..Report::default()
        };
        mesh.peers[&peer_id(number)].load.hear(report, NOW);
    };
    let lenient = case(M, Tier::CatchAll);
    run(1, 2);
    run(2, 1);
    assert_eq!(lenient.outcomes(&mesh), [Worker(2)]);
    mesh.peers[&peer_id(2)].load.begin(NOW);
    assert_eq!(lenient.outcomes(&mesh), [Full]);
    run(1, 0);
    assert_eq!(lenient.outcomes(&mesh), [Worker(1)]);
    mesh.services["llm"].by_key[0].exact["m"]
        .load
        .queued
        .store(1, Relaxed);
    assert_eq!(lenient.outcomes(&mesh), [Full]);
}

#[test]
fn a_worker_whose_job_ends_before_a_long_request_would_is_passed_over() {
    let end = Instant::now() + Duration::from_secs(600);
    let ending = PeerView {
        ends_at: Some(end),
        ..worker(1, &["model=m"])
    };
    let mesh = snapshot([ending, worker(2, &["model=m"])]);
    let duration = &mesh.services["llm"].by_key[0].exact["m"].load.long_duration;
    duration.store(ticks(end) - NOW - SECOND, Relaxed);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Worker(1), Worker(2)]);
    duration.store(ticks(end) - NOW + SECOND, Relaxed);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Worker(2)]);
}
