//! A finished run as text, JSON and a plot.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::plan::Contender;
use super::results::{Metric, Row};
use super::targets::{Judgement, Verdict, judge};
use crate::svg::{Bar, Chart};
use crate::table::{Table, figure, remarks};

/// What a reader needs in order to repeat the run or to doubt it.
#[derive(Default, Serialize)]
pub(super) struct Conditions {
    pub(super) machine: String,
    pub(super) method: String,
    pub(super) versions: BTreeMap<String, String>,
    pub(super) missing_peers: BTreeSet<String>,
    pub(super) notes: BTreeSet<String>,
}

fn by_scenario(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.scenario.name == b.scenario.name)
}

fn metrics(rows: &[Row]) -> BTreeSet<Metric> {
    rows.iter().flat_map(Row::metrics).collect()
}

pub(super) fn text(conditions: &Conditions, rows: &[Row]) -> String {
    let versions: Vec<String> = conditions
        .versions
        .iter()
        .map(|(name, version)| format!("{name} {version}"))
        .collect();
    let mut out = format!(
        "{}\n{}\n{}\n",
        conditions.machine,
        versions.join(", "),
        conditions.method
    );
    out.extend(by_scenario(rows).map(scenario_text));
    let judgements = judge(rows);
    if !judgements.is_empty() {
        let has_baseline = rows.iter().any(|row| row.contender.is_baseline());
        let baseline = if has_baseline { "baseline" } else { "" };
        let heading = [
            "verdict", "scenario", "figure", "measured", "limit", baseline,
        ];
        let table = Table::new(3, &heading, judgements.iter().map(target_cells));
        out += &format!("\nTargets\n{table}");
    }
    out.push('\n');
    for peer in &conditions.missing_peers {
        out += &format!("Missing peer: {peer} (bench/install-peers.sh installs it)\n");
    }
    out + &remarks("Note", &conditions.notes)
}

fn scenario_text(rows: &[Row]) -> String {
    let mut out = format!("\n{}: {}\n", rows[0].scenario.name, rows[0].scenario.title);
    let mut others = metrics(rows);
    if let Some(main) = others.pop_first() {
        let ours = rows
            .iter()
            .find(|row| row.contender == Contender::Otela)
            .and_then(|row| row.median(main));
        let nginx = rows.iter().find(|row| row.contender.is_yardstick());
        let to_nginx = nginx.map_or_else(String::new, |row| format!("it / {}", row.contender));
        let mut heading = [
            "",
            main.heading(),
            "min-max",
            &to_nginx,
            if ours.is_some() { "otela / it" } else { "" },
        ]
        .to_vec();
        heading.extend(others.iter().map(|metric| metric.heading()));
        let mut lines = Vec::new();
        for row in rows.iter().filter(|row| row.failure.is_none()) {
            let spread = row.spread(main);
            let range =
                spread.map(|spread| format!("{}-{}", figure(spread.min), figure(spread.max)));
            let mut cells = vec![
                Some(row.contender.to_string()),
                row.median(main).map(figure),
                range,
                ratio(row.median(main), nginx.and_then(|it| it.median(main))),
                ratio(ours, row.median(main)),
            ];
            cells.extend(others.iter().map(|&metric| row.median(metric).map(figure)));
            lines.push(cells.into_iter().map(Option::unwrap_or_default).collect());
        }
        out += &Table::new(1, &heading, lines).to_string();
    }
    for row in rows {
        if let Some(failure) = &row.failure {
            out += &format!("  {} FAILED: {failure}\n", row.contender);
        } else if row.held_events_back() {
            out += &format!(
                "  {}: events came late, so its figures do not count\n",
                row.contender
            );
        }
    }
    out
}

fn ratio(value: Option<f64>, divisor: Option<f64>) -> Option<String> {
    Some(figure(value? / divisor.filter(|&it| it > 0.0)?))
}

