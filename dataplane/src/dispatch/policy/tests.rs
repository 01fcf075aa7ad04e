use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Candidate, RankReport, Report, SECOND};

use super::*;
use crate::dispatch::prefix::PrefixIndex;
use crate::message::marks::Scope;
use crate::testing::{snapshot, worker};

const NOW: u64 = 100 * SECOND;

fn candidates(count: u8) -> Vec<Candidate> {
    let snapshot = snapshot((1..=count).map(|number| worker(number, &["all"])));
    snapshot.services["llm"].everyone.connected.clone()
}

/// A policy, with all that it decides from but the candidates.
struct Picker {
    policy: Box<dyn Fn(Choice<'_>) -> usize>,
    subject: Subject,
    turn: AtomicUsize,
    now: u64,
    random: fastrand::Rng,
}

impl Picker {
    fn new(policy: impl Fn(Choice<'_>) -> usize + 'static) -> Self {
        Self {
            policy: Box::new(policy),
            subject: Subject::default(),
            turn: AtomicUsize::new(0),
            now: NOW,
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn pick(&mut self, candidates: &[Candidate]) -> usize {
        (self.policy)(Choice {
            candidates,
            subject: &self.subject,
            turn: &self.turn,
            now: self.now,
            random: &mut self.random,
        })
    }

    fn picks(&mut self, candidates: &[Candidate], count: usize) -> Vec<usize> {
        Vec::from_iter((0..count).map(|_| self.pick(candidates)))
    }
}

/// Makes `count` picks within one tick of the clock, each of which becomes a request that stays open.
fn picks(policy: PickFn, candidates: &[Candidate], count: u64) -> Vec<usize> {
    let mut picker = Picker::new(policy);
    let pick = |_| {
        let index = picker.pick(candidates);
        candidates[index].peer.load.begin(NOW);
        index
    };
    (0..count).map(pick).collect()
}

fn shares<const N: usize>(picks: &[usize]) -> [usize; N] {
    std::array::from_fn(|index| picks.iter().filter(|pick| **pick == index).count())
}

fn report(candidate: &Candidate, others: u32, capacity: u32) {
    candidate.peer.load.hear(
        Report {
            others,
            capacity,
            ..Report::default()
        },
        NOW,
    );
}

#[test]
fn every_policy_reaches_every_candidate() {
    for (name, policy, _) in POLICIES {
        for share in shares::<4>(&picks(*policy, &candidates(4), 4000)) {
            assert!(
                (900..1100).contains(&share),
                "{name} gave a share of {share}"
            );
        }
        assert_eq!(picks(*policy, &candidates(1), 2), [0, 0], "{name}");
    }
}

#[test]
fn shortest_queue_evens_out_what_all_dispatchers_have_open() {
    let candidates = candidates(3);
    report(&candidates[0], 3, 0);
    candidates[1].peer.load.begin(1);
    assert_eq!(
        shares(&picks(shortest_queue::pick, &candidates, 5)),
        [0, 2, 3]
    );
}

#[test]
fn p2c_never_takes_the_most_loaded() {
    let candidates = candidates(3);
    report(&candidates[1], 1000, 0);
    assert_eq!(shares::<3>(&picks(p2c::pick, &candidates, 500))[1], 0);
}

#[test]
fn least_recent_goes_by_the_time_of_the_last_request() {
    let candidates = candidates(3);
    for (candidate, time) in candidates.iter().zip([30, 10, 20]) {
        candidate.peer.load.begin(time);
    }
    assert_eq!(picks(least_recent::pick, &candidates, 3), [1, 2, 0]);
}

#[test]
fn peak_ewma_loads_workers_in_proportion_to_their_speed_and_forgives() {
    let loaded = |slow_at| {
        let candidates = candidates(2);
        candidates[0].peer.load.observe_latency(4 * SECOND, slow_at);
        candidates[1].peer.load.observe_latency(SECOND, NOW);
        shares::<2>(&picks(peak_ewma::pick, &candidates, 100))[0]
    };
    assert!((19..=21).contains(&loaded(NOW)));
    assert!(loaded(NOW - 30 * SECOND) > 50);
}

#[test]
fn sessions_stay_put_when_other_workers_leave_and_move_off_an_overloaded_one() {
    let (candidates, mut picker) = (candidates(5), Picker::new(session::pick));
    let mut homes = |pool: &[Candidate]| {
        let home = |id| {
            picker.subject.session = Some(id);
            picker.pick(pool)
        };
        Vec::from_iter((0..1000).map(home))
    };
    let before = homes(&candidates);
    assert!(
        shares::<5>(&before)
            .iter()
            .all(|share| (160..240).contains(share))
    );
    let without_last = homes(&candidates[..4]);
    assert!(
        before
            .iter()
            .zip(&without_last)
            .all(|(old, new)| old == new || *old == 4)
    );
    report(&candidates[4], 10, 0);
    assert_eq!(homes(&candidates), without_last);
}

#[test]
fn max_flow_interleaves_in_proportion_and_a_newcomer_gets_no_run() {
    let mut candidates = candidates(4);
    for (candidate, flow) in candidates.iter_mut().zip([4.0, 2.0, 0.0, 2.0]) {
        candidate.flow = flow;
    }
    let mut picker = Picker::new(max_flow::pick);
    for round in picker.picks(&candidates[..3], 600).chunks(3) {
        assert_eq!(shares(round), [2, 1, 0]);
    }
    let [first, second, _, newcomer] = shares(&picker.picks(&candidates, 41));
    assert_eq!([first, second, newcomer], [20, 10, 11]);
}

#[test]
fn weights_free_slots_and_latency_set_the_shares() {
    let mut candidates = candidates(5);
    for (candidate, weight) in candidates.iter_mut().zip([1, 0, 3, 4, 4]) {
        candidate.weight = weight;
    }
    report(&candidates[3], 6, 8);
    candidates[0].peer.load.observe_latency(SECOND / 4, NOW);
    candidates[4].peer.load.observe_latency(7 * SECOND / 4, NOW);
    let mut picker = Picker::new(weighted::pick);
    let shares = shares::<5>(&picker.picks(&candidates, 6000));
    for (share, expected) in shares.into_iter().zip([1000, 0, 3000, 1000, 1000]) {
        assert!(share.abs_diff(expected) <= expected / 10, "{shares:?}");
    }
    assert_eq!(picker.pick(&candidates[1..2]), 0);
}

fn plugin(body: &str) -> Result<std::sync::Arc<otela_common::Plugin>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{FEFF};; A test.\r\n(module {body})")).unwrap();
    load_plugin(file.path().to_str().unwrap())
}

#[test]
fn a_plugin_that_misbehaves_is_counted_and_p2c_stands_in() {
    let candidates = candidates(2);
    report(&candidates[0], 5, 0);
    let signal =
        r#"(import "otela_policy_v1" "key" (func $key (param i32) (result f64))) (memory 1)"#;
    for fault in [
        "unreachable",
        "(loop $again (br $again)) (i32.const 0)",
        "(local.get 0)",
        "(drop (call $key (i32.const 2))) (i32.const 0)",
        "(call $pick (local.get 0) (local.get 1))",
        "(drop (memory.grow (i32.const 300))) (i32.load (i32.const 17000000))",
    ] {
        let pick = format!(r#"(func $pick (export "pick") (param i32 i64) (result i32) {fault})"#);
        let plugin = plugin(&format!("{signal} {pick}")).unwrap();
        let mut picker = Picker::new(wasm::policy(&plugin).pick);
        for now in [NOW, NOW + 1, NOW + 2 * SECOND] {
            picker.now = now;
            assert_eq!(picker.pick(&candidates), 1);
        }
        assert_eq!(plugin.faults.load(Relaxed), 3, "{fault}");
    }
}

/// Operators' modules are built against this, so it may be added to and never changed.
#[test]
fn otela_policy_v1_keeps_its_names_types_and_units() {
    let mut candidates = candidates(1);
    candidates[0].weight = 7;
    let load = &candidates[0].peer.load;
    let report = Report {
        others: 3,
        capacity: 8,
        backlog_micros: 250_000,
        prefill_speed: 1000,
        last_prefill_micros: 0,
    };
    load.hear(report, NOW);
    load.observe_latency(SECOND / 2, NOW);
    load.observe_path(125_000, 0.75);
    let (_, traits) = crate::message::scan::find(&[], b"", br#"{"prompt":"Hi","user":"u"}"#, "");
    for (name, expected) in [
        ("key", "5941193790924808"),
        ("weight", "7"),
        ("running", "3"),
        ("capacity", "8"),
        ("latency", "0.5"),
        ("backlog", "0.25"),
        ("prefill_speed", "1000"),
        ("round_trip", "0.125"),
        ("loss", "0.75"),
        ("uncached_bytes", "4"),
    ] {
        let plugin = plugin(&format!(
            r#"(import "otela_policy_v1" "{name}" (func $signal (param i32) (result f64)))
            (func (export "pick") (param $count i32) (param $session i64) (result i32)
              (if (i32.ne (local.get $count) (i32.const 1)) (then unreachable))
              (if (i64.ne (local.get $session) (i64.const 0xc43cd7728426a6c0)) (then unreachable))
              (if (f64.ne (call $signal (i32.const 0)) (f64.const {expected})) (then unreachable))
              (i32.const 0))"#
        ));
        let plugin = plugin.unwrap();
        let Policy { pick, reads } = wasm::policy(&plugin);
        let mut picker = Picker::new(pick);
        (picker.subject).read(
            reads,
            &traits,
            None,
            Scope::default(),
            &PrefixIndex::default(),
        );
        picker.pick(&candidates);
        assert_eq!(plugin.faults.load(Relaxed), 0, "{name}");
    }
}

#[test]
fn a_module_that_is_no_policy_is_refused_with_the_cause() {
    let pick = r#"(func (export "pick") (param i32 i64) (result i32) (i32.const 0))"#;
    assert!(plugin(pick).is_ok());
    for (body, cause) in [
        (String::new(), "must export pick"),
        (
            format!(r#"(import "otela_policy_v2" "key" (func)) {pick}"#),
            "otela_policy_v2",
        ),
        (format!("(memory 300) {pick}"), "memory"),
        (
            format!("(func $spin (loop $l (br $l))) (start $spin) {pick}"),
            "fuel",
        ),
        ("(funk)".to_owned(), ":2:"),
    ] {
        let error = plugin(&body).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn cache_aware_avoids_a_far_or_lossy_path_but_not_for_microseconds() {
    let candidates = candidates(4);
    let paths = [(20, 0.0), (900, 0.001), (80_000, 0.0), (20, 0.2)];
    for (candidate, (micros, loss)) in candidates.iter().zip(paths) {
        candidate.peer.load.observe_path(micros, loss);
    }
    let (_, traits) = crate::message::scan::find(&[], b"", br#"{"prompt":"Hello"}"#, "");
    let mut picker = Picker::new(cache_aware::pick);
    picker.subject.prompt = Some(Box::new(
        PrefixIndex::default().prompt(Scope::default(), &traits),
    ));
    let picks = picker.picks(&candidates, 100);
    assert_eq!(shares(&picks).map(|n| n > 0), [true, true, false, false]);
}

/// A prompt of so many bytes, of which the first candidate has had 20,000. They take it a second.
fn cached_on_first(candidates: &[Candidate], bytes: usize) -> Picker {
    let index = PrefixIndex::default();
    let [earlier, mut prompt] = [20_000, bytes].map(|bytes| {
        let body = format!(r#"{{"prompt":"{}"}}"#, "p".repeat(bytes));
        let (_, traits) = crate::message::scan::find(&[], b"", body.as_bytes(), "");
        index.prompt(Scope::default(), &traits)
    });
    index.record(&earlier, (&candidates[0], 0), 1);
    index.look_up(&mut prompt);
    let mut picker = Picker::new(cache_aware::pick);
    picker.subject.prompt = Some(Box::new(prompt));
    picker
}

#[test]
fn cache_aware_brings_a_popular_prefix_to_an_idle_worker_and_leaves_any_other_where_it_is() {
    let pick = |bytes, running: [u32; 2], sent_since| {
        let candidates = candidates(2);
        let mut picker = cached_on_first(&candidates, bytes);
        (candidates.iter().zip(running)).for_each(|(it, running)| report(it, running, 0));
        let volume = &candidates[0].peer.load.rank(0).cache_volume;
        volume.fetch_add(sent_since, Relaxed);
        picker.pick(&candidates)
    };
    assert_eq!(pick(20_000, [10, 0], 0), 1);
    assert_eq!(pick(20_000, [3, 0], 0), 0);
    assert_eq!(pick(20_000, [10, 3], 0), 0);
    // Other prompts have come since, or this one goes on from it: it is one conversation's.
    assert_eq!(pick(20_000, [10, 0], 100_000), 0);
    assert_eq!(pick(21_000, [10, 0], 0), 0);
}

fn load(running: u32, memory_permille: u32) -> RankReport {
    RankReport {
        running,
        memory_permille,
        ..RankReport::default()
    }
}

/// Where a new prompt goes, in a pool whose prompts have taken `usual` ticks each. The first of the
/// two workers has `load`, and the other only a backlog of a tenth of a second.
fn pick_beside_a_backlog(usual: u64, load: RankReport) -> usize {
    let candidates = candidates(3);
    let mut picker = cached_on_first(&candidates, 20_000);
    let backlog = RankReport {
        backlog_micros: 100_000,
        ..RankReport::default()
    };
    for (candidate, report) in candidates[1..].iter().zip([load, backlog]) {
        let load = &candidate.peer.load;
        load.hear_ranks([report].into_iter(), NOW);
        (0..100).for_each(|second| load.rank(0).intake.add(0, usual, (second + 1) * SECOND));
    }
    picker.pick(&candidates[1..])
}

#[test]
fn cache_aware_weighs_a_crowd_by_the_pools_own_times_and_spares_a_small_cache() {
    assert_eq!(pick_beside_a_backlog(SECOND / 100, load(8, 0)), 0);
    assert_eq!(pick_beside_a_backlog(SECOND / 2, load(8, 0)), 1);
    assert_eq!(pick_beside_a_backlog(0, load(100, 0)), 1);
    assert_eq!(pick_beside_a_backlog(0, load(0, 50)), 0);
    assert_eq!(pick_beside_a_backlog(0, load(0, 500)), 1);
}

#[test]
fn cache_aware_takes_a_worker_with_no_figure_for_memory_to_be_as_full_as_its_like() {
    let pick = |untold| {
        let candidates = candidates(3);
        let mut picker = cached_on_first(&candidates, 20_000);
        for (it, (running, memory_permille)) in candidates[1..].iter().zip([(20, 900), (untold, 0)])
        {
            it.peer
                .load
                .hear_ranks([load(running, memory_permille)].into_iter(), NOW);
        }
        picker.pick(&candidates[1..])
    };
    assert_eq!([0, 10, 19, 21, 100].map(pick), [1, 1, 1, 0, 0]);
}

#[test]
fn a_rank_keeps_its_prompts_up_to_the_bound() {
    let candidates = candidates(1);
    let heard = &candidates[0].peer.load;
    let set_running =
        |running: [u32; 2]| heard.hear_ranks(running.map(|it| load(it, 0)).into_iter(), 0);
    set_running([0, 0]);
    let mut picker = cached_on_first(&candidates, 20_000);
    heard.rank(0).cache_volume.fetch_add(100_000, Relaxed);
    for (running, rank) in [([7, 0], 0), ([8, 0], 1), ([37, 10], 0), ([38, 10], 1)] {
        set_running(running);
        let picked = pick_rank(&picker.subject, &candidates[0], NOW, &mut picker.random);
        assert_eq!(picked, Some(rank), "{running:?}");
    }
}
