//! How many requests a closed loop really kept open. Pure; times count from the step's start.

use std::collections::VecDeque;
use std::time::Duration;

const ENOUGH: f64 = 0.9;

#[derive(Default)]
pub(super) struct Occupancy {
    wanted: usize,
    open_time: Duration,
    last_sent: Duration,
    first_end: Option<Duration>,
    /// Only the last `wanted` requests can end after the last was sent.
    last_ends: VecDeque<Duration>,
}

impl Occupancy {
    pub(super) fn new(wanted: usize) -> Self {
        Self {
            wanted,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, sent: Duration, length: Duration) {
        let end = sent + length;
        self.open_time += length;
        self.last_sent = self.last_sent.max(sent);
        self.first_end = Some(self.first_end.map_or(end, |first| first.min(end)));
        if self.last_ends.len() == self.wanted {
            self.last_ends.pop_front();
        }
        self.last_ends.push_back(end);
    }

    /// Judges the time until the last request was sent, or the first ended if that is later.
    /// After that the number must fall.
    pub(super) fn warning(&self) -> Option<String> {
        let sending = self.last_sent.max(self.first_end?);
        let after = self.last_ends.iter().map(|end| end.saturating_sub(sending));
        let mean = self
            .open_time
            .saturating_sub(after.sum())
            .div_duration_f64(sending);
        let wanted = self.last_ends.len();
        (mean < ENOUGH * wanted as f64).then(|| {
            format!(
                "the generator was the limit: on average {mean:.1} of {wanted} requests were open"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each request takes 50 ms.
    fn warning(wanted: usize, sent_ms: impl Iterator<Item = u64>) -> Option<String> {
        let mut occupancy = Occupancy::new(wanted);
        for sent in sent_ms {
            occupancy.add(Duration::from_millis(sent), Duration::from_millis(50));
        }
        occupancy.warning()
    }

    #[test]
    fn a_loop_that_is_refilled_too_slowly_is_reported() {
        let text = warning(64, (0..1000).map(|index| 10 * index)).unwrap();
        assert!(text.contains("5.0 of 64"), "{text}");
        assert!(warning(64, (0..64).map(|index| 10 * index)).is_some());
    }

    #[test]
    fn a_full_loop_is_not_however_short_it_is() {
        for requests in [0, 1, 10, 64, 65, 1000] {
            let sent = (0..requests).map(|index| 1 + index / 64 * 51);
            assert_eq!(warning(64, sent), None, "{requests}");
        }
    }
}
