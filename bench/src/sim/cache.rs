//! The prefix cache: whole blocks of tokens, each identified by itself and everything before it.

use hashlink::LruCache;

use super::tokens::fingerprint;

const BLOCK_TOKENS: usize = 16;

pub(super) struct PrefixCache {
    blocks: LruCache<u64, ()>,
}

impl PrefixCache {
    pub(super) fn new(tokens: usize) -> Self {
        Self {
            blocks: LruCache::new(tokens / BLOCK_TOKENS),
        }
    }

    /// The leading tokens that need no prefill. The last one always does, since it yields the first output.
    pub(super) fn cached_tokens(&self, prompt: &[u64]) -> usize {
        let reusable = &prompt[..prompt.len().saturating_sub(1)];
        block_ids(reusable)
            .take_while(|id| self.blocks.contains_key(id))
            .count()
            * BLOCK_TOKENS
    }

    pub(super) fn insert(&mut self, prompt: &[u64]) {
        // Backwards, so that a prompt loses its end first: a block is useless without those before it.
        for id in block_ids(prompt).collect::<Vec<_>>().into_iter().rev() {
            self.blocks.insert(id, ());
        }
    }
}

fn block_ids(prompt: &[u64]) -> impl Iterator<Item = u64> {
    prompt.chunks_exact(BLOCK_TOKENS).scan(0, |id, block| {
        *id = fingerprint((*id, block));
        Some(*id)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(range: std::ops::Range<u64>) -> Vec<u64> {
        range.collect()
    }

    #[test]
    fn only_whole_leading_blocks_are_reused() {
        let mut cache = PrefixCache::new(1024);
        cache.insert(&prompt(0..40));
        assert_eq!(cache.cached_tokens(&prompt(0..100)), 32);
        assert_eq!(cache.cached_tokens(&prompt(0..32)), 16);
        assert_eq!(cache.cached_tokens(&prompt(16..100)), 0);
    }

    #[test]
    fn the_least_recently_used_prompt_loses_its_end_first() {
        let mut cache = PrefixCache::new(80);
        for used in [0..32, 100..132, 0..32, 200..232] {
            cache.insert(&prompt(used));
        }
        assert_eq!(cache.cached_tokens(&prompt(0..33)), 32);
        assert_eq!(cache.cached_tokens(&prompt(100..133)), 16);
    }

    #[test]
    fn an_empty_cache_keeps_nothing() {
        let mut cache = PrefixCache::new(0);
        cache.insert(&prompt(0..64));
        assert_eq!(cache.cached_tokens(&prompt(0..64)), 0);
    }
}
