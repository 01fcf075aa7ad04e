//! Routing counters for each service, in one shard a core so that counting shares no cache line.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use strum::VariantNames;

use crate::Tier;
use crate::resuming::{Interruption, Obstacle};

/// Upper bounds of the histograms, in seconds. Generations take minutes.
pub const DURATION_BUCKETS: [f64; 17] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    1800.0,
];

const STATUSES: std::ops::Range<u16> = 100..600;
/// Failures of later attempts are counted with this one's.
const LAST_COUNTED_ATTEMPT: usize = 16;

/// What the retry loop reports.
#[derive(Clone, Copy, Debug)]
pub enum RetryOutcome {
    /// The attempt with this number, from 1, failed.
    Failed(u32),
    /// A request was answered by an attempt other than its first.
    Succeeded,
    /// A request ran out of attempts or candidates.
    Exhausted,
}

/// A decision of the scheduler that is no failure.
#[derive(Clone, Copy, Debug, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    /// A worker answered "busy".
    Busy,
    /// A request began to wait for a free worker.
    Queued,
    /// A request was also sent to another worker.
    Hedged,
    /// That worker answered first.
    HedgeWon,
    /// The retry budget forbade a retry.
    RetryDenied,
    /// A worker returned a request, because its backlog had grown since it was chosen.
    HandedBack,
}

const TOKEN_KINDS: [&str; 3] = ["prompt", "completion", "cached"];

/// The tokens that a reply reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// In the prompt.
    pub prompt: u32,
    /// Generated.
    pub completion: u32,
    /// Those of the prompt that the engine had cached.
    pub cached: u32,
}

/// Times, in [`DURATION_BUCKETS`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution {
    /// How many were at most each bound; cumulative.
    pub buckets: [u64; DURATION_BUCKETS.len()],
    /// How many there were.
    pub count: u64,
    /// Their total, in seconds.
    pub sum: f64,
}

/// Where the time went until successful replies began. All four count the same requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Starts {
    /// Replies that have had their first token or, if not streamed, their first byte.
    pub count: u64,
    /// The time from their arrival until then, in microseconds.
    pub micros: u64,
    /// The part of it that they spent in the queue.
    pub queue_micros: u64,
    /// The part of it that they spent on the network.
    pub network_micros: u64,
}

#[derive(Debug, Default)]
struct Histogram {
    counts: [Counter; DURATION_BUCKETS.len() + 1],
    micros: Counter,
}

impl Histogram {
    fn record(&self, time: Duration) {
        let seconds = time.as_secs_f64();
        let bucket = DURATION_BUCKETS.iter().position(|bound| seconds <= *bound);
        self.counts[bucket.unwrap_or(DURATION_BUCKETS.len())].add(1);
        self.micros.add(time.as_micros() as u64);
    }

    fn add_to(&self, total: &mut Distribution) {
        let mut so_far = 0;
        for (bucket, counter) in total.buckets.iter_mut().zip(&self.counts) {
            so_far += counter.get();
            *bucket += so_far;
        }
        total.count += so_far + self.counts[DURATION_BUCKETS.len()].get();
        total.sum += self.micros.get() as f64 / 1e6;
    }
}

/// One service's counters.
#[derive(Debug)]
pub struct ServiceStats(Box<[CachePadded<StatsShard>]>);

/// The counters that one core writes.
#[derive(Debug, Default)]
pub struct StatsShard {
    statuses: Statuses,
    durations: Histogram,
    first_tokens: Histogram,
    queue_waits: Histogram,
    /// In the order of the fields of [`Starts`].
    starts: [Counter; 4],
    tiers: [Counter; Tier::ALL.len()],
    tokens: [Counter; TOKEN_KINDS.len()],
    fallbacks: [Counter; 3],
    failed_attempts: [Counter; LAST_COUNTED_ATTEMPT],
    succeeded_after_retry: Counter,
    exhausted: Counter,
    events: [Counter; Event::VARIANTS.len()],
    resumed: [Counter; Interruption::VARIANTS.len()],
    not_resumed: [Counter; Obstacle::VARIANTS.len()],
    resume_pauses: Histogram,
}

