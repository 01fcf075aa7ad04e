//! The baselines: other routers' rules as their manuals give them, and an all-knowing one. Each is
//! told the truth about every engine, with no delay, which no real router is.

use super::engine::Engine;
use crate::run::Shape;

/// SGLang's defaults.
const MATCH_THRESHOLD: f64 = 0.3;
const SKEW_DIFFERENCE: u32 = 64;
const SKEW_RATIO: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// The longest match if it is over 30% and the load is not skewed; else the shortest queue.
    Sglang,
    /// The least of uncached prefill plus active blocks.
    Dynamo,
    /// The earliest first token.
    AllKnowing,
}

impl Rule {
    pub(super) const ALL: [Self; 3] = [Self::Sglang, Self::Dynamo, Self::AllKnowing];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sglang => "sglang-rule",
            Self::Dynamo => "dynamo-rule",
            Self::AllKnowing => "all-knowing",
        }
    }

    pub(super) fn pick(self, engines: &[Engine], shape: &Shape, now: u64) -> usize {
        let least = |cost: &dyn Fn(&Engine) -> u64| {
            let key = |index: &usize| (cost(&engines[*index]), engines[*index].running());
            (0..engines.len()).min_by_key(key).unwrap_or(0)
        };
        match self {
            Self::AllKnowing => least(&|engine| engine.first_token_at(shape, now)),
            Self::Dynamo => {
                least(&|e| e.queued_tokens() + u64::from(e.uncached(shape)) + e.active_tokens)
            }
            Self::Sglang => {
                let (owner, idlest) = (least(&|e| e.uncached(shape).into()), least(&|_| 0));
                let fewest = engines[idlest].running();
                let most = engines.iter().map(Engine::running).max().unwrap_or(0);
                let is_skewed = most - fewest > SKEW_DIFFERENCE
                    && f64::from(most) > SKEW_RATIO * f64::from(fewest);
                let matched = 1.0
                    - f64::from(engines[owner].uncached(shape)) / f64::from(shape.prompt_tokens);
                if !is_skewed && matched > MATCH_THRESHOLD {
                    owner
                } else {
                    idlest
                }
            }
        }
    }
}
