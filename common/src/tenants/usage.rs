//! What finished requests have used, on its way to the store.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::PeerId;

/// The sums of some requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    /// Those that an engine worked on. One that was retried or hedged counts once.
    pub requests: u64,
    /// Those of them whose tokens the engine did not report, as when a stream was cancelled.
    pub estimated_requests: u64,
    /// In the prompts.
    pub prompt_tokens: u64,
    /// They are among the prompt's.
    pub cached_tokens: u64,
    /// Generated.
    pub completion_tokens: u64,
}

impl Counts {
    /// Of its fields, as the store and the reports have them.
    pub const NAMES: [&str; 5] = [
        "requests",
        "estimated_requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
    ];

    /// In the order of [`NAMES`](Self::NAMES).
    pub fn values(self) -> [u64; 5] {
        [
            self.requests,
            self.estimated_requests,
            self.prompt_tokens,
            self.cached_tokens,
            self.completion_tokens,
        ]
    }

    /// From values in that order.
    pub fn of(values: [u64; 5]) -> Self {
        Self {
            requests: values[0],
            estimated_requests: values[1],
            prompt_tokens: values[2],
            cached_tokens: values[3],
            completion_tokens: values[4],
        }
    }

    /// No sum overflows.
    pub fn add(&mut self, other: Self) {
        let (ours, theirs) = (self.values(), other.values());
        *self = Self::of(std::array::from_fn(|at| {
            ours[at].saturating_add(theirs[at])
        }));
    }
}

/// What one key's requests for one model on one worker used, within about a tenth of a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageRecord {
    /// When they ended, in Unix seconds.
    pub at: u64,
    /// The key's ID. A client that `security.auth_url` let in has the ID that it gave.
    pub key: String,
    /// The ID of the team that it was in.
    pub team: Option<String>,
    /// The model that served them, or their identity group if that is no model. It is never a
    /// client's own text, and is empty if neither is known.
    pub model: String,
    /// `None` if their client left before one had answered.
    pub worker: Option<PeerId>,
    /// Their sum.
    pub tokens: Counts,
}
