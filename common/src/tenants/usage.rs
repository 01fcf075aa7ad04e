//! What finished requests have used, on its way to the store.

use std::ops::AddAssign;

use crate::PeerId;

/// A sum of requests and their tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Those that an engine worked on. One that was retried or hedged counts once.
    pub requests: u64,
    /// Those of them whose tokens were estimated, since the engine did not report them.
    pub estimated_requests: u64,
    /// In the prompts.
    pub prompt: u64,
    /// Those of the prompts that the engine had cached.
    pub cached: u64,
    /// Generated.
    pub completion: u64,
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.estimated_requests += other.estimated_requests;
        self.prompt += other.prompt;
        self.cached += other.cached;
        self.completion += other.completion;
    }
}

/// What one key's requests for one model on one worker used, within about a tenth of a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageRecord {
    /// When they ended, in Unix seconds.
    pub at: u64,
    /// The key's ID. A client that `security.auth_url` let in has the ID that it gave.
    pub key: String,
    /// The key's name.
    pub key_name: String,
    /// The ID of the team that it was in.
    pub team: Option<String>,
    /// The model that served them, or their identity group if that is no model. It is never a
    /// client's own text, and is empty if neither is known.
    pub model: String,
    /// `None` if their client left before one had answered.
    pub worker: Option<PeerId>,
    /// Their sum.
    pub tokens: Tokens,
}
