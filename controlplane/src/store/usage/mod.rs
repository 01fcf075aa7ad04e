//! What was used: summed by the hour, and rolled up by the day and the month as it is written.

mod report;
mod write;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(super) use self::report::spent_since;
pub(crate) use self::report::{Dimension, Question, UsageRow};
pub(super) use self::write::{ADD, Batch, Sums, Whose, seal, sent};

/// The sums of some requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Counts {
    pub(crate) requests: i64,
    /// Those of them whose tokens the engine did not report, as when a stream was cancelled.
    pub(crate) estimated_requests: i64,
    pub(crate) prompt_tokens: i64,
    /// They are among the prompt's.
    pub(crate) cached_tokens: i64,
    pub(crate) completion_tokens: i64,
}

impl Counts {
    pub(crate) const NAMES: [&str; 5] = [
        "requests",
        "estimated_requests",
        "prompt_tokens",
        "cached_tokens",
        "completion_tokens",
    ];

    pub(crate) fn values(self) -> [i64; 5] {
        [
            self.requests,
            self.estimated_requests,
            self.prompt_tokens,
            self.cached_tokens,
            self.completion_tokens,
        ]
    }

    pub(super) fn of(
        [
            requests,
            estimated_requests,
            prompt_tokens,
            cached_tokens,
            completion_tokens,
        ]: [i64; 5],
    ) -> Self {
        Self {
            requests,
            estimated_requests,
            prompt_tokens,
            cached_tokens,
            completion_tokens,
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        let (ours, theirs) = (self.values(), other.values());
        *self = Self::of(std::array::from_fn(|at| {
            ours[at].saturating_add(theirs[at])
        }));
    }
}