fn target_cells(judgement: &Judgement) -> Vec<String> {
    let verdict = match judgement.verdict {
        Verdict::Met => "met",
        Verdict::Tie => "tie",
        Verdict::Missed => "MISSED",
        Verdict::NotJudged => "not judged",
    };
    let against = judgement
        .against
        .as_ref()
        .map(|name| format!(" / {name}"))
        .unwrap_or_default();
    let reason = judgement
        .reason
        .as_ref()
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    vec![
        verdict.to_owned(),
        judgement.scenario.to_owned(),
        format!(
            "{}: {}{against}{reason}",
            judgement.metric.heading(),
            judgement.contender
        ),
        judgement.value.map(figure).unwrap_or_default(),
        figure(judgement.limit),
        judgement.baseline.map(figure).unwrap_or_default(),
    ]
}

pub(super) fn json(conditions: &Conditions, rows: &[Row]) -> Value {
    let describe = |row: &Row| {
        let figures: BTreeMap<_, _> = row
            .metrics()
            .filter_map(|metric| Some((metric, row.spread(metric)?)))
            .collect();
        json!({
            "scenario": row.scenario.name,
            "contender": row.contender,
            "figures": figures,
            "rounds": row.rounds,
            "events_late": row.held_events_back(),
            "failure": row.failure,
        })
    };
    let described: Vec<Value> = rows.iter().map(describe).collect();
    json!({"format": "otela-bench-overhead/1", "conditions": conditions, "rows": described, "targets": judge(rows)})
}

/// A chart of the main figure for each scenario that has something to compare.
pub(super) fn plot(rows: &[Row]) -> String {
    let chart = |rows: &[Row]| {
        let main = metrics(rows).pop_first()?;
        let bar = |row: &Row| {
            let spread = row.spread(main).filter(|_| !row.held_events_back())?;
            let highlighted = row.contender.is_ours() && !row.contender.is_baseline();
            Some(Bar {
                label: row.contender.to_string(),
                value: spread.median,
                range: Some((spread.min, spread.max)),
                highlighted,
            })
        };
        let bars: Vec<Bar> = rows.iter().filter_map(bar).collect();
        (bars.len() > 1).then(|| {
            Chart::bars(
                &format!("{}: {}", rows[0].scenario.title, main.heading()),
                &bars,
            )
        })
    };
    Chart::grid(&by_scenario(rows).filter_map(chart).collect::<Vec<_>>(), 2)
}

#[cfg(test)]
mod tests {
    use super::super::plan::SCENARIOS;
    use super::super::results::{Metric::*, Sample};
    use super::*;
    use crate::samples::assert_holds;

    #[rustfmt::skip]
    const METRICS: [Metric; 15] = [
        Cpu, AddedLatency, MemoryPerStream, MemoryKept, SystemCalls, Allocations, CpuWithWorkers, Rate,
        Busy, MedianLatency, TailLatency, EventDelay, EventGap, MemoryGrowth, IdleMemory,
    ];

    #[test]
    fn the_first_format_is_written_whole() {
        let conditions = Conditions {
            machine: "a machine".to_owned(),
            method: "a method".to_owned(),
            versions: [("nginx".to_owned(), "1.22.1".to_owned())].into(),
            missing_peers: ["haproxy".to_owned()].into(),
            notes: ["a note".to_owned()].into(),
        };
        let row = |contender, rounds, failure: Option<&str>| Row {
            scenario: SCENARIOS.iter().find(|it| it.name == "request-1k").unwrap(),
            contender,
            rounds,
            failure: failure.map(str::to_owned),
        };
        let numbered: Sample = METRICS.into_iter().zip((1..).map(f64::from)).collect();
        let rows = [
            row(Contender::Otela, vec![numbered], None),
            row(Contender::Nginx, vec![[(Cpu, 4.0)].into()], None),
            row(Contender::OtelaMesh, Vec::new(), Some("status 502")),
        ];
        let sample = include_str!("../../samples/overhead-1.json");
        assert_holds(&json(&conditions, &rows), sample);
    }
}
