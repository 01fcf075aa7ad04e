//! What an operator has decided about a key, a team or a model, as plain data.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::period::Period;

/// What every API key starts with.
pub const KEY_PREFIX: &str = "sk-otela-";

/// So many requests a second, of which `burst` may come at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// Above zero.
    pub per_second: f64,
    /// At least 1.
    pub burst: u32,
}

/// So many tokens in each minute, hour, day or month of the UTC calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenBudget {
    /// Of prompts and completions together.
    #[schema(minimum = 1, maximum = 1_000_000_000_000_u64)]
    pub tokens: u64,
    /// The count starts again with each of these.
    pub per: Period,
}

impl TokenBudget {
    /// The largest budget.
    pub const MOST: u64 = 1_000_000_000_000;
}

/// The limits that are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quota {
    /// Of requests.
    pub rate: Option<RateLimit>,
    /// Of open requests.
    pub concurrency: Option<u32>,
    /// Of tokens.
    pub token_budget: Option<TokenBudget>,
}

impl Quota {
    /// Whether it has any of them.
    pub fn is_limited(self) -> bool {
        self != Self::default()
    }
}

/// What a key, or a team's keys together, may do on all heads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The models that it may ask for; all, if it is empty.
    pub models: Vec<String>,
    /// Those of its limits that are counted.
    pub quota: Quota,
    /// A higher one waits less. A key without one has its team's, or else zero.
    pub priority: Option<i32>,
}

/// One text that proves a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Secret {
    /// The text's SHA-256.
    pub sha256: [u8; 32],
    /// When it stops working, in Unix seconds, if a rotation has replaced it.
    pub until: Option<u64>,
}

/// One client's credential.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyTerms {
    /// The same on every head, and no secret. Usage and stored responses belong to it.
    pub id: String,
    /// For the access log and the usage.
    pub name: String,
    /// Several, while a rotation overlaps.
    pub secrets: Vec<Secret>,
    /// Its team's ID. The key is refused while that team is not known.
    pub team: Option<String>,
    /// Its own. Its team's hold as well.
    pub limits: Limits,
    /// When it stops working, in Unix seconds.
    pub expires_at: Option<u64>,
    /// The wallet that workers are told of.
    pub wallet: Option<String>,
    /// As [`TeamTerms::cache_salt`], and used only if it has no team.
    pub cache_salt: String,
}

/// Keys that share their limits and their engines' caches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TeamTerms {
    /// The same on every head.
    pub id: String,
    /// For people.
    pub name: String,
    /// For its keys together.
    pub limits: Limits,
    /// A secret text, the same on every head. Those with the same one share cached prompts.
    pub cache_salt: String,
}

/// The rules for one name that clients can give as `model`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTerms {
    /// Each request goes to one of these, by weight. Without any, the name stands for itself.
    pub targets: Vec<Target>,
    /// Where a request goes when no target has a worker or room, in order.
    pub fallbacks: Vec<String>,
    /// If any are listed, the model does not exist for others. IDs, or in the API also names.
    pub teams: Vec<String>,
}

/// A model that an alias stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// As workers serve it.
    pub model: String,
    /// Its share of the requests. One of zero gets none.
    #[serde(default = "usual_weight")]
    pub weight: u32,
}

fn usual_weight() -> u32 {
    1
}
