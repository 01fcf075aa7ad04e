//! The results of a run, which are also its JSON file. Times are in milliseconds.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::outcome::Outcome;
use crate::error::{Context, Error, Result};

pub(super) const FORMAT: &str = "otela-bench-run/1";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) format: String,
    pub(super) started: String,
    pub(super) url: String,
    pub(super) model: String,
    pub(super) workload: String,
    pub(super) seed: u32,
    pub(super) target: Target,
    pub(super) interrupted: bool,
    /// One, or those of a sweep or of several policies, in the order that they ran.
    pub(super) steps: Vec<Step>,
    /// The highest rate that a sweep's steps served well, if a higher one was served badly.
    pub(super) knee: Option<f64>,
    /// What ended it early, such as a bad record.
    pub(super) failure: Option<String>,
    /// Those that are about no one step.
    #[serde(default)]
    pub(super) warnings: Vec<String>,
    #[serde(default)]
    pub(super) thresholds: Vec<Verdict>,
}

impl Run {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        const NOT_OURS: &str = "not a file from `otela bench run --json`";
        let text = otela_common::decode_text(bytes).context(NOT_OURS)?;
        let value: Value = serde_json::from_str(&text).context(NOT_OURS)?;
        let complaint = match value["format"].as_str() {
            Some(FORMAT) => return serde_json::from_str(&text).context("damaged"),
            Some(other) if other.starts_with("otela-bench-run/") => format!(
                "its format is {other:?} and this release reads {FORMAT:?}; use a newer otela"
            ),
            Some(other) => format!("{NOT_OURS}: its format is {other:?}"),
            None => NOT_OURS.to_owned(),
        };
        Err(Error::new(complaint))
    }

    /// The step that stands for the run: in a sweep, the fastest that was served well.
    pub(super) fn main_step(&self) -> Option<&Step> {
        self.steps
            .iter()
            .rfind(|step| step.served_well == Some(true))
            .or(self.steps.first())
    }

    pub(super) fn is_sweep(&self) -> bool {
        self.steps.len() > 1 && self.steps[0].policy.is_none()
    }

    /// The steps that its figures come from: one for each policy, or the main one.
    pub(super) fn results(&self) -> Vec<&Step> {
        match self.is_sweep() {
            true => Vec::from_iter(self.main_step()),
            false => Vec::from_iter(&self.steps),
        }
    }
}

/// Whether a run kept to a threshold.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) threshold: String,
    pub(super) policy: Option<String>,
    /// Absent if the run has no such figure.
    pub(super) measured: Option<f64>,
    pub(super) unit: String,
    pub(super) held: bool,
}

/// What a request must achieve to count towards goodput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) first_token_ms: Option<f64>,
    pub(super) per_token_ms: Option<f64>,
    pub(super) total_ms: Option<f64>,
}

impl Target {
    pub(super) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn is_met_by(&self, outcome: &Outcome) -> bool {
        let within = |limit: Option<f64>, time| limit.is_none_or(|limit| millis(time) <= limit);
        // A whole reply brings its first token at its end. A stream may never bring one.
        let otherwise = if outcome.streamed {
            Duration::MAX
        } else {
            outcome.total
        };
        within(
            self.first_token_ms,
            outcome.first_token().unwrap_or(otherwise),
        ) && within(self.per_token_ms, outcome.most_per_token())
            && within(self.total_ms, outcome.total)
    }
}

pub(super) fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// One load, from its first request to its last reply. Rates, tokens and times cover successful requests only.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) load: String,
    pub(super) policy: Option<String>,
    pub(super) offered_rate: Option<f64>,
    /// A sweep's verdict.
    pub(super) served_well: Option<bool>,
    pub(super) seconds: f64,
    #[serde(flatten)]
    pub(super) all: Group,
    /// Still open when the run was interrupted.
    pub(super) unfinished: u64,
    /// Sent again on a new connection, because the server had closed a pooled one.
    pub(super) resent: u64,
    pub(super) requests_per_second: f64,
    pub(super) prompt_tokens_per_second: f64,
    pub(super) output_tokens_per_second: f64,
    pub(super) within_target: Option<u64>,
    pub(super) goodput_per_second: Option<f64>,
    /// Between events with content.
    pub(super) inter_token_ms: Option<Distribution>,
    /// Each request's mean for a token after its first.
    pub(super) per_token_ms: Option<Distribution>,
    pub(super) errors: Vec<ErrorCount>,
    pub(super) workers: Vec<Named>,
    #[serde(default)]
    pub(super) models: Vec<Named>,
    pub(super) timeline: Vec<Period>,
    pub(super) warnings: Vec<String>,
}

impl Step {
    pub(super) fn ended(&self) -> u64 {
        self.all.succeeded + self.all.failed
    }

