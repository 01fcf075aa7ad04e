//! The mean of the last minute's times, which all threads add to without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::SECOND;

const PARTS: u64 = 6;
const PART: u64 = 10 * SECOND;

/// Times and moments are in [`ticks`](crate::ticks). A race can lose a sample, and nothing more.
#[derive(Debug, Default)]
pub struct RecentMean([Part; PARTS as usize]);

#[derive(Debug, Default)]
struct Part {
    number: AtomicU64,
    count: AtomicU64,
    sum: AtomicU64,
}

impl RecentMean {
    /// Adds a sample.
    pub fn add(&self, time: u64, now: u64) {
        let number = now / PART;
        let part = &self.0[(number % PARTS) as usize];
        if part.number.swap(number, Relaxed) != number {
            part.count.store(0, Relaxed);
            part.sum.store(0, Relaxed);
        }
        part.count.fetch_add(1, Relaxed);
        part.sum.fetch_add(time, Relaxed);
    }

    /// `None` if the last minute had no sample.
    pub fn get(&self, now: u64) -> Option<Duration> {
        let (count, sum) = self.totals(now);
        sum.checked_div(count).map(Duration::from_nanos)
    }

    /// The number of samples, and their sum.
    fn totals(&self, now: u64) -> (u64, u64) {
        let recent = self
            .0
            .iter()
            .filter(|part| part.number.load(Relaxed) + PARTS > now / PART);
        recent.fold((0, 0_u64), |(count, sum), part| {
            (
                count + part.count.load(Relaxed),
                sum.saturating_add(part.sum.load(Relaxed)),
            )
        })
    }
}

/// How often something has happened in the last minute.
#[derive(Debug, Default)]
pub struct RecentCount(RecentMean);

impl RecentCount {
    /// Counts one more.
    pub fn add(&self, now: u64) {
        self.0.add(0, now);
    }

    /// The count.
    pub fn get(&self, now: u64) -> u64 {
        self.0.totals(now).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_weigh_alike_and_are_gone_after_a_minute() {
        let mean = RecentMean::default();
        let at = |second: u64| mean.get(second * SECOND).map(|mean| mean.as_secs());
        assert_eq!(at(0), None);
        mean.add(SECOND, 5 * SECOND);
        mean.add(9 * SECOND, 35 * SECOND);
        assert_eq!([at(40), at(65), at(95)], [Some(5), Some(9), None]);
        mean.add(2 * SECOND, 125 * SECOND);
        assert_eq!(at(125), Some(2));
    }
}
