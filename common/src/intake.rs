//! The prompts that one rank has lately been sent, and what they were expected to take.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::SECOND;

/// The sums are those of about so many of the latest prompts, so they suit engines of any speed.
const MEMORY: u64 = 32;
/// One prompt in the count, which is fine enough to decay.
const PROMPT: u64 = 1 << 16;
/// A prompt is outsized if it takes longer than [`MEMORY`] usual ones, or than this if it is the first.
const LONGEST_FIRST: u64 = 10 * SECOND;

/// Decaying sums, in [`ticks`](crate::ticks). A race can lose one prompt.
#[derive(Debug, Default)]
pub struct Intake {
    prompts: AtomicU64,
    reading: AtomicU64,
    waiting: AtomicU64,
    /// The start of the time that the sums stand for; zero before the first prompt.
    since: AtomicU64,
    /// What outsized prompts have yet to take as of `held_at`, which is not in the sums.
    held: AtomicU64,
    held_at: AtomicU64,
}

/// What a rank's latest prompts come to. All fall towards zero while it is sent none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    /// Prompts a second.
    pub prompts: f32,
    /// The share of its time in which it reads them.
    pub reading: f32,
    /// How many are without a first token, on average.
    pub unanswered: f32,
}

impl Intake {
    /// Adds a prompt that is expected to wait so long, and then to take so long to read.
    ///
    /// An outsized one may be refused or cancelled, and would then skew the whole pool's means for
    /// long. So it counts as a usual one, and the rest of its time is left to [`Self::confirm`].
    pub fn add(&self, waiting: u64, mut reading: u64, now: u64) {
        let sum = self.reading.load(Relaxed);
        let usual = (sum.saturating_mul(PROMPT)).checked_div(self.prompts.load(Relaxed));
        let held = self.held.load(Relaxed);
        if reading > usual.map_or(LONGEST_FIRST, |it| it.saturating_mul(MEMORY)) {
            let rest = reading - usual.unwrap_or(0);
            self.held.store(held.saturating_add(rest), Relaxed);
            self.held_at.store(now, Relaxed);
            reading -= rest;
        }
        for (sum, sample) in [
            (&self.prompts, PROMPT),
            (&self.reading, reading),
            (&self.waiting, waiting.saturating_sub(held)),
        ] {
            let old = sum.load(Relaxed);
            sum.store((old - old / MEMORY).saturating_add(sample), Relaxed);
        }
        let since = match self.since.load(Relaxed) {
            0 => now,
            since => since + now.saturating_sub(since) / MEMORY,
        };
        self.since.store(since, Relaxed);
    }

    /// Counts the time that has gone into outsized prompts, and drops what `backlog` no longer holds.
    pub fn confirm(&self, backlog: u64, now: u64) {
        let held = self.held.load(Relaxed);
        if held > 0 {
            let spent = held.min(now.saturating_sub(self.held_at.swap(now, Relaxed)));
            self.held.store(backlog.min(held - spent), Relaxed);
            self.reading.fetch_add(spent, Relaxed);
        }
    }

    /// As of `now`.
    pub fn rates(&self, now: u64) -> Rates {
        let seconds = |ticks: u64| ticks as f32 / SECOND as f32;
        let prompts = self.prompts.load(Relaxed) as f32 / PROMPT as f32;
        let reading = seconds(self.reading.load(Relaxed));
        let unanswered = reading + seconds(self.waiting.load(Relaxed));
        // A burst lasts at least until it has been answered. That also bounds what a worker's
        // wild figures can do to the means of its pool.
        let span = seconds(now.saturating_sub(self.since.load(Relaxed)).max(1))
            .max(reading)
            .max(unanswered / MEMORY as f32);
        // The first few prompts say little about a rate.
        let scale = prompts / (MEMORY as f32 * span);
        Rates {
            prompts: prompts * scale,
            reading: reading * scale,
            unanswered: unanswered * scale,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hundredths(intake: &Intake, now: u64) -> [u32; 3] {
        let rates = intake.rates(now);
        [rates.prompts, rates.reading, rates.unanswered].map(|it| (it * 100.0).round() as u32)
    }

    #[test]
    fn steady_prompts_give_their_rates_which_fade_in_a_pause() {
        let intake = Intake::default();
        assert_eq!(hundredths(&intake, SECOND), [0; 3]);
        (1..=500).for_each(|step| intake.add(3 * SECOND, SECOND, 4 * step * SECOND));
        assert_eq!(hundredths(&intake, 2004 * SECOND), [25, 25, 100]);
        assert_eq!(hundredths(&intake, 2516 * SECOND), [5, 5, 20]);
    }

    #[test]
    fn wild_times_give_bounded_rates() {
        let intake = Intake::default();
        (0..500).for_each(|_| intake.add(u64::MAX, 0, SECOND));
        assert_eq!(hundredths(&intake, SECOND), [0, 0, 3200]);
    }
}
