//! An entry of the index, in one word: 20 bits of the prefix's hash, 20 of the worker's key, 6 for
//! the rank, and a stamp of 18, which is the rank's cache volume when it got the prefix.

use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Candidate, MAX_RANKS, RankLoad};

pub(super) const TAG: u64 = !0 << 44;
pub(super) const STAMP: u64 = (1 << RANK_SHIFT) - 1;
const RANK_SHIFT: u32 = 18;
const WORKER_SHIFT: u32 = 24;
const KEY_SHIFT: u32 = 44;
const STAMP_BYTES: u64 = 4 << 10;
/// Even a prefix that is probably gone breaks a tie, which is how a longer horizon is found.
const LEAST_CHANCE: f32 = 0.05;

/// A worker and one of its ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder(u64);

impl Holder {
    pub(super) fn new(key: u64, rank: u8) -> Self {
        let rank = u64::from(rank) % MAX_RANKS as u64;
        Self(key >> KEY_SHIFT << WORKER_SHIFT | rank << RANK_SHIFT)
    }

    /// Its entry, without a tag.
    pub(super) fn stamped(self, volume: u64) -> u64 {
        self.0 | (volume / STAMP_BYTES) & STAMP
    }
}

/// A prefix that a rank was sent.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    /// Without its tag.
    pub(super) entry: u64,
    pub(super) bytes: u32,
}

impl Holding {
    pub(super) fn holder(self) -> Holder {
        Holder(self.entry & !STAMP)
    }

    pub(super) fn rank(self) -> u8 {
        ((self.entry >> RANK_SHIFT) % MAX_RANKS as u64) as u8
    }

    /// Its worker's place in `candidates`, which are sorted by key.
    pub(super) fn place_in(self, candidates: &[Candidate]) -> Option<usize> {
        let short_key = |it: &Candidate| it.key >> KEY_SHIFT;
        (candidates.binary_search_by_key(&(self.entry >> WORKER_SHIFT), short_key)).ok()
    }

    /// The bytes that the rank has been sent since.
    pub(super) fn age(self, load: &RankLoad) -> u32 {
        let stamp_now = load.cache_volume.load(Relaxed) / STAMP_BYTES;
        ((stamp_now.wrapping_sub(self.entry) & STAMP) * STAMP_BYTES) as u32
    }

    /// The chance that it is still cached.
    pub(super) fn chance(self, load: &RankLoad) -> f32 {
        match load.cache_horizon.load(Relaxed) {
            0 => 1.0,
            horizon => {
                (1.0 / (1.0 + (self.age(load) as f32 / horizon as f32).powi(8))).max(LEAST_CHANCE)
            }
        }
    }
}
