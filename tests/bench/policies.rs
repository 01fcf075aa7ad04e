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
    let [ours, best, plain] =
        ["cache-aware", "all-knowing", "shortest-queue"].map(|name| means(&report, name));
    for pool in 0..4 {
        assert!(
            ours[pool] < 1.5 * best[pool] && ours[pool] < 0.7 * plain[pool],
            "{report}"
        );
    }
    assert!(bench.read("plots.svg").contains("cache-aware, 4 heads"));
    assert_several_heads_do_as_one(&report);
}

#[track_caller]
fn assert_several_heads_do_as_one(report: &str) {
    let ratios = report.split("several heads / one ").skip(1);
    let ratios = Vec::from_iter(ratios.map(|rest| rest[..4].parse::<f64>().unwrap()));
    assert!(
        ratios.len() == 4 && ratios.iter().all(|it| *it <= 1.15),
        "{report}"
    );
}

#[test]
fn agents_keep_their_ranks_through_several_heads() {
    let line = "policies --agents 12 --requests 144 --workers 2 --ranks 2 --policy cache-aware";
    let report = Bench::new().run(line).expect(0).text;
    assert_several_heads_do_as_one(&report);
    for (part, count) in [
        ("lmetric-rule", 6),
        ("dualmap-rule", 6),
        ("each later token", 2),
    ] {
        assert_eq!(report.matches(part).count(), count, "{report}");
    }
}

/// The mean first token in each of the four pools, by the rows that have this name.
fn means(report: &str, name: &str) -> Vec<f64> {
    let rows = (report.lines()).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row.len() == 5 && row[0] == name);
    rows.map(|row| row[1].parse().unwrap()).collect()
}

#[test]
fn several_seeds_are_averaged_and_no_baseline_beats_the_all_knowing_one() {
    let line = "policies --agents 6 --requests 36 --workers 2 --prefill-rate 700 --heads 1";
    let run = |seeds| {
        let line = format!("{line} --policy cache-aware {seeds}");
        Bench::new().run(&line).expect(0).text
    };
    let [first, second, both] = ["--seed 5", "--seed 6", "--seed 5 --seeds 2"].map(run);
    assert!(!first.contains(" to ") && both.contains(" to "), "{both}");
    let [first, second, ours] = [&first, &second, &both].map(|it| means(it, "cache-aware"));
    assert_ne!(first, second);
    for pool in 0..4 {
        let expected = first[pool].midpoint(second[pool]);
        assert!((ours[pool] / expected - 1.0).abs() < 0.011, "{both}");
        for rule in ["sglang-rule", "dynamo-rule", "lmetric-rule", "dualmap-rule"] {
            let best = means(&both, "all-knowing")[pool];
            assert!(best <= means(&both, rule)[pool], "{both}");
        }
    }
}
