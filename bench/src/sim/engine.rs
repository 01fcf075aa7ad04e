//! Slots, prefill and decode. All work happens in the caller's future, so dropping that cancels it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::SimEngineArgs;
use super::cache::PrefixCache;

/// Requests that may wait for a slot before further ones are refused.
const MAX_WAITING: usize = 16_384;

pub(super) struct Engine {
    pub(super) settings: SimEngineArgs,
    places: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    /// Held during a prefill, which makes them run one at a time and in order.
    prefill: Mutex<PrefixCache>,
    prompt_tokens: AtomicU64,
    cached_tokens: AtomicU64,
    generated_tokens: AtomicU64,
}

/// A request that the engine has accepted, waiting or running.
pub(super) struct Accepted {
    engine: Arc<Engine>,
    _place: OwnedSemaphorePermit,
}

/// A request that holds a slot and has been prefilled.
pub(super) struct Decoding {
    _slot: OwnedSemaphorePermit,
    request: Accepted,
    first_token_at: Instant,
    pub(super) cached_tokens: usize,
    pub(super) generated_tokens: usize,
}

impl Engine {
    pub(super) fn new(settings: SimEngineArgs) -> Self {
        let slots = settings.slots as usize;
        Self {
            places: Arc::new(Semaphore::new(slots + MAX_WAITING)),
            slots: Arc::new(Semaphore::new(slots)),
            prefill: Mutex::new(PrefixCache::new(settings.cache_tokens)),
            prompt_tokens: AtomicU64::new(0),
            cached_tokens: AtomicU64::new(0),
            generated_tokens: AtomicU64::new(0),
            settings,
        }
    }

    /// `None` when the queue is full.
    pub(super) fn accept(self: &Arc<Self>) -> Option<Accepted> {
        let place = self.places.clone().try_acquire_owned().ok()?;
        Some(Accepted {
            engine: self.clone(),
            _place: place,
        })
    }

    /// Prometheus text under vLLM's names, which routers and dashboards already read.
    pub(super) fn metrics(&self) -> String {
        let slots = self.settings.slots as usize;
        let running = slots - self.slots.available_permits();
        let waiting =
            (slots + MAX_WAITING - self.places.available_permits()).saturating_sub(running);
        let [prompt, cached, generated] = [
            &self.prompt_tokens,
            &self.cached_tokens,
            &self.generated_tokens,
        ]
        .map(|it| it.load(Relaxed));
        // Like vLLM, it counts everything under its first name. Rust quotes a printable one as Prometheus does.
        let model = self.settings.models.first().map_or("", String::as_str);
        [
            ("num_requests_running", "gauge", running as u64),
            ("num_requests_waiting", "gauge", waiting as u64),
            ("prompt_tokens_total", "counter", prompt),
            ("prefix_cache_queries_total", "counter", prompt),
            ("prefix_cache_hits_total", "counter", cached),
            ("generation_tokens_total", "counter", generated),
        ]
        .map(|(name, kind, value)| {
            format!("# TYPE vllm:{name} {kind}\nvllm:{name}{{model_name={model:?}}} {value}\n")
        })
        .concat()
    }
}

impl Accepted {
    pub(super) async fn prefill(self, prompt: &[u64]) -> Decoding {
        let engine = self.engine.clone();
        let slot = engine
            .slots
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        let mut cache = engine.prefill.lock().await;
        let cached_tokens = cache.cached_tokens(prompt);
        work(
            Instant::now(),
            prompt.len() - cached_tokens,
            engine.settings.prefill_rate,
        )
        .await;
        cache.insert(prompt);
        engine.prompt_tokens.fetch_add(prompt.len() as u64, Relaxed);
        engine
            .cached_tokens
            .fetch_add(cached_tokens as u64, Relaxed);
        Decoding {
            _slot: slot,
            request: self,
            first_token_at: Instant::now(),
            cached_tokens,
            generated_tokens: 0,
        }
    }
}

impl Decoding {
    /// Waits for the next token and returns its position. The first is ready when prefill ends.
    pub(super) async fn next_token(&mut self) -> usize {
        let engine = &self.request.engine;
        let position = self.generated_tokens;
        work(self.first_token_at, position, engine.settings.decode_rate).await;
        engine.generated_tokens.fetch_add(1, Relaxed);
        self.generated_tokens += 1;
        position
    }
}

/// Counts from `start`, so that timer rounding does not add up over a long reply.
async fn work(start: Instant, tokens: usize, rate: f64) {
    if tokens == 0 || rate == 0.0 {
        return tokio::task::coop::consume_budget().await;
    }
    let needed = Duration::try_from_secs_f64(tokens as f64 / rate).unwrap_or(Duration::MAX);
    tokio::time::sleep(needed.saturating_sub(start.elapsed())).await;
}
