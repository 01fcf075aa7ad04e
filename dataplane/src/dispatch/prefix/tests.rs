use otela_common::{Report, SECOND};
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

/// The bytes of a prompt that takes 400 s at the assumed speed.
const OUTSIZED: u32 = 8_000_000;

impl Head {
    /// The first worker tells of its backlog in seconds, and of another head's prompt of this cost.
    fn tell(&self, backlog: u32, cost: Option<u32>, now: u64) {
        let (key, load) = (self.workers[0].key, &*self.workers[0].peer.load);
        let report = Report {
            backlog_micros: backlog * 1_000_000,
            ..Report::default()
        };
        load.hear(report, now);
        if let Some(cost) = cost {
            let seen = SeenPrompt {
                cost,
                hashes: &[[1; 8]],
                ..SeenPrompt::default()
            };
            self.index.hear((key, load), seen, now);
        }
    }

    /// Its first worker has had a prompt of 100 ms in each of 200 seconds.
    fn steady(is_current: bool) -> Self {
        let head = Self::new();
        (head.workers[0].peer.load.following.is_current).store(is_current, Relaxed);
        (1..=200).for_each(|second| head.tell(0, Some(2000), second * SECOND));
        head
    }

    /// The first worker's mean time to the first token.
    fn first_token_millis(&self, now: u64) -> u32 {
        let rates = self.workers[0].peer.load.rank(0).intake.rates(now);
        (1000.0 * rates.unanswered / rates.prompts).round() as u32
    }
}

#[test]
fn outsized_prompts_that_end_unread_leave_the_means_alone_through_any_head() {
    let (head, mut now) = (Head::steady(true), 200 * SECOND);
    let mut own = head.prompt(0, "", &["q"]);
    own.marks.total = OUTSIZED;
    for _ in 0..100 {
        now += 10 * SECOND;
        head.index.record(&own, (&head.workers[0], 0), now);
        head.tell(0, None, now);
        head.tell(400, Some(OUTSIZED), now);
        head.tell(0, None, now);
        head.tell(0, Some(OUTSIZED), now);
        head.tell(0, None, now + 5 * SECOND);
    }
    assert_eq!(head.first_token_millis(now), 100);
}

#[test]
fn an_outsized_prompt_that_is_read_counts_in_full() {
    let head = Head::steady(true);
    head.tell(400, Some(OUTSIZED), 201 * SECOND);
    head.tell(300, None, 301 * SECOND);
    head.tell(0, None, 601 * SECOND);
    // It is one of the 32 that the mean stands for.
    assert!(head.first_token_millis(601 * SECOND).abs_diff(12_600) < 50);
}

#[test]
fn the_prompts_in_a_workers_first_answer_give_no_rate() {
    let prompts_a_second = |is_current| {
        let head = Head::steady(is_current);
        let rates = head.workers[0].peer.load.rank(0).intake.rates(200 * SECOND);
        rates.prompts.round() as u32
    };
    assert_eq!([false, true].map(prompts_a_second), [0, 1]);
}

#[test]
fn a_conversation_is_not_popular_for_the_short_turn_of_a_longer_one() {
    let head = Head::new();
    let [system, a, b] = [("s", 5000), ("a", 15_000), ("b", 45_000)].map(|(it, n)| it.repeat(n));
    let busy = Report {
        others: 10,
        ..Report::default()
    };
    head.workers[0].peer.load.hear(busy, 1);
    head.send(&[&system, &b], 0);
    head.send(&[&system, &a], 0);
    head.send(&[&system, &b, "more"], 0);
    let popular_bytes = |turns: &[&str]| {
        let prompt = head.prompt(0, "", turns);
        (prompt.popular(&head.workers)).map_or(0, |it| prompt.marks.total - it.own_bytes)
    };
    assert!(popular_bytes(&[&system, &a, "more"]) < 5100);
    assert!((4800..5100).contains(&popular_bytes(&[&system, "new"])));
}
