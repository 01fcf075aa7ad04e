//! Guesses how much of a prompt each worker has in its prefix cache, from where prompts were sent.
//!
//! It keeps hashes and never text, and counts in bytes, so it needs no tokenizer. How long a worker
//! keeps a prefix is learnt from the time that it takes over prompts that it should have had.

mod marks;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use marks::Marks;
use otela_common::{ASSUMED_PREFILL_SPEED, Candidate, PeerLoad, SECOND, stir};
use smallvec::SmallVec;

use crate::state::AtomicCache;

/// Room for about 20,000 conversations of 64 KiB.
const INDEX_BYTES: usize = 16 << 20;
/// An entry is the hash's upper 24 bits, the worker key's upper 20, and a stamp of 20.
const TAG: u64 = !0 << 40;
const FIELD_BITS: u32 = 20;
const FIELD: u64 = (1 << FIELD_BITS) - 1;
/// A stamp is the worker's cache volume when it got the prefix, in these units.
const STAMP_BYTES: u64 = 4 << 10;
const MAX_HOLDINGS: usize = 128;
/// A bucket holds seven entries, and a system prompt may be on every worker. So from this many
/// holders on, a prompt's longest such prefix is also kept in one of some further buckets.
const CROWD: usize = 4;
const CROWD_BUCKETS: u64 = 16;
/// Even a prefix that is probably gone breaks a tie, which is how a longer horizon is found.
const LEAST_CHANCE: f32 = 0.05;

/// Heads that choose at the same moment would all choose the same worker. So a worker hands a
/// request back if its backlog is this much longer than the head thought, which is worth a round
/// trip.
const BACKLOG_SURPRISE: u64 = SECOND / 5;

pub(crate) struct PrefixIndex(AtomicCache);

/// A prompt, with the workers that were sent parts of it.
pub(crate) struct Prompt {
    marks: Marks,
    /// Longest first.
    holdings: SmallVec<[Holding; 8]>,
}

#[derive(Clone, Copy)]
struct Holding {
    worker: u32,
    stamp: u32,
    bytes: u32,
}

/// What was expected of one attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    /// The bytes that the worker will have to read.
    pub(crate) cost: u32,
    backlog: u64,
    total: u32,
    /// The longest prefix that it was sent before, and how many bytes it has been sent since.
    matched: u32,
    age: u32,
}

impl Default for PrefixIndex {
    fn default() -> Self {
        Self(AtomicCache::with_bytes(INDEX_BYTES))
    }
}

impl PrefixIndex {
    pub(crate) fn look_up(&self, Prompt { marks, holdings }: &mut Prompt) {
        holdings.clear();
        let mut gather = |hash, bytes| {
            let mut count = 0;
            for entry in self.entries(hash) {
                let (worker, stamp) =
                    ((entry >> FIELD_BITS & FIELD) as u32, (entry & FIELD) as u32);
                // A shorter prefix matters only if it was used more recently than the longer one.
                let is_known = |held: &Holding| held.worker == worker && held.stamp == stamp;
                if holdings.len() < MAX_HOLDINGS && !holdings.iter().any(is_known) {
                    holdings.push(Holding {
                        worker,
                        stamp,
                        bytes,
                    });
                }
                count += 1;
            }
            count
        };
        let mut has_met_crowd = false;
        for mark in marks.longest_first() {
            if gather(mark.hash, mark.bytes) >= CROWD && !has_met_crowd {
                has_met_crowd = true;
                for bucket in 0..CROWD_BUCKETS {
                    gather(crowd_hash(mark.hash, bucket), mark.bytes);
                }
            }
        }
    }

    fn entries(&self, hash: u64) -> impl Iterator<Item = u64> {
        (self.0.near(hash)).filter(move |entry| (entry ^ hash) & TAG == 0)
    }

    /// `hashes` are those of one prompt, the longest first.
    fn store(&self, hashes: impl Iterator<Item = u64>, holder: u64) {
        let put = |hash, holder| self.0.put(hash, hash & TAG | holder, !FIELD);
        let mut has_met_crowd = false;
        for hash in hashes {
            put(hash, holder);
            if !has_met_crowd && self.entries(hash).count() >= CROWD {
                has_met_crowd = true;
                // Also those that came before the crowd, which is about to push them out.
                for holder in self.entries(hash).map(|entry| entry & !TAG) {
                    put(crowd_hash(hash, stir(holder & !FIELD)), holder);
                }
            }
        }
    }