    /// Of the requests that ended.
    pub(super) fn percent(&self, count: u64) -> f64 {
        100.0 * count as f64 / self.ended().max(1) as f64
    }

    /// Its load, and its policy if it has one.
    pub(super) fn name(&self) -> String {
        let policy = self.policy.as_ref().map(|it| format!(" under {it}"));
        self.load.clone() + &policy.unwrap_or_default()
    }

    pub(super) fn latencies(&self) -> [(&'static str, Option<&Distribution>); 4] {
        [
            ("first token", self.all.first_token_ms.as_ref()),
            ("inter-token", self.inter_token_ms.as_ref()),
            ("per token", self.per_token_ms.as_ref()),
            ("total", self.all.total_ms.as_ref()),
        ]
    }
}

/// Figures for all requests, or for those of one worker or model.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Group {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) prompt_tokens: u64,
    pub(super) output_tokens: u64,
    /// Of the prompt tokens; absent if the engine never said.
    pub(super) cached_share: Option<f64>,
    pub(super) first_token_ms: Option<Distribution>,
    pub(super) total_ms: Option<Distribution>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
    /// What a worker calls itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) label: Option<String>,
    #[serde(flatten)]
    pub(super) group: Group,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ErrorCount {
    pub(super) cause: String,
    pub(super) count: u64,
    pub(super) example: String,
}

/// The requests that ended in one stretch of a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Period {
    pub(super) end_seconds: f64,
    pub(super) requests_per_second: f64,
    pub(super) errors_per_second: f64,
    pub(super) mean_total_ms: Option<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Distribution {
    pub(super) mean: f64,
    pub(super) p50: f64,
    pub(super) p90: f64,
    pub(super) p99: f64,
    pub(super) p99_9: f64,
    pub(super) max: f64,
    /// Every whole percentile, for plots.
    #[serde(skip)]
    pub(super) curve: Vec<(f64, f64)>,
}

impl Distribution {
    pub(super) const NAMES: [&str; 6] = ["mean", "p50", "p90", "p99", "p99.9", "max"];

    pub(super) fn of(micros: &Histogram<u64>) -> Option<Self> {
        let at = |percentile| micros.value_at_percentile(percentile) as f64 / 1e3;
        (!micros.is_empty()).then(|| Self {
            mean: micros.mean() / 1e3,
            p50: at(50.0),
            p90: at(90.0),
            p99: at(99.0),
            p99_9: at(99.9),
            max: at(100.0),
            curve: (0..=100)
                .map(f64::from)
                .map(|percentile| (percentile, at(percentile)))
                .collect(),
        })
    }

    pub(super) fn values(&self) -> [f64; 6] {
        [
            self.mean, self.p50, self.p90, self.p99, self.p99_9, self.max,
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::assert_holds;

    const SAMPLE: &str = include_str!("../../samples/run-1.json");

    #[test]
    fn the_first_format_is_read_and_written_whole() {
        let run = Run::parse(SAMPLE.as_bytes()).unwrap();
        assert_holds(&serde_json::to_value(run).unwrap(), SAMPLE);
    }

    #[test]
    fn a_newer_format_and_another_benchmarks_are_refused() {
        for (format, complaint) in [
            ("otela-bench-run/2", "use a newer otela"),
            ("otela-bench-mesh/1", "not a file from `otela bench run"),
        ] {
            let text = SAMPLE.replace(FORMAT, format);
            let error = Run::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(
                error.contains(format) && error.contains(complaint),
                "{error}"
            );
        }
    }

    #[test]
    fn the_per_token_target_counts_tokens_and_for_a_reply_in_one_piece_its_whole_time() {
        let target = Target {
            per_token_ms: Some(15.0),
            ..Target::default()
        };
        for (tokens, events, is_met) in [
            (60, &[400, 800, 1200][..], false),
            (60, &[1000, 1200, 1400], true),
            (60, &[1200], false),
            (60, &[600], true),
            (1, &[1200], true),
        ] {
            let mut outcome = Outcome {
                token_times: events.iter().copied().map(Duration::from_millis).collect(),
                first_size: 1,
                size: events.len() as u64,
                total: Duration::from_millis(events[events.len() - 1]),
                ..Outcome::default()
            };
            outcome.usage.output = Some(tokens);
            assert_eq!(target.is_met_by(&outcome), is_met, "{tokens} at {events:?}");
        }
    }

    #[test]
    fn a_stream_without_a_token_misses_the_first_token_target() {
        let target = Target {
            first_token_ms: Some(100.0),
            ..Target::default()
        };
        let reply = |streamed| Outcome {
            streamed,
            ..Outcome::default()
        };
        assert!(!target.is_met_by(&reply(true)));
        assert!(target.is_met_by(&reply(false)));
        assert!(Target::default().is_met_by(&reply(true)));
    }
}