/// A service's counters, summed over the cores. Maps hold no zeros.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceTotals {
    /// Finished requests by HTTP status. A reply that was cut counts as 502, a client that left as 499.
    pub requests: BTreeMap<u16, u64>,
    /// From a request's arrival to the end of its reply.
    pub duration: Distribution,
    /// From a streamed request's arrival to its first token, with any wait and retries.
    pub first_token: Distribution,
    /// The waits of the requests that had to queue.
    pub queue_wait: Distribution,
    /// The time until successful replies began, by where it was spent.
    pub starts: Starts,
    /// Answered requests by the tier of their worker: `exact`, `wildcard` or `catch_all`.
    pub tiers: BTreeMap<&'static str, u64>,
    /// Tokens that replies reported: `prompt`, `completion` and `cached`.
    pub tokens: BTreeMap<&'static str, u64>,
    /// Requests by the fallback level that they asked for.
    pub fallbacks: BTreeMap<u8, u64>,
    /// By outcome: a failed attempt's number, `succeeded_after_retry` or `exhausted`.
    pub retries: BTreeMap<String, u64>,
    /// By the name of the [`Event`].
    pub events: BTreeMap<&'static str, u64>,
    /// Moves of a stream to another worker, by the name of the [`Interruption`].
    pub resumed: BTreeMap<&'static str, u64>,
    /// Streams that were cut although resuming is on, by the name of the [`Obstacle`].
    pub not_resumed: BTreeMap<&'static str, u64>,
    /// From noticing that a stream must move until its next leg has opened.
    pub resume_pause: Distribution,
}

#[derive(Debug, Default)]
struct Counter(AtomicU64);

impl Counter {
    /// Only the owning core writes, so no locked instruction is needed.
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug)]
struct Statuses([Counter; (STATUSES.end - STATUSES.start) as usize]);

impl Default for Statuses {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

impl ServiceStats {
    pub(crate) fn new(cores: usize) -> Self {
        Self((0..cores.max(1)).map(|_| CachePadded::default()).collect())
    }

    /// The shard that `core`, and no other, may write.
    pub fn shard(&self, core: usize) -> &StatsShard {
        &self.0[core % self.0.len()]
    }

    pub(crate) fn totals(&self) -> ServiceTotals {
        fn add<K: Ord>(map: &mut BTreeMap<K, u64>, key: K, counter: &Counter) {
            if counter.get() > 0 {
                *map.entry(key).or_default() += counter.get();
            }
        }
        let mut totals = ServiceTotals::default();
        for shard in &self.0 {
            for (status, counter) in STATUSES.zip(&shard.statuses.0) {
                add(&mut totals.requests, status, counter);
            }
            shard.durations.add_to(&mut totals.duration);
            shard.first_tokens.add_to(&mut totals.first_token);
            shard.queue_waits.add_to(&mut totals.queue_wait);
            let [count, total, queue, network] = &shard.starts;
            totals.starts.count += count.get();
            totals.starts.micros += total.get();
            totals.starts.queue_micros += queue.get();
            totals.starts.network_micros += network.get();
            for (tier, counter) in Tier::ALL.into_iter().zip(&shard.tiers) {
                add(&mut totals.tiers, tier.name(), counter);
            }
            for (kind, counter) in TOKEN_KINDS.into_iter().zip(&shard.tokens) {
                add(&mut totals.tokens, kind, counter);
            }
            for (level, counter) in (0..).zip(&shard.fallbacks) {
                add(&mut totals.fallbacks, level, counter);
            }
            for (attempt, counter) in (1..).zip(&shard.failed_attempts) {
                add(&mut totals.retries, u32::to_string(&attempt), counter);
            }
            let recovered = &shard.succeeded_after_retry;
            add(
                &mut totals.retries,
                "succeeded_after_retry".into(),
                recovered,
            );
            add(&mut totals.retries, "exhausted".into(), &shard.exhausted);
            for (name, counter) in Event::VARIANTS.iter().zip(&shard.events) {
                add(&mut totals.events, *name, counter);
            }
            for (name, counter) in Interruption::VARIANTS.iter().zip(&shard.resumed) {
                add(&mut totals.resumed, *name, counter);
            }
            for (name, counter) in Obstacle::VARIANTS.iter().zip(&shard.not_resumed) {
                add(&mut totals.not_resumed, *name, counter);
            }
            shard.resume_pauses.add_to(&mut totals.resume_pause);
        }
        totals
    }
}

impl StatsShard {
    /// Counts a dispatched request that has ended.
    pub fn record_request(&self, status: u16, fallback: Tier, took: Duration) {
        let status = status.clamp(STATUSES.start, STATUSES.end - 1);
        self.statuses.0[usize::from(status - STATUSES.start)].add(1);
        self.durations.record(took);
        self.fallbacks[fallback as usize].add(1);
    }

