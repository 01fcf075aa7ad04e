//! The figures of a run, judged against the project's targets.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::FEW_WORKERS;
use crate::spread::Spread;
use crate::system::machine;
use crate::table::{Table, figure, remarks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Figure {
    Start,
    Healthy,
    Leave,
    LeaveFailures,
    Loss,
    LossFailures,
    FreshHead,
    FewWorkersTraffic,
    Traffic,
    HeadMemory,
    HeadCpu,
}

/// Each figure with its title, unit and limit.
#[rustfmt::skip]
const TARGETS: [(Figure, &str, &str, f64); 11] = [
    (Figure::Start,             "worker started -> routable on every head",   "s",           1.0),
    (Figure::Healthy,           "engine healthy -> routable on every head",   "s",           1.0),
    (Figure::Leave,             "graceful leave -> no new request",           "s",           0.5),
    (Figure::LeaveFailures,     "graceful leave: failed",                     "requests",    0.0),
    (Figure::Loss,              "silent loss -> unlisted, requests retried",  "s",           6.0),
    (Figure::LossFailures,      "silent loss: failed",                        "requests",    0.0),
    (Figure::FreshHead,         "fresh head -> full table",                   "s",           5.0),
    (Figure::FewWorkersTraffic, "idle traffic a worker, among 50",            "B/s",         600.0),
    (Figure::Traffic,           "idle traffic a worker",                      "B/s",         600.0),
    (Figure::HeadMemory,        "idle head: memory",                          "MiB",         300.0),
    (Figure::HeadCpu,           "idle head: CPU",                             "% of a core", 10.0),
];

/// Above this many workers, a head has the limits that were set for 4,000.
const MANY_WORKERS: usize = 1000;

pub(super) struct Results {
    workers: usize,
    rounds: BTreeMap<Figure, Vec<f64>>,
    pub(super) notes: Vec<String>,
    /// Why the run ended early.
    pub(super) failure: Option<String>,
}

#[derive(Serialize)]
struct Judgement<'a> {
    figure: Figure,
    title: &'static str,
    unit: &'static str,
    limit: f64,
    rounds: &'a [f64],
    median: Option<f64>,
    worst: Option<f64>,
    /// `None` if it was not measured.
    met: Option<bool>,
}

impl Results {
    pub(super) fn new(workers: usize) -> Self {
        let mut notes = Vec::new();
        if cfg!(debug_assertions) {
            notes.push("this is a debug build, which is many times slower".to_owned());
        }
        Self {
            workers,
            rounds: BTreeMap::new(),
            notes,
            failure: None,
        }
    }

    pub(super) fn add(&mut self, figure: Figure, value: impl Into<Option<f64>>) {
        self.rounds.entry(figure).or_default().extend(value.into());
    }

    pub(super) fn is_failure(&self) -> bool {
        let counts = [Figure::LeaveFailures, Figure::LossFailures];
        let mut failed = counts.iter().filter_map(|it| self.rounds.get(it)).flatten();
        self.failure.is_some() || failed.any(|requests| *requests > 0.0)
    }

    fn judge(&self) -> impl Iterator<Item = Judgement<'_>> {
        let applies = |figure| figure != Figure::FewWorkersTraffic || self.workers > FEW_WORKERS;
        let targets = TARGETS.into_iter().filter(move |target| applies(target.0));
        targets.map(|(figure, title, unit, limit)| {
            let limit = match (figure, self.workers > MANY_WORKERS) {
                (Figure::FreshHead | Figure::HeadCpu, true) => 20.0,
                (Figure::HeadMemory, true) => 400.0,
                _ => limit,
            };
            let rounds = self.rounds.get(&figure).map_or(&[][..], Vec::as_slice);
            let spread = Spread::of(rounds.iter().copied());
            let worst = spread.map(|spread| spread.max);
            Judgement {
                figure,
                title,
                unit,
                limit,
                rounds,
                median: spread.map(|spread| spread.median),
                worst,
                met: worst.map(|worst| worst <= limit),
            }
        })
    }

    pub(super) fn text(&self) -> String {
        let heading = ["verdict", "figure", "unit", "median", "worst", "limit"];
        let mut lines = Vec::new();
        for it in self.judge() {
            let verdict = match it.met {
                Some(true) => "met",
                Some(false) => "MISSED",
                None => "not measured",
            };
            let numbers = [it.median, it.worst, Some(it.limit)]
                .map(|number| number.map(figure).unwrap_or_default());
            lines.push([[verdict, it.title, it.unit].map(String::from), numbers].concat());
        }
        let mut out = format!(
            "{}\n2 heads and {} workers\n\n{}\n",
            machine(),
            self.workers,
            Table::new(3, &heading, lines)
        );
        out += "A request's cost over the mesh: otela bench overhead --scenario request-1k\n";
        out + &remarks("Note", &self.notes) + &remarks("FAILED", &self.failure)
    }

    pub(super) fn json(&self) -> Value {
        json!({
            "format": "otela-bench-mesh/1",
            "machine": machine(),
            "workers": self.workers,
            "figures": self.judge().collect::<Vec<_>>(),
            "notes": self.notes,
            "failure": self.failure,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::assert_holds;

    #[test]
    fn the_first_format_is_written_whole() {
        let mut results = Results::new(60);
        for (figure, ..) in TARGETS {
            results.rounds.insert(figure, vec![0.25, 0.125, 0.375]);
        }
        results.notes.push("a note".to_owned());
        results.failure = Some("interrupted".to_owned());
        assert_holds(&results.json(), include_str!("../../samples/mesh-1.json"));
    }

    #[test]
    fn the_worst_round_is_judged_and_only_a_failed_request_fails_the_run() {
        let mut results = Results::new(10);
        for seconds in [0.1, 1.5, 0.2] {
            results.add(Figure::Start, seconds);
        }
        results.add(Figure::Healthy, 1.0);
        results.add(Figure::Leave, None);
        let verdicts = results.judge().map(|it| (it.median, it.met)).take(3);
        assert!(verdicts.eq([
            (Some(0.2), Some(false)),
            (Some(1.0), Some(true)),
            (None, None)
        ]));

        results.add(Figure::LossFailures, 0.0);
        assert!(!results.is_failure());
        results.add(Figure::LossFailures, 1.0);
        assert!(results.is_failure());
    }
}