    /// Notes that `prompt` is being sent to `candidate`.
    pub(crate) fn record(&self, prompt: &Prompt, candidate: &Candidate, now: u64) -> Forecast {
        let load = &candidate.peer.load;
        let longest = prompt.held_by(candidate).next();
        let forecast = Forecast {
            cost: (prompt.uncached_on(candidate) as u32).max(1),
            backlog: load.backlog(now),
            total: prompt.marks.total,
            matched: longest.map_or(0, |held| held.bytes),
            age: longest.map_or(0, |held| held.age(load)),
        };
        let cost = u64::from(forecast.cost);
        let speed = load.prefill_speed().unwrap_or(ASSUMED_PREFILL_SPEED);
        load.add_backlog(cost * SECOND / u64::from(speed), now);
        let stamp = (load.cache_volume.fetch_add(cost, Relaxed) + cost) / STAMP_BYTES;
        let holder = u64::from(short_key(candidate.key)) << FIELD_BITS | stamp & FIELD;
        self.store(prompt.marks.worth_keeping().map(|mark| mark.hash), holder);
        forecast
    }

    /// Takes back what `record` noted, because the worker with this key turned the request away.
    pub(crate) fn retract(&self, prompt: &Prompt, key: u64, forecast: Forecast) {
        let holder = u64::from(short_key(key)) << FIELD_BITS;
        for mark in prompt
            .marks
            .worth_keeping()
            .filter(|mark| mark.bytes > forecast.matched)
        {
            for hash in [mark.hash, crowd_hash(mark.hash, stir(holder))] {
                self.0.remove(hash, hash & TAG | holder, !FIELD);
            }
        }
    }
}

fn crowd_hash(hash: u64, bucket: u64) -> u64 {
    stir(hash ^ (bucket % CROWD_BUCKETS))
}

fn short_key(key: u64) -> u32 {
    (key >> (u64::BITS - FIELD_BITS)) as u32
}

impl Prompt {
    pub(crate) fn new(marks: Marks) -> Self {
        Self {
            marks,
            holdings: SmallVec::new(),
        }
    }

    /// The bytes that `candidate` is expected to have to read.
    pub(crate) fn uncached_on(&self, candidate: &Candidate) -> f32 {
        let load = &candidate.peer.load;
        let cached = self
            .held_by(candidate)
            .map(|held| held.bytes as f32 * held.chance(load));
        self.marks.total as f32 - cached.fold(0.0, f32::max).min(self.marks.total as f32)
    }

    /// The places in `candidates` of those that were sent a part of it. Some come more than once.
    pub(crate) fn holders(&self, candidates: &[Candidate]) -> impl Iterator<Item = usize> {
        let place =
            |held: &Holding| candidates.binary_search_by_key(&held.worker, |c| short_key(c.key));
        self.holdings
            .iter()
            .filter_map(move |held| place(held).ok())
    }

    fn held_by(&self, candidate: &Candidate) -> impl Iterator<Item = &Holding> {
        let worker = short_key(candidate.key);
        self.holdings
            .iter()
            .filter(move |held| held.worker == worker)
    }
}

impl Holding {
    fn age(self, load: &PeerLoad) -> u32 {
        let stamp_now = load.cache_volume.load(Relaxed) / STAMP_BYTES;
        ((stamp_now.wrapping_sub(self.stamp.into()) & FIELD) * STAMP_BYTES) as u32
    }

    /// The chance that it is still cached.
    fn chance(self, load: &PeerLoad) -> f32 {
        match load.cache_horizon.load(Relaxed) {
            0 => 1.0,
            horizon => {
                (1.0 / (1.0 + (self.age(load) as f32 / horizon as f32).powi(8))).max(LEAST_CHANCE)
            }
        }
    }
}

impl Forecast {
    /// The backlog at which its worker should hand the request back, in microseconds.
    pub(crate) fn backlog_limit(self) -> Option<NonZeroU32> {
        let micros = ((self.backlog + BACKLOG_SURPRISE) / 1000).try_into().ok()?;
        NonZeroU32::new(micros)
    }

    /// Compares it with what the worker has just reported of this prompt, and moves the horizon a
    /// small step if that was wrong: one timing is a noisy witness.
    pub(crate) fn settle(self, load: &PeerLoad) {
        let Some(speed) = load.prefill_speed() else {
            return;
        };
        if self.matched < self.total / 2 || self.age == 0 {
            return;
        }
        let read = load.last_prefill() as f64 / SECOND as f64 * f64::from(speed);
        let was_cached = read < f64::from(self.total - self.matched / 2);
        let (age, horizon) = (u64::from(self.age), load.cache_horizon.load(Relaxed));
        let horizon = match was_cached {
            false if horizon == 0 => age,
            false if age < horizon => horizon - horizon / 6,
            true if horizon > 0 && age > horizon => horizon + horizon / 5,
            _ => return,
        };
        load.cache_horizon.store(horizon, Relaxed);
    }
}
