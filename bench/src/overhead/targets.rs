//! The project's speed targets, each judged from the rows of one run.

use serde::Serialize;

use super::plan::Contender::{self, *};
use super::plan::POLICIES;
use super::results::Metric::{self, *};
use super::results::Row;

/// Runs of the same program differ by about this much, so exactly linear growth, or a build that costs the same, may land on either side of its limit.
const NOISE: f64 = 1.2;

enum Against {
    /// The figure itself is limited.
    Nothing,
    /// The lowest figure of these in the same scenario.
    BestOf(&'static [Contender]),
    /// The same contender in another scenario.
    Itself(&'static str),
    /// The same, where the limit stands for linear growth.
    TenthOfTheLoad(&'static str),
    /// The same contender in the baseline build. Without one there is no such target.
    OtherBuild,
}

struct Target(&'static str, Contender, Metric, Against, f64);

#[rustfmt::skip]
fn targets() -> Vec<Target> {
    use Against::*;
    const ROUTERS: &[Contender] = &[SglangRouter, VllmRouter];
    let mut targets = vec![
        Target("thin-requests",   Otela, Cpu,             BestOf(&[NginxTls]),             1.0),
        Target("stepped-events",  Otela, Cpu,             BestOf(&[NginxTls]),             0.45),
        Target("request-1k",      Otela, Cpu,             BestOf(&[NginxTls]),             0.45),
        Target("request-1k",      Otela, Cpu,             BestOf(&[NginxTls, HaproxyTls]), 0.55),
        Target("request-1k",      Otela, Cpu,             BestOf(&[Nginx]),                1.0),
        Target("request-1k",      Otela, Cpu,             BestOf(ROUTERS),                 0.25),
        Target("request-1k",  OtelaMesh, Cpu,             BestOf(&[Otela]),                3.0),
        Target("request-1k",  OtelaMesh, Cpu,             BestOf(ROUTERS),                 1.0),
        Target("request-64k",     Otela, Cpu,             BestOf(&[NginxTls]),             0.85),
        Target("request-64k",     Otela, Cpu,             OtherBuild,                      1.0),
        Target("events",          Otela, Cpu,             BestOf(&[NginxTls]),             0.65),
        Target("memory",          Otela, MemoryPerStream, Nothing,                         5.0),
        Target("instructions", OtelaEpoll, Instructions,  Nothing,                         28_000.0),
        Target("instructions", OtelaMetered, Instructions, BestOf(&[OtelaEpoll]),          1.15),
        Target("latency",         Otela, AddedLatency,    BestOf(ROUTERS),                 0.85),
        Target("prefixes-1k",  OtelaCacheAware, Cpu,      BestOf(&[Otela]),                1.3),
        Target("prefixes-64k", OtelaCacheAware, Cpu,      BestOf(&[Otela]),                1.3),
        Target("keys",     OtelaGuarded, Cpu,             BestOf(&[Otela]),                1.15),
        Target("https",      OtelaHttps, Cpu,             BestOf(&[NginxHttps, NginxHttpsTls]), 1.0),
        Target("http2",      OtelaHttp2, Cpu,             BestOf(&[NginxHttp2Tls]),        0.8),
        Target("http2-events", OtelaHttp2, Cpu,           BestOf(&[NginxHttp2Tls]),        0.8),
        Target("ebpf",        OtelaEbpf, Cpu,             BestOf(&[OtelaNoEbpf]),          1.05),
        Target("request-640k",    Otela, Cpu,             TenthOfTheLoad("request-64k"),   10.0),
        Target("request-640k",    Otela, MemoryGrowth,    TenthOfTheLoad("request-64k"),   10.0),
        Target("connections-640", Otela, Cpu,             TenthOfTheLoad("request-1k"),    1.0),
        Target("memory",          Otela, MemoryGrowth,    TenthOfTheLoad("memory-500"),    10.0),
        Target("burst-streams",   Otela, MemoryKept,      Nothing,                         25.0),
        Target("burst-bodies",    Otela, MemoryKept,      Nothing,                         25.0),
    ];
    for scenario in ["thin-requests", "stepped-events", "request-1k", "request-64k"] {
        targets.push(Target(scenario, OtelaEpoll, Cpu, OtherBuild, 1.0));
    }
    for (many, few) in [("candidates-1000", "candidates-10"), ("unbatched-1000", "unbatched-10")] {
        targets.extend(POLICIES.iter().map(|&policy| Target(many, policy, Cpu, Itself(few), 1.2)));
    }
    targets
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Met,
    /// Above linear growth, or the baseline build, by no more than the noise.
    Tie,
    Missed,
    /// Something that it is compared with was not measured.
    NotJudged,
}

#[derive(Debug, Serialize)]
pub(super) struct Judgement {
    pub(super) scenario: &'static str,
    pub(super) contender: Contender,
    pub(super) metric: Metric,
    /// The contender or scenario that the figure was divided by.
    pub(super) against: Option<String>,
    pub(super) value: Option<f64>,
    /// What the baseline build has in place of `value`.
    pub(super) baseline: Option<f64>,
    pub(super) limit: f64,
    pub(super) verdict: Verdict,
    pub(super) reason: Option<String>,
}

/// Judges every target whose own row was in the run.
pub(super) fn judge(rows: &[Row]) -> Vec<Judgement> {
    let beside_baseline = |target: Target| {
        let judgement = judge_one(&target, rows)?;
        let Target(scenario, contender, metric, against, limit) = target;
        let baseline = (contender.in_baseline())
            .and_then(|other| judge_one(&Target(scenario, other, metric, against, limit), rows));
        Some(Judgement {
            baseline: baseline.and_then(|other| other.value),
            ..judgement
        })
    };
    targets().into_iter().filter_map(beside_baseline).collect()
}

fn judge_one(target: &Target, rows: &[Row]) -> Option<Judgement> {
    let &Target(scenario, contender, metric, ref against, limit) = target;
    let find = |scenario, contender| {
        rows.iter()
            .find(|row| (row.scenario.name, row.contender) == (scenario, contender))
    };
    let ours = find(scenario, contender)?;
    let divisors: Vec<(String, Option<&Row>)> = match *against {
        Against::Nothing => Vec::new(),
        Against::BestOf(peers) => peers
            .iter()
            .map(|&peer| (peer.to_string(), find(scenario, peer)))
            .collect(),
        Against::Itself(other) | Against::TenthOfTheLoad(other) => {
            vec![(other.to_owned(), find(other, contender))]
        }
        Against::OtherBuild => {
            let other = contender.in_baseline()?;
            vec![(other.to_string(), Some(find(scenario, other)?))]
        }
    };
    let usable = |row: Option<&Row>| {
        row.filter(|row| !row.held_events_back())?
            .median(metric)
            .filter(|&value| value > 0.0)
    };
    let absent: Vec<&str> = divisors
        .iter()
        .filter(|(_, row)| usable(*row).is_none())
        .map(|(name, _)| &**name)
        .collect();
    let best = divisors
        .iter()
        .filter_map(|(name, row)| Some((name, usable(*row)?)))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    let divisor = if divisors.is_empty() {
        Some(1.0)
    } else {
        best.map(|(_, value)| value)
    };
    let value = ours
        .median(metric)
        .zip(divisor)
        .map(|(ours, divisor)| ours / divisor);

    let noise = if matches!(against, Against::TenthOfTheLoad(_) | Against::OtherBuild) {
        NOISE
    } else {
        1.0
    };
    let (verdict, reason) = match value {
        _ if ours.failure.is_some() => (Verdict::Missed, Some("it failed".to_owned())),
        _ if ours.held_events_back() => (Verdict::Missed, Some("events came late".to_owned())),
        Some(value) if value > limit * noise => (Verdict::Missed, None),
        Some(value) if absent.is_empty() => (
            if value <= limit {
                Verdict::Met
            } else {
                Verdict::Tie
            },
            None,
        ),
        _ => (
            Verdict::NotJudged,
            (!absent.is_empty()).then(|| format!("needs {}", absent.join(" and "))),
        ),
    };
    let against = best.map(|(name, _)| name.clone());
    Some(Judgement {
        scenario,
        contender,
        metric,
        against,
        value,
        baseline: None,
        limit,
        verdict,
        reason,
    })
}

#[cfg(test)]
mod tests {
    use super::super::plan::SCENARIOS;
    use super::super::results::subtract_direct_latency;
    use super::*;

    fn row(scenario: &str, contender: Contender, metric: Metric, rounds: &[f64]) -> Row {
        let scenario = SCENARIOS
            .iter()
            .find(|known| known.name == scenario)
            .unwrap();
        Row {
            scenario,
            contender,
            rounds: rounds
                .iter()
                .map(|&value| [(metric, value)].into())
                .collect(),
            failure: None,
        }
    }

    fn first(rows: &[Row]) -> (Option<f64>, Verdict) {
        let judgement = &judge(rows)[0];
        (judgement.value, judgement.verdict)
    }

    #[test]
    fn every_target_names_rows_that_are_run() {
        let is_run = |name, who| {
            SCENARIOS
                .iter()
                .any(|known| known.name == name && known.contenders.contains(&who))
        };
        for Target(scenario, contender, _, against, _) in targets() {
            assert!(is_run(scenario, contender), "{scenario}");
            match against {
                Against::Nothing => {}
                Against::OtherBuild => assert!(is_run(scenario, contender.in_baseline().unwrap())),
                Against::BestOf(peers) => assert!(
                    peers.iter().all(|&peer| is_run(scenario, peer)),
                    "{scenario}"
                ),
                Against::Itself(other) | Against::TenthOfTheLoad(other) => {
                    assert!(is_run(other, contender), "{other}")
                }
            }
        }
    }

    #[test]
    fn the_median_is_divided_by_the_best_peer_and_every_peer_is_needed() {
        let cpu = |contender, rounds: &[f64]| row("request-1k", contender, Cpu, rounds);
        let mut rows = vec![
            cpu(Otela, &[90.0, 20.0, 10.0]),
            cpu(NginxTls, &[30.0, 50.0]),
        ];
        let against_both = |rows: &[Row]| (judge(rows)[1].value, judge(rows)[1].verdict);
        assert_eq!(against_both(&rows), (Some(0.5), Verdict::NotJudged));
        rows.push(cpu(HaproxyTls, &[80.0]));
        assert_eq!(against_both(&rows), (Some(0.5), Verdict::Met));
        rows[2] = cpu(HaproxyTls, &[25.0]);
        assert_eq!(against_both(&rows), (Some(0.8), Verdict::Missed));
    }

    #[test]
    fn a_baseline_stands_beside_each_ratio_and_must_not_be_cheaper() {
        let cpu = |contender, micros| row("request-64k", contender, Cpu, &[micros]);
        let judged = |rows: &[Row]| {
            Vec::from_iter(
                judge(rows)
                    .iter()
                    .map(|it| (it.value, it.baseline, it.verdict)),
            )
        };
        let mut rows = vec![cpu(Otela, 60.0), cpu(NginxTls, 100.0)];
        assert_eq!(judged(&rows), [(Some(0.6), None, Verdict::Met)]);
        rows.push(cpu(Baseline, 40.0));
        let worse = (Some(1.5), None, Verdict::Missed);
        assert_eq!(judged(&rows), [(Some(0.6), Some(0.4), Verdict::Met), worse]);
    }

    #[test]
    fn nobody_wins_by_buffering_or_failing() {
        let events = || {
            [
                row("events", Otela, Cpu, &[5.0]),
                row("events", NginxTls, Cpu, &[20.0]),
            ]
        };
        assert_eq!(first(&events()).1, Verdict::Met);
        for (who, metric, verdict) in [
            (0, EventDelay, Verdict::Missed),
            (0, EventGap, Verdict::Missed),
            (1, EventGap, Verdict::NotJudged),
        ] {
            let mut rows = events();
            rows[who].rounds[0].insert(metric, 200.0);
            assert_eq!(first(&rows).1, verdict);
        }
        let mut rows = events();
        rows[0].failure = Some("status 502".to_owned());
        assert_eq!(first(&rows), (None, Verdict::Missed));
    }

    #[test]
    fn latency_is_counted_from_the_direct_figure() {
        let figures = [
            (Otela, 80.0),
            (SglangRouter, 180.0),
            (VllmRouter, 130.0),
            (Direct, 30.0),
        ];
        let mut rows =
            figures.map(|(contender, micros)| row("latency", contender, MedianLatency, &[micros]));
        subtract_direct_latency(&mut rows);
        assert_eq!(first(&rows), (Some(0.5), Verdict::Met));
    }

    #[test]
    fn growth_just_above_linear_is_a_tie() {
        for (cpu, verdict) in [
            (9.0, Verdict::Met),
            (11.0, Verdict::Tie),
            (13.0, Verdict::Missed),
        ] {
            let rows = [
                row("request-640k", Otela, Cpu, &[cpu]),
                row("request-64k", Otela, Cpu, &[1.0]),
            ];
            assert_eq!(judge(&rows)[1].verdict, verdict);
        }
    }
}