    /// Counts a streamed request's first token.
    pub fn record_first_token(&self, after: Duration) {
        self.first_tokens.record(after);
    }

    /// Counts a request's whole time in the queue.
    pub fn record_queue_wait(&self, waited: Duration) {
        self.queue_waits.record(waited);
    }

    /// Counts a successful reply that began `total` after its request arrived.
    pub fn record_start(&self, total: Duration, queued: Duration, network: Duration) {
        let [count, times @ ..] = &self.starts;
        for (counter, time) in times.iter().zip([total, queued, network]) {
            counter.add(time.as_micros() as u64);
        }
        count.add(1);
    }

    /// Counts a reply by the tier of its worker.
    pub fn record_tier(&self, tier: Tier) {
        self.tiers[tier as usize].add(1);
    }

    /// Counts what a reply reported.
    pub fn record_usage(&self, usage: Usage) {
        let amounts = [usage.prompt, usage.completion, usage.cached];
        for (counter, amount) in self.tokens.iter().zip(amounts) {
            counter.add(amount.into());
        }
    }

    /// Counts a decision of the scheduler.
    pub fn record_event(&self, event: Event) {
        self.events[event as usize].add(1);
    }

    /// Counts a stream's move to another worker.
    pub fn record_resumed(&self, cause: Interruption, pause: Duration) {
        self.resumed[cause as usize].add(1);
        self.resume_pauses.record(pause);
    }

    /// Counts a stream that was cut, and could not move.
    pub fn record_not_resumed(&self, obstacle: Obstacle) {
        self.not_resumed[obstacle as usize].add(1);
    }

    /// Counts a step of the retry loop.
    pub fn record_retry(&self, outcome: RetryOutcome) {
        match outcome {
            RetryOutcome::Failed(attempt) => {
                &self.failed_attempts[(attempt as usize).clamp(1, LAST_COUNTED_ATTEMPT) - 1]
            }
            RetryOutcome::Succeeded => &self.succeeded_after_retry,
            RetryOutcome::Exhausted => &self.exhausted,
        }
        .add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_sum_the_cores_and_buckets_are_cumulative() {
        let stats = ServiceStats::new(2);
        let (first, second) = (stats.shard(0), stats.shard(1));
        first.record_request(200, Tier::Exact, Duration::from_millis(5));
        second.record_request(200, Tier::CatchAll, Duration::from_millis(20));
        second.record_request(502, Tier::Exact, Duration::from_secs(3600));
        first.record_retry(RetryOutcome::Failed(1));
        second.record_retry(RetryOutcome::Exhausted);

        let totals = stats.totals();
        assert_eq!(totals.requests, [(200, 2), (502, 1)].into());
        assert_eq!(totals.duration.buckets[..3], [1, 1, 2]);
        assert_eq!(totals.duration.buckets.last(), Some(&2));
        assert_eq!(totals.duration.count, 3);
        assert!((totals.duration.sum - 3600.025).abs() < 1e-6);
        assert_eq!(totals.fallbacks, [(0, 2), (2, 1)].into());
        let retries = [("1".to_owned(), 1), ("exhausted".to_owned(), 1)];
        assert_eq!(totals.retries, retries.into());
    }
}
