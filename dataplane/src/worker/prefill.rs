//! Estimates an engine's prefill speed and backlog from outside, by timing first tokens.
//!
//! The engine is taken to read prompts in the order that they came. Each has a position in the
//! total of bytes that have arrived, and a first token shows that the engine has reached it. Speed
//! is bytes over busy time, so it is right on average for engines that batch.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use otela_common::{ASSUMED_PREFILL_SPEED, Report, SECOND};

/// The speed is that of about so many of the latest prompts.
const MEMORY: u64 = 32;
/// What a prompt is taken to cost, until some have been timed.
const ASSUMED_COST: u64 = 4 << 10;
/// Fewer bytes give no speed, since their time is mostly what any request takes.
const LEAST_TIMED: u64 = 1000;

#[derive(Debug, Default)]
pub(crate) struct Prefill {
    arrived: AtomicU64,
    reached: AtomicU64,
    reached_at: AtomicU64,
    busy_until: AtomicU64,
    /// Decaying sums, whose ratio is the speed.
    bytes_read: AtomicU64,
    time_spent: AtomicU64,
    /// The prompts in those sums, in [`MEMORY`]ths.
    weight: AtomicU64,
    last_spent: AtomicU64,
}

/// A prompt's place in the engine's queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    position: u64,
    cost: u64,
    /// Its own bytes and those that were ahead of it.
    bytes_to_go: u64,
    arrived_at: u64,
}

impl Prefill {
    /// Whether the backlog is beyond what a dispatcher chose this worker for.
    pub(crate) fn exceeds(&self, limit_micros: Option<NonZeroU32>, now: u64) -> bool {
        limit_micros.is_some_and(|limit| self.backlog(now) / 1000 > u64::from(limit.get()))
    }

    pub(crate) fn arrive(&self, cost: u32, now: u64) -> Place {
        let cost = u64::from(cost);
        let backlog = self.backlog(now);
        let until = now + backlog + self.time_for(cost);
        self.busy_until.store(until, Relaxed);
        Place {
            position: self.arrived.fetch_add(cost, Relaxed) + cost,
            cost,
            bytes_to_go: cost + (backlog as f64 / SECOND as f64 * self.speed()) as u64,
            arrived_at: now,
        }
    }

    pub(crate) fn first_token(&self, place: Place, now: u64) {
        let before = self.reached.fetch_max(place.position, Relaxed);
        let before_at = self.reached_at.swap(now, Relaxed);
        let (bytes, since) = match place.arrived_at <= before_at {
            true => (place.position.saturating_sub(before), before_at),
            false => (place.bytes_to_go, place.arrived_at),
        };
        let spent = now.saturating_sub(since);
        self.last_spent.store(spent, Relaxed);
        for (sum, sample) in [
            (&self.bytes_read, bytes),
            (&self.time_spent, spent),
            (&self.weight, MEMORY),
        ] {
            let old = sum.load(Relaxed);
            sum.store(old - old / MEMORY + sample, Relaxed);
        }
        let until = self.finish_after(before.max(place.position), now);
        self.busy_until.store(until, Relaxed);
    }

    /// A reply that was not streamed shows only that its prompt has been read by now.
    pub(crate) fn replied(&self, place: Place, now: u64) {
        let until = self.finish_after(place.position, now);
        self.busy_until.fetch_min(until, Relaxed);
    }

    /// The request was cancelled or failed, so the engine will not read the rest of its prompt.
    pub(crate) fn withdraw(&self, place: Place, now: u64) {
        if place.position <= self.reached.load(Relaxed) {
            return;
        }
        let behind = self.finish_after(place.position, now);
        let without = (self.busy_until.load(Relaxed)).saturating_sub(self.time_for(place.cost));
        self.busy_until.fetch_min(without.max(behind), Relaxed);
        // Where others came after it, their first tokens will pass over its bytes.
        let before = place.position - place.cost;
        let _ = self
            .arrived
            .compare_exchange(place.position, before, Relaxed, Relaxed);
    }

    /// How much longer than the backlog it takes to read so many prompts of the usual kind.
    pub(crate) fn beyond_backlog(&self, prompts: u32, now: u64) -> u64 {
        let usual = (self.bytes_read.load(Relaxed) * MEMORY).checked_div(self.weight.load(Relaxed));
        let bytes = usual.unwrap_or(ASSUMED_COST).saturating_mul(prompts.into());
        self.time_for(bytes).saturating_sub(self.backlog(now))
    }

