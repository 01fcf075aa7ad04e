//! Guesses how much of a prompt each rank has in its prefix cache, from where this node has sent
//! prompts and from what workers say that others have sent them.
//!
//! It keeps hashes and never text, and counts in bytes, so it needs no tokenizer. How long a rank
//! keeps a prefix is learnt from the time that it takes over prompts that it should have had.

mod forecast;
mod holding;
mod popular;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(crate) use forecast::Forecast;
use holding::{Holder, Holding, STAMP, TAG};
use otela_common::{Candidate, PeerLoad, RankLoad, stir};
use popular::IMBALANCE;
pub(crate) use popular::Popular;
use smallvec::SmallVec;

use crate::message::marks::{Marks, PrefixKey, Scope, SeenPrompt};
use crate::message::scan::Traits;
use crate::state::AtomicCache;

/// Room for about 20,000 conversations of 64 KiB.
const INDEX_BYTES: usize = 16 << 20;
pub(super) const INDEX_ENTRIES: usize = INDEX_BYTES / 64 * 7;
const MAX_HOLDINGS: usize = 128;
/// A bucket holds seven entries, and a system prompt may be on every worker. So from this many
/// holders on, a prompt's longest such prefix is also kept in one of some further buckets.
const CROWD: usize = 4;
const CROWD_BUCKETS: u64 = 16;

pub(crate) struct PrefixIndex {
    key: PrefixKey,
    entries: AtomicCache,
}

/// A prompt, with the ranks that were sent parts of it.
pub(crate) struct Prompt {
    pub(super) marks: Marks,
    /// Longest first.
    holdings: SmallVec<[Holding; 8]>,
}

impl Default for PrefixIndex {
    fn default() -> Self {
        Self::new(PrefixKey::default())
    }
}

impl PrefixIndex {
    pub(crate) fn new(key: PrefixKey) -> Self {
        let entries = AtomicCache::with_bytes(INDEX_BYTES);
        Self { key, entries }
    }

    /// It has yet to be looked up.
    pub(crate) fn prompt(&self, scope: Scope<'_>, traits: &Traits<'_>) -> Prompt {
        Prompt {
            marks: Marks::of(&self.key, scope, traits),
            holdings: SmallVec::new(),
        }
    }

