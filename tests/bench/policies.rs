//! `otela bench policies`. Its time is virtual, so its figures do not depend on the machine.

use serde_json::json;

use super::Bench;

/// Conversations of four turns, whose requests arrive in bursts.
fn conversations() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let request = |(turn, chat): (u64, u64)| {
        let blocks: Vec<_> = (0..4 + 2 * turn + chat % 5)
            .map(|block| chat * 100 + block)
            .collect();
        let at = (turn * 10 + random.u64(..10)) * 1000;
        json!({"timestamp": at, "input_length": blocks.len() * 64, "output_length": 20, "hash_ids": blocks}).to_string() + "\n"
    };
    (0..4)
        .flat_map(|turn| (0..60).map(move |chat| (turn, chat)))
        .map(request)
        .collect()
}

#[test]
fn cache_aware_comes_near_the_all_knowing_rule_in_every_model() {
    let bench = Bench::new();
    bench.write("trace.jsonl", &conversations());
    let line = "policies --trace trace.jsonl --block-tokens 64 --prefill-rate 600 --svg plots.svg";
    let report = bench.run(line).expect(0).text;
    let means = |name: &str| -> Vec<f64> {
        let rows = report
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row.len() == 5 && row[0] == name)
            .map(|row| row[1].parse().unwrap())
            .collect()
    };
    let (ours, best, plain) = (
        means("cache-aware"),
        means("all-knowing"),
        means("shortest-queue"),
    );
    for pool in 0..4 {
        assert!(
            ours[pool] < 1.5 * best[pool] && ours[pool] < 0.7 * plain[pool],
            "{report}"
        );
    }
    assert!(bench.read("plots.svg").contains("cache-aware, 4 heads"));
}