    pub(crate) fn report(&self, others: u32, capacity: u32, now: u64) -> Report {
        let micros = |ticks: u64| (ticks / 1000).try_into().unwrap_or(u32::MAX);
        Report {
            others,
            capacity,
            backlog_micros: micros(self.backlog(now)),
            prefill_speed: self.measured_speed().map_or(0, |speed| speed as u32),
            last_prefill_micros: micros(self.last_spent.load(Relaxed)),
        }
    }

    fn backlog(&self, now: u64) -> u64 {
        self.busy_until.load(Relaxed).saturating_sub(now)
    }

    fn finish_after(&self, position: u64, now: u64) -> u64 {
        now + self.time_for(self.arrived.load(Relaxed).saturating_sub(position))
    }

    fn time_for(&self, bytes: u64) -> u64 {
        ((bytes as f64 / self.speed()).min(3600.0) * SECOND as f64) as u64
    }

    fn speed(&self) -> f64 {
        self.measured_speed()
            .unwrap_or(ASSUMED_PREFILL_SPEED.into())
    }

    fn measured_speed(&self) -> Option<f64> {
        let (bytes, time) = (self.bytes_read.load(Relaxed), self.time_spent.load(Relaxed));
        (time > 0 && bytes >= LEAST_TIMED)
            .then(|| (bytes as f64 * SECOND as f64 / time as f64).max(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn speed_and_backlog(prefill: &Prefill, now: u64) -> (u32, u32) {
        let report = prefill.report(0, 0, now);
        (report.prefill_speed, report.backlog_micros / 1_000_000)
    }

    #[test]
    fn waiting_in_line_and_idle_time_do_not_count_against_the_speed() {
        let prefill = Prefill::default();
        let places = [1000, 3000, 2000].map(|cost| prefill.arrive(cost, SECOND));
        prefill.first_token(places[0], 2 * SECOND);
        assert_eq!(speed_and_backlog(&prefill, 2 * SECOND), (1000, 5));
        assert_eq!(speed_and_backlog(&prefill, 4 * SECOND), (1000, 3));
        prefill.first_token(places[1], 5 * SECOND);
        prefill.first_token(places[2], 7 * SECOND);
        let late = prefill.arrive(1000, 100 * SECOND);
        prefill.first_token(late, 101 * SECOND);
        let (speed, backlog) = speed_and_backlog(&prefill, 101 * SECOND);
        assert!(
            speed.abs_diff(1000) <= 1 && backlog == 0,
            "{speed}, {backlog}"
        );
    }

    #[test]
    fn a_greeting_gives_no_speed() {
        let prefill = Prefill::default();
        let speed_after = |cost, millis: u64, now| {
            let place = prefill.arrive(cost, now);
            prefill.first_token(place, now + millis * SECOND / 1000);
            speed_and_backlog(&prefill, now).0
        };
        assert_eq!(speed_after(32, 30, SECOND), 0);
        assert_eq!(speed_after(8000, 200, 2 * SECOND) / 1000, 35);
    }

    #[test]
    fn a_cancelled_prompt_leaves_no_backlog() {
        let prefill = Prefill::default();
        let [huge, _, last] =
            [100, 3, 50].map(|s| prefill.arrive(s * ASSUMED_PREFILL_SPEED, SECOND));
        prefill.withdraw(last, SECOND);
        assert_eq!(speed_and_backlog(&prefill, SECOND).1, 103);
        prefill.withdraw(huge, 11 * SECOND);
        assert_eq!(speed_and_backlog(&prefill, 11 * SECOND).1, 3);
    }

    #[test]
    fn plain_replies_keep_a_wrong_guess_of_the_speed_from_piling_up() {
        let prefill = Prefill::default();
        for second in 1..100 {
            let place = prefill.arrive(ASSUMED_PREFILL_SPEED * 10, second * SECOND);
            prefill.replied(place, second * SECOND + 1);
        }
        assert_eq!(speed_and_backlog(&prefill, 100 * SECOND), (0, 0));
    }
}
