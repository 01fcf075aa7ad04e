use otela_common::Report;
use serde_json::json;

use super::*;

use crate::message::scan;
use crate::testing::{snapshot, worker};

struct Head {
    index: PrefixIndex,
    workers: Vec<Candidate>,
}

impl Head {
    fn new() -> Self {
        Self::with_workers(3)
    }

    fn with_workers(count: u8) -> Self {
        let mesh = snapshot((1..=count).map(|number| worker(number, &["all"])));
        Self {
            index: PrefixIndex::default(),
            workers: mesh.services["llm"].everyone.connected.clone(),
        }
    }

    fn prompt(&self, team: u64, tools: &str, turns: &[&str]) -> Prompt {
        let messages: Vec<_> = turns
            .iter()
            .map(|text| json!({ "content": text }))
            .collect();
        let body = json!({ "messages": messages, "tools": tools }).to_string();
        let (_, traits) = scan::find(&[], b"", body.as_bytes(), "");
        let scope = Scope {
            team,
            ..Scope::default()
        };
        let mut prompt = self.index.prompt(scope, &traits);
        self.index.look_up(&mut prompt);
        prompt
    }

    fn send(&self, turns: &[&str], worker: usize) -> Forecast {
        self.index
            .record(&self.prompt(0, "", turns), (&self.workers[worker], 0), 1)
    }

    fn cached(&self, prompt: &Prompt) -> [u32; 3] {
        [0, 1, 2]
            .map(|index| prompt.marks.total - prompt.uncached_on(&self.workers[index], 0) as u32)
    }
}

#[test]
fn the_next_turn_matches_all_of_the_last_however_short_or_long() {
    for length in [1, 200, 241, 5000, 300_000] {
        let (head, question) = (Head::new(), "q".repeat(length));
        let first = head.send(&["system", &question], 1);
        let next = head.prompt(0, "", &["system", &question, "answer", "more"]);
        assert_eq!(head.cached(&next), [0, first.total - 1, 0], "{length}");
        assert!(next.holders(&head.workers).all(|holder| holder == 1));
    }
}

#[test]
fn a_shared_start_counts_for_about_its_length_and_only_under_the_same_scope_and_tools() {
    let (head, system) = (Head::new(), "s".repeat(40_000));
    head.send(&[&format!("{system} one")], 0);
    head.send(&[&format!("{} two", &system[..10_000])], 2);
    let turn = format!("{system} three");
    let [long, none, short] = head.cached(&head.prompt(0, "", &[&turn]));
    assert!((37_500..40_100).contains(&long) && none == 0 && (9400..10_100).contains(&short));
    assert_eq!(head.cached(&head.prompt(7, "", &[&turn])), [0; 3]);
    assert_eq!(head.cached(&head.prompt(0, "a tool", &[&turn])), [0; 3]);
}

#[test]
fn a_slow_prefill_teaches_how_soon_a_worker_forgets() {
    let head = Head::new();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|letter| letter.repeat(100_000));
    for text in [&a, &b, &c, &d] {
        head.send(&[text], 0);
    }
    let cached = |text: &str| head.cached(&head.prompt(0, "", &[text]))[0];
    assert!(cached(&a) > 99_000);

    let forecast = head.send(&[&c], 0);
    let read_it_all = Report {
        prefill_speed: 100_000,
        last_prefill_micros: 1_000_000,
        ..Report::default()
    };
    head.workers[0].peer.load.hear(read_it_all, 1);
    forecast.settle(&head.workers[0].peer.load);
    assert!(cached(&a) < 10_000 && cached(&d) > 99_000);
}

#[test]
fn a_request_that_was_turned_away_leaves_only_what_was_there_before() {
    let (head, question) = (Head::new(), "q".repeat(5000));
    let first = head.send(&[&question], 1);
    let next = || head.prompt(0, "", &[&question, &question]);
    for worker in [1, 2] {
        let forecast = head.send(&[&question, &question], worker);
        head.index
            .retract(&next(), head.workers[worker].key, forecast);
    }
    assert_eq!(head.cached(&next()), [0, first.total - 1, 0]);
}

#[test]
fn a_system_prompt_is_known_to_be_on_every_worker_that_has_had_it() {
    let (head, system) = (Head::with_workers(24), "s".repeat(2000));
    for worker in 0..24 {
        head.send(&[&system, &worker.to_string().repeat(400)], worker);
    }
    let next = head.prompt(0, "", &[&system, "another question"]);
    for worker in &head.workers {
        assert!(next.uncached_on(worker, 0) < 300.0);
    }
}

#[test]
fn another_heads_prompt_counts_as_ours_does_until_it_is_retracted() {
    let (head, question) = (Head::new(), "q".repeat(5000));
    let prompt = || head.prompt(0, "", &[&question]);
    let hashes = Vec::from_iter(prompt().marks.hashes_beyond(0).map(u64::to_be_bytes));
    let worker = &head.workers[2];
    for (is_retracted, cached) in [(false, prompt().marks.total - 1), (true, 0)] {
        let seen = SeenPrompt {
            cost: 5000,
            is_retracted,
            hashes: &hashes,
            ..SeenPrompt::default()
        };
        head.index.hear((worker.key, &worker.peer.load), seen, 1);
        assert_eq!(head.cached(&prompt()), [0, 0, cached]);
    }
    assert_eq!(worker.peer.load.rank(0).cache_volume.load(Relaxed), 5000);
}

#[test]
fn a_worker_is_not_heard_on_a_rank_that_it_does_not_have() {
    let (head, question) = (Head::new(), "q".repeat(5000));
    let prompt = || head.prompt(0, "", &[&question]);
    let hashes = Vec::from_iter(prompt().marks.hashes_beyond(0).map(u64::to_be_bytes));
    let (first, worker) = (head.send(&[&question], 0), &head.workers[2]);
    for rank in 1..8 {
        let seen = SeenPrompt {
            rank,
            hashes: &hashes,
            ..SeenPrompt::default()
        };
        head.index.hear((worker.key, &worker.peer.load), seen, 1);
    }
    assert_eq!(head.cached(&prompt()), [first.total - 1, 0, 0]);
    assert!(prompt().holders(&head.workers).all(|holder| holder == 0));
}
