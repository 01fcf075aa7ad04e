//! A table of fixed size that all threads read and write without a lock.
//!
//! An entry is one word, so it is never seen half written. A bucket is one cache line, and its
//! oldest entry makes way for a new one.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const WAYS: usize = 7;

#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    entries: [AtomicU64; WAYS],
    next: AtomicU64,
}

/// Entries by their hash. It takes no memory until it is first written.
pub(crate) struct AtomicCache {
    buckets: OnceLock<Box<[Bucket]>>,
    bucket_count: usize,
}

impl AtomicCache {
    pub(crate) fn with_bytes(bytes: usize) -> Self {
        Self {
            buckets: OnceLock::new(),
            bucket_count: (bytes / size_of::<Bucket>()).next_power_of_two(),
        }
    }

    /// The entries that may be for `hash`, whose lower bits choose the bucket.
    pub(crate) fn near(&self, hash: u64) -> impl Iterator<Item = u64> {
        let bucket = self.buckets.get().map(|all| &all[self.index(hash)]);
        let entries = bucket.map_or(&[][..], |bucket| &bucket.entries);
        entries
            .iter()
            .map(|entry| entry.load(Relaxed))
            .filter(|entry| *entry != 0)
    }

    /// Stores `entry`, in place of one that has the same bits under `identity`.
    pub(crate) fn put(&self, hash: u64, entry: u64, identity: u64) {
        let make = || (0..self.bucket_count).map(|_| Bucket::default()).collect();
        let bucket = &self.buckets.get_or_init(make)[self.index(hash)];
        let is_same = |old: &&AtomicU64| (old.load(Relaxed) ^ entry) & identity == 0;
        let slot = bucket.entries.iter().find(is_same).unwrap_or_else(|| {
            let next = bucket.next.load(Relaxed);
            bucket.next.store(next + 1, Relaxed);
            &bucket.entries[next as usize % WAYS]
        });
        slot.store(entry, Relaxed);
    }

    /// Removes the entries that have the same bits as `entry` under `identity`.
    pub(crate) fn remove(&self, hash: u64, entry: u64, identity: u64) {
        let bucket = self.buckets.get().map(|all| &all[self.index(hash)]);
        for slot in bucket.iter().flat_map(|bucket| &bucket.entries) {
            if (slot.load(Relaxed) ^ entry) & identity == 0 {
                slot.store(0, Relaxed);
            }
        }
    }

    fn index(&self, hash: u64) -> usize {
        hash as usize & (self.bucket_count - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_bucket_forgets_its_oldest_and_an_update_takes_no_room() {
        let cache = AtomicCache::with_bytes(64);
        for key in 1..=8 {
            cache.put(0, key << 8, !0xFF);
            cache.put(0, key << 8 | 1, !0xFF);
        }
        let mut kept: Vec<_> = cache.near(0).collect();
        kept.sort();
        assert_eq!(kept, Vec::from_iter((2..=8).map(|key| key << 8 | 1)));
    }
}
