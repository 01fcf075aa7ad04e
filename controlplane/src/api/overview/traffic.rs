//! Turns counters that only rise into the traffic of the last minutes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use otela_common::{ControlSide, Demand, ServiceTotals};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::millis;

pub(super) const STEP: Duration = Duration::from_secs(2);
pub(super) const HISTORY: Duration = Duration::from_secs(180);
pub(super) const RECENT: Duration = Duration::from_secs(60);
const HISTORY_STEPS: usize = (HISTORY.as_secs() / STEP.as_secs()) as usize;
const RECENT_STEPS: usize = (RECENT.as_secs() / STEP.as_secs()) as usize;

/// What is counted. Times are sums, in microseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Counter {
    Service(String, Figure),
    TurnedAway,
    Refusals(&'static str),
    /// By service and reason.
    NotResumed(String, &'static str),
    /// By service and identity group.
    GroupRequests(String, String),
    GroupRefused(String, String),
    /// What its requests have spent in the queue together. A reading has the queue's length instead.
    GroupWait(String, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Figure {
    Requests,
    Errors,
    Tokens,
    Starts,
    StartTime,
    QueueTime,
    NetworkTime,
    Moves,
    PauseTime,
}

/// Every counter at one moment.
pub(super) struct Reading {
    at: Instant,
    counts: BTreeMap<Counter, u64>,
}

impl Reading {
    pub(super) fn take(side: &ControlSide, demand: &Demand) -> Self {
        let mut counts = BTreeMap::new();
        for (service, totals) in side.service_totals() {
            let named = |(figure, count)| (Counter::Service(service.clone(), figure), count);
            counts.extend(figures(&totals).map(named));
            for (reason, count) in totals.not_resumed {
                counts.insert(Counter::NotResumed(service.clone(), reason), count);
            }
        }
        for it in &demand.groups {
            let of_group = |counter: fn(_, _) -> _| counter(it.service.clone(), it.group.clone());
            counts.insert(of_group(Counter::GroupRequests), it.requests);
            counts.insert(of_group(Counter::GroupRefused), it.refused);
            counts.insert(of_group(Counter::GroupWait), it.queued.into());
        }
        let node = side.counters();
        counts.insert(Counter::TurnedAway, node.turned_away.load(Relaxed));
        let refusals = node.refusals().into_iter();
        counts.extend(refusals.map(|(cause, count)| (Counter::Refusals(cause), count)));
        Self {
            at: Instant::now(),
            counts,
        }
    }

    fn since(&self, earlier: &Self) -> Window {
        let length = self.at.saturating_duration_since(earlier.at);
        let rises = self.counts.iter().filter_map(|(counter, now)| {
            let before = earlier.counts.get(counter).unwrap_or(&0);
            let rise = match counter {
                Counter::GroupWait(..) => now.min(before) * length.as_micros() as u64,
                // A group that nobody offered for a moment starts from zero again.
                _ => now.checked_sub(*before).unwrap_or(*now),
            };
            (rise > 0).then(|| (counter.clone(), rise))
        });
        Window {
            length,
            counts: rises.collect(),
        }
    }
}

fn figures(totals: &ServiceTotals) -> [(Figure, u64); 9] {
    let failed = totals.requests.range(500..).map(|(_, count)| count);
    let tokens = totals.tokens.get("completion").copied();
    [
        (Figure::Requests, totals.requests.values().sum()),
        (Figure::Errors, failed.sum()),
        (Figure::Tokens, tokens.unwrap_or(0)),
        (Figure::Starts, totals.starts.count),
        (Figure::StartTime, totals.starts.micros),
        (Figure::QueueTime, totals.starts.queue_micros),
        (Figure::NetworkTime, totals.starts.network_micros),
        (Figure::Moves, totals.resume_pause.count),
        (Figure::PauseTime, (totals.resume_pause.sum * 1e6) as u64),
    ]
}

/// What was counted in a span of time. It holds no zeros.
pub(super) struct Window {
    length: Duration,
    counts: BTreeMap<Counter, u64>,
}

impl Window {
    fn extend(mut self, other: &Self) -> Self {
        self.length += other.length;
        for (counter, count) in &other.counts {
            *self.counts.entry(counter.clone()).or_default() += count;
        }
        self
    }

    fn get(&self, counter: &Counter) -> u64 {
        self.counts.get(counter).copied().unwrap_or(0)
    }

    /// A group's requests a second, and how many were refused.
    pub(super) fn group(&self, service: &str, group: &str) -> (f64, u64) {
        let requests = self.get(&Counter::GroupRequests(service.into(), group.into()));
        let rate = requests as f64 / self.length.as_secs_f64().max(1.0);
        let refused = Counter::GroupRefused(service.into(), group.into());
        (rate, self.get(&refused))
    }

    /// The seconds that a group's requests have spent in the queue together, also those that are still there.
    pub(super) fn waited(&self, service: &str, group: &str) -> f64 {
        self.get(&Counter::GroupWait(service.into(), group.into())) as f64 / 1e6
    }

    /// The requests that have had their first token.
    pub(super) fn starts(&self) -> u64 {
        self.sum(Figure::Starts)
    }

    pub(super) fn refusals(&self) -> BTreeMap<&'static str, u64> {
        let by_cause = self.counts.iter().filter_map(|entry| match entry {
            (Counter::Refusals(cause), count) => Some((*cause, *count)),
            _ => None,
        });
        by_cause.collect()
    }

    /// Over all services.
    fn sum(&self, figure: Figure) -> u64 {
        let is_meant = |it: &Counter| matches!(it, Counter::Service(_, it) if *it == figure);
        let counts = self.counts.iter().filter(|(counter, _)| is_meant(counter));
        counts.map(|(_, count)| count).sum()
    }

    pub(super) fn resuming(&self) -> Resuming {
        let mut not_resumed = BTreeMap::new();
        for (counter, count) in &self.counts {
            if let Counter::NotResumed(_, reason) = counter {
                *not_resumed.entry(reason.to_string()).or_default() += count;
            }
        }
        let resumed = self.sum(Figure::Moves);
        let pause = self.sum(Figure::PauseTime).checked_div(resumed);
        Resuming {
            resumed,
            pause_ms: pause.map(|micros| millis(Duration::from_micros(micros))),
            not_resumed,
        }
    }

    pub(super) fn traffic(&self) -> Traffic {
        let count = |figure| self.sum(figure);
        let turned_away = self.get(&Counter::TurnedAway);
        let mean = |figure| count(figure).checked_div(count(Figure::Starts));
        let first_token = mean(Figure::StartTime).map(|total| {
            // The sums are not read at one instant, so a part must be kept within the whole.
            let queue = mean(Figure::QueueTime).unwrap_or(0).min(total);
            let network = mean(Figure::NetworkTime).unwrap_or(0).min(total - queue);
            let in_millis = |micros| millis(Duration::from_micros(micros));
            FirstToken {
                mean_ms: in_millis(total),
                queue_ms: in_millis(queue),
                network_ms: in_millis(network),
                engine_ms: in_millis(total - queue - network),
            }
        });
        Traffic {
            seconds: self.length.as_millis() as f64 / 1000.0,
            requests: count(Figure::Requests) + turned_away,
            errors: count(Figure::Errors) + turned_away,
            tokens: count(Figure::Tokens),
            first_token,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Traffic {
    pub seconds: f64,
    pub requests: u64,
    pub errors: u64,
    pub tokens: u64,
    pub first_token: Option<FirstToken>,
}

/// Streams that moved to another worker with their mean pause, and by reason those that were cut.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Resuming {
    pub resumed: u64,
    pub pause_ms: Option<f64>,
    pub not_resumed: BTreeMap<String, u64>,
}

/// A mean time, and the three parts that add up to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FirstToken {
    pub mean_ms: f64,
    pub queue_ms: f64,
    pub network_ms: f64,
    pub engine_ms: f64,
}

pub(super) struct Log {
    last: Reading,
    recent: VecDeque<Window>,
    history: VecDeque<Traffic>,
}

impl Log {
    pub(super) fn new(first: Reading) -> Self {
        Self {
            last: first,
            recent: VecDeque::new(),
            history: VecDeque::new(),
        }
    }

    pub(super) fn record(&mut self, reading: Reading) {
        let step = reading.since(&self.last);
        self.last = reading;
        if self.history.len() == HISTORY_STEPS {
            self.history.pop_front();
        }
        self.history.push_back(step.traffic());
        if self.recent.len() == RECENT_STEPS {
            self.recent.pop_front();
        }
        self.recent.push_back(step);
    }

    /// The last minute, up to `now`.
    pub(super) fn recent(&self, now: &Reading) -> Window {
        (self.recent.iter()).fold(now.since(&self.last), Window::extend)
    }

    /// Oldest first.
    pub(super) fn history(&self) -> Vec<Traffic> {
        self.history.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn llm(figure: Figure) -> Counter {
        Counter::Service("llm".into(), figure)
    }

    fn reading(at: Instant, counts: impl IntoIterator<Item = (Counter, u64)>) -> Reading {
        let counts = counts.into_iter().collect();
        Reading { at, counts }
    }

    #[test]
    fn a_burst_leaves_the_last_minute_and_then_the_history() {
        let start = Instant::now();
        let after = |steps: u32| reading(start + STEP * steps, [(llm(Figure::Requests), 7)]);
        let mut log = Log::new(reading(start, []));
        assert_eq!(log.recent(&after(1)).traffic().requests, 7);
        for step in 1..=200 {
            log.record(after(step));
            let (recent, history) = (log.recent(&after(step)).traffic(), log.history());
            let plotted: u64 = history.iter().map(|it| it.requests).sum();
            assert_eq!(recent.requests, if step <= 30 { 7 } else { 0 });
            assert_eq!(recent.seconds, f64::from(step.min(30) * 2));
            assert_eq!(plotted, if step <= 90 { 7 } else { 0 });
        }
    }

    #[test]
    fn a_counter_that_starts_again_is_not_a_negative_rate() {
        let (start, group) = (
            Instant::now(),
            Counter::GroupRequests("llm".into(), "all".into()),
        );
        let log = Log::new(reading(start, [(group.clone(), 500)]));
        let window = log.recent(&reading(start + STEP, [(group, 6)]));
        assert_eq!(window.group("llm", "all"), (3.0, 0));
    }

    #[test]
    fn the_parts_add_up_even_if_one_was_read_late() {
        let start = Instant::now();
        let split = |network| {
            let counts = [
                (llm(Figure::Starts), 2),
                (llm(Figure::StartTime), 200_000),
                (llm(Figure::QueueTime), 60_000),
                (llm(Figure::NetworkTime), network),
            ];
            let window = reading(start + STEP, counts).since(&reading(start, []));
            let it = window.traffic().first_token.unwrap();
            [it.mean_ms, it.queue_ms, it.network_ms, it.engine_ms]
        };
        assert_eq!(split(20_000), [100.0, 30.0, 10.0, 60.0]);
        assert_eq!(split(900_000), [100.0, 30.0, 70.0, 0.0]);
    }
}
