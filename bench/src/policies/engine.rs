//! The modelled engine. It reads one prompt at a time, skips the leading blocks that it has cached,
//! and then decodes at a steady pace.

use std::collections::VecDeque;

use hashlink::LruCache;
use otela_common::SECOND;

use crate::run::Shape;

const SECONDS_PER_OUTPUT_TOKEN: f64 = 0.025;
/// In the harsher model, so many decoding requests halve an engine's speed.
const CROWD: f64 = 32.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Spec {
    /// Prompt tokens a second.
    pub(super) rate: f64,
    pub(super) cache_blocks: usize,
    pub(super) block_tokens: u32,
    /// Running requests slow each other.
    pub(super) is_crowded: bool,
}

pub(super) struct Engine {
    spec: Spec,
    cache: LruCache<u64, ()>,
    /// Requests and their uncached tokens. The first is being read.
    prompts: VecDeque<(usize, u32)>,
    first_ends_at: u64,
    decoding: u32,
    /// The prompt tokens of the requests that it has.
    pub(super) active_tokens: u64,
}

impl Engine {
    pub(super) fn new(spec: Spec) -> Self {
        Self {
            spec,
            cache: LruCache::new(spec.cache_blocks),
            prompts: VecDeque::new(),
            first_ends_at: 0,
            decoding: 0,
            active_tokens: 0,
        }
    }

    pub(super) fn running(&self) -> u32 {
        self.prompts.len() as u32 + self.decoding
    }

    pub(super) fn uncached(&self, shape: &Shape) -> u32 {
        let blocks = shape
            .blocks
            .iter()
            .take_while(|id| self.cache.contains_key(id));
        let cached = (blocks.count() as u32).saturating_mul(self.spec.block_tokens);
        shape.prompt_tokens.saturating_sub(cached).max(1)
    }

    pub(super) fn queued_tokens(&self) -> u64 {
        self.prompts
            .iter()
            .map(|(_, tokens)| u64::from(*tokens))
            .sum()
    }

    /// When a request that came now would have its first token.
    pub(super) fn first_token_at(&self, shape: &Shape, now: u64) -> u64 {
        let behind = self
            .prompts
            .iter()
            .skip(1)
            .map(|(_, tokens)| u64::from(*tokens));
        let tokens = behind.sum::<u64>() + u64::from(self.uncached(shape));
        self.first_ends_at.max(now) + self.ticks(tokens as f64 / self.spec.rate)
    }

    /// Returns when a first token is next due, if this request is the one that is read now.
    pub(super) fn admit(&mut self, request: usize, shape: &Shape, now: u64) -> Option<u64> {
        // Prompts are read in order, so the cache will be as it is now when this one's turn comes.
        self.prompts.push_back((request, self.uncached(shape)));
        // Backwards, so that a prompt loses its end first: a block is useless without those before.
        for id in shape.blocks.iter().rev() {
            self.cache.insert(*id, ());
        }
        self.active_tokens += u64::from(shape.prompt_tokens);
        (self.prompts.len() == 1)
            .then(|| self.read_next(now))
            .flatten()
    }

    /// Returns the request whose prompt has been read.
    pub(super) fn finish_prompt(&mut self) -> Option<usize> {
        let (request, _) = self.prompts.pop_front()?;
        self.decoding += 1;
        Some(request)
    }

    /// Returns when the next prompt will have been read.
    pub(super) fn read_next(&mut self, now: u64) -> Option<u64> {
        let (_, tokens) = self.prompts.front()?;
        self.first_ends_at = now + self.ticks(f64::from(*tokens) / self.spec.rate);
        Some(self.first_ends_at)
    }

    pub(super) fn decode_time(&self, shape: &Shape) -> u64 {
        self.ticks(f64::from(shape.output_tokens) * SECONDS_PER_OUTPUT_TOKEN)
    }

    pub(super) fn release(&mut self, shape: &Shape) {
        self.decoding -= 1;
        self.active_tokens -= u64::from(shape.prompt_tokens);
    }

    /// Work keeps the pace that it started at.
    fn ticks(&self, seconds: f64) -> u64 {
        let crowding = if self.spec.is_crowded {
            f64::from(self.decoding) / CROWD
        } else {
            0.0
        };
        (seconds * (1.0 + crowding) * SECOND as f64) as u64
    }
}