    pub(crate) fn look_up(&self, Prompt { marks, holdings }: &mut Prompt) {
        holdings.clear();
        let mut gather = |hash, bytes| {
            let mut count = 0;
            for entry in self.entries(hash) {
                // A shorter prefix matters only if it was used more recently than the longer one.
                let is_known = holdings.iter().any(|held| held.entry == entry);
                if holdings.len() < MAX_HOLDINGS && !is_known {
                    holdings.push(Holding { entry, bytes });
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

    /// Notes that `prompt` is being sent to this rank of `candidate`.
    pub(crate) fn record(
        &self,
        prompt: &Prompt,
        (candidate, rank): (&Candidate, u8),
        now: u64,
    ) -> Forecast {
        let load = candidate.peer.load.rank(rank);
        let longest = prompt.held_by(candidate, rank).next();
        let forecast = Forecast {
            cost: (prompt.uncached_on(candidate, rank) as u32).max(1),
            rank,
            backlog: load.backlog(now),
            total: prompt.marks.total,
            matched: longest.map_or(0, |held| held.bytes),
            age: longest.map_or(0, |held| held.age(load)),
        };
        let reading = load.time_to_read(forecast.cost);
        load.add_backlog(reading, now);
        load.intake.add(forecast.backlog, reading, now);
        load.latest_bytes.store(forecast.total, Relaxed);
        for mark in prompt.marks.longest_first() {
            latest_mark(load, mark.bytes).store(mark.hash as u32, Relaxed);
        }
        let holder = Holder::new(candidate.key, rank);
        self.store(prompt.marks.hashes_beyond(0), (holder, load), forecast.cost);
        forecast
    }

    /// Takes back what `record` noted, because the worker with this key turned the request away.
    pub(crate) fn retract(&self, prompt: &Prompt, key: u64, forecast: Forecast) {
        let hashes = prompt.marks.hashes_beyond(forecast.matched);
        self.remove(hashes, Holder::new(key, forecast.rank));
    }

    /// Takes in a prompt that the worker with this key was given by another dispatcher.
    pub(crate) fn hear(&self, (key, load): (u64, &PeerLoad), prompt: SeenPrompt<'_>, now: u64) {
        if !load.ranks().contains(&prompt.rank) {
            return;
        }
        let is_recent = load.following.is_current.load(Relaxed);
        let hashes = prompt.hashes.iter().copied().map(u64::from_be_bytes);
        let (holder, load) = (Holder::new(key, prompt.rank), load.rank(prompt.rank));
        if prompt.is_retracted {
            return self.remove(hashes, holder);
        }
        // The prompts in a worker's first answer may be of any age, so they give no rate.
        if is_recent {
            // The report that came before it has it in the backlog already, unless it has ended.
            let (backlog, reading) = (load.backlog(now), load.time_to_read(prompt.cost));
            (load.intake).add(backlog.saturating_sub(reading), reading, now);
            load.intake.confirm(backlog, now);
        }
        load.latest_bytes.store(0, Relaxed);
        self.store(hashes, (holder, load), prompt.cost);
    }

    /// Without their tags.
    fn entries(&self, hash: u64) -> impl Iterator<Item = u64> {
        let near = self.entries.near(hash);
        near.filter_map(move |entry| ((entry ^ hash) & TAG == 0).then_some(entry & !TAG))
    }

    /// `hashes` are those of one prompt, the longest first, which adds `cost` bytes to the cache.
    fn store(
        &self,
        hashes: impl Iterator<Item = u64>,
        (holder, load): (Holder, &RankLoad),
        cost: u32,
    ) {
        let volume = load.cache_volume.fetch_add(cost.into(), Relaxed);
        let entry = holder.stamped(volume.wrapping_add(cost.into()));
        let put = |hash, entry| self.entries.put(hash, hash & TAG | entry, !STAMP);
        let mut has_met_crowd = false;
        for hash in hashes {
            put(hash, entry);
            if !has_met_crowd && self.entries(hash).count() >= CROWD {
                has_met_crowd = true;
                // Also those that came before the crowd, which is about to push them out.
                for entry in self.entries(hash) {
                    put(crowd_hash(hash, stir(entry & !STAMP)), entry);
                }
            }
        }
    }

    fn remove(&self, hashes: impl Iterator<Item = u64>, holder: Holder) {
        let entry = holder.stamped(0);
        for hash in hashes.flat_map(|hash| [hash, crowd_hash(hash, stir(entry))]) {
            self.entries.remove(hash, hash & TAG | entry, !STAMP);
        }
    }
}

fn crowd_hash(hash: u64, bucket: u64) -> u64 {
    stir(hash ^ (bucket % CROWD_BUCKETS))
}

fn latest_mark(load: &RankLoad, bytes: u32) -> &AtomicU32 {
    &load.latest_marks[bytes.max(1).ilog2() as usize]
}

impl Prompt {
    /// The bytes that this rank of `candidate` is expected to have to read.
    pub(crate) fn uncached_on(&self, candidate: &Candidate, rank: u8) -> f32 {
        let (load, total) = (candidate.peer.load.rank(rank), self.marks.total as f32);
        let held = self.held_by(candidate, rank);
        let cached = held.map(|held| held.bytes as f32 * held.chance(load));
        total - cached.fold(0.0, f32::max).min(total)
    }

    /// The places in `candidates` of those that were sent a part of it. Some come more than once.
    pub(crate) fn holders(&self, candidates: &[Candidate]) -> impl Iterator<Item = usize> {
        (self.holdings.iter()).filter_map(|held| held.place_in(candidates))
    }

    /// Its longest prefix that was in the latest prompt of a busy rank among `candidates`. If it is
    /// longer than that prompt, it may only be the same conversation's next turn.
    pub(crate) fn popular(&self, candidates: &[Candidate]) -> Option<Popular> {
        self.holdings.iter().find_map(|held| {
            let worker = &candidates[held.place_in(candidates)?].peer.load;
            let (load, running) = (worker.rank(held.rank()), worker.running_on(held.rank()));
            // Ages are coarse, and another conversation's short turn may have come since.
            let latest = latest_mark(load, held.bytes).load(Relaxed);
            let is_shared = running >= IMBALANCE
                && held.age(load) == 0
                && self.marks.total <= load.latest_bytes.load(Relaxed)
                && (self.marks.longest_first()).any(|mark| mark.hash as u32 == latest);
            let own_bytes = self.marks.total - held.bytes;
            is_shared.then_some(Popular { own_bytes, running })
        })
    }

    fn held_by(&self, candidate: &Candidate, rank: u8) -> impl Iterator<Item = &Holding> {
        let holder = Holder::new(candidate.key, rank);
        (self.holdings.iter()).filter(move |held| held.holder() == holder)
    }
}
