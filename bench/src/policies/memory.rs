//! A modelled rank's KV memory: the blocks that running requests hold, and in the rest an LRU cache.

use foldhash::HashMap;
use hashlink::LruCache;

pub(super) struct Memory {
    pub(super) capacity: usize,
    cache: LruCache<u64, ()>,
    /// The blocks that running requests may share, each with the number that hold it.
    shared: HashMap<u64, u32>,
    /// The blocks that they hold besides.
    own: usize,
}

impl Memory {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            cache: LruCache::new_unbounded(),
            shared: HashMap::default(),
            own: 0,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.shared.len() + self.own
    }

    pub(super) fn has(&self, id: &u64) -> bool {
        self.shared.contains_key(id) || self.cache.contains_key(id)
    }

    /// How many of these blocks no running request holds.
    pub(super) fn unheld(&self, ids: &[u64]) -> usize {
        (ids.iter().filter(|id| !self.shared.contains_key(id))).count()
    }

    pub(super) fn hold(&mut self, ids: &[u64], own: usize) {
        for id in ids {
            self.cache.remove(id);
            *self.shared.entry(*id).or_default() += 1;
        }
        self.own += own;
        self.evict();
    }

    pub(super) fn release(&mut self, ids: &[u64], own: usize) {
        // Backwards, so that a prompt loses its end first: a block is useless without those before.
        for id in ids.iter().rev() {
            match self.shared.get_mut(id) {
                Some(holders) if *holders > 1 => *holders -= 1,
                _ => {
                    self.shared.remove(id);
                    self.cache.insert(*id, ());
                }
            }
        }
        self.own -= own;
        self.evict();
    }

    fn evict(&mut self) {
        while self.cache.len() > self.capacity.saturating_sub(self.held()) {
            self.cache.remove_lru();
        }
    }
}
