//! The figures of a run, round by round, and what can be said from them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::plan::{Contender, Scenario};
use crate::spread::Spread;

/// In the order of a table's columns. The first that a scenario has is its main figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Metric {
    #[serde(rename = "cpu_us")]
    Cpu,
    #[serde(rename = "added_latency_us")]
    AddedLatency,
    #[serde(rename = "kib_per_stream")]
    MemoryPerStream,
    #[serde(rename = "memory_kept_percent")]
    MemoryKept,
    #[serde(rename = "system_calls")]
    SystemCalls,
    #[serde(rename = "allocations")]
    Allocations,
    #[serde(rename = "instructions")]
    Instructions,
    #[serde(rename = "cpu_with_workers_us")]
    CpuWithWorkers,
    #[serde(rename = "per_second")]
    Rate,
    #[serde(rename = "busy_percent")]
    Busy,
    #[serde(rename = "latency_p50_us")]
    MedianLatency,
    #[serde(rename = "latency_p99_us")]
    TailLatency,
    #[serde(rename = "event_delay_p50_ms")]
    EventDelay,
    #[serde(rename = "event_gap_p99_ms")]
    EventGap,
    #[serde(rename = "memory_growth_mib")]
    MemoryGrowth,
    #[serde(rename = "idle_memory_mib")]
    IdleMemory,
}

impl Metric {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Cpu => "CPU µs",
            Self::AddedLatency => "added µs",
            Self::MemoryPerStream => "KiB a stream",
            Self::MemoryKept => "% kept",
            Self::SystemCalls => "system calls",
            Self::Allocations => "allocations",
            Self::Instructions => "instructions",
            Self::CpuWithWorkers => "with workers",
            Self::Rate => "a second",
            Self::Busy => "% busy",
            Self::MedianLatency => "p50 µs",
            Self::TailLatency => "p99 µs",
            Self::EventDelay => "delay p50 ms",
            Self::EventGap => "gap p99 ms",
            Self::MemoryGrowth => "grew MiB",
            Self::IdleMemory => "idle MiB",
        }
    }
}

pub(super) type Sample = BTreeMap<Metric, f64>;

/// One contender in one scenario.
#[derive(Debug)]
pub(super) struct Row {
    pub(super) scenario: &'static Scenario,
    pub(super) contender: Contender,
    pub(super) rounds: Vec<Sample>,
    /// The first wrong reply or crash. One is enough to void the row.
    pub(super) failure: Option<String>,
}

impl Row {
    pub(super) fn spread(&self, metric: Metric) -> Option<Spread> {
        let values = self.rounds.iter().filter_map(|round| round.get(&metric));
        Spread::of(values.copied()).filter(|_| self.failure.is_none())
    }

    pub(super) fn median(&self, metric: Metric) -> Option<f64> {
        self.spread(metric).map(|spread| spread.median)
    }

    pub(super) fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.rounds.iter().flat_map(Sample::keys).copied()
    }

    /// Whether events came late or in clumps, which saves a proxy work at its users' expense.
    pub(super) fn held_events_back(&self) -> bool {
        let Some(interval) = self.scenario.work.event_interval else {
            return false;
        };
        let exceeds = |metric, intervals: f64| {
            self.median(metric) > Some(intervals * 1e3 * interval.as_secs_f64())
        };
        exceeds(Metric::EventDelay, 0.2) || exceeds(Metric::EventGap, 3.0)
    }
}

/// Takes the backend's own latency off each contender's, round by round.
pub(super) fn subtract_direct_latency(rows: &mut [Row]) {
    let Some(direct) = rows.iter().find(|row| row.contender == Contender::Direct) else {
        return;
    };
    let floors: Vec<f64> = direct
        .rounds
        .iter()
        .filter_map(|round| round.get(&Metric::MedianLatency).copied())
        .collect();
    for row in rows
        .iter_mut()
        .filter(|row| row.contender != Contender::Direct)
    {
        for (round, floor) in row.rounds.iter_mut().zip(&floors) {
            if let Some(latency) = round.get(&Metric::MedianLatency) {
                round.insert(Metric::AddedLatency, latency - floor);
            }
        }
    }
}
