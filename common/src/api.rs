//! The part of the API that both planes know: who may call, and the replies that the data plane writes.

#![allow(missing_docs, reason = "docs/routing.md describes the fields")]

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Tier;

/// What the caller of a route must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing, and no limit applies: a load balancer must always get its answer.
    Health,
    Open,
    /// Nothing, and an allowance of its own comes before the rate limit: the page needs many files at once.
    Console,
    /// The admin token, unless the node allows anonymous callers.
    Operator,
    /// The admin token, on the node's own port.
    Admin,
    /// An API key, unless the node allows anonymous callers.
    Client,
    /// An API key and nothing else, which the route checks itself.
    Key,
}

/// What is wrong, and what to do about it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Error)]
pub struct Problem {
    pub error: String,
    pub hint: String,
}

/// How a request would be routed now.
#[derive(Debug, Serialize, ToSchema)]
pub struct Explanation {
    pub service: String,
    pub policy: String,
    /// Set if the request names an alias. The other fields are then about the model that it would go to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<AliasPlan>,
    pub steps: Vec<Step>,
    pub candidates: Vec<Choice>,
    pub shed_probability: f64,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refused>,
}

/// What an alias stands for, in the order in which its models would be asked.
#[derive(Debug, Serialize, ToSchema)]
pub struct AliasPlan {
    pub name: String,
    /// The one that the request would go to. Without a session, targets are taken by their weights, heaviest first.
    pub model: String,
    pub models: Vec<AliasModel>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AliasModel {
    pub model: String,
    /// Zero for a fallback.
    pub weight: u32,
    pub outcome: Outcome,
}

/// One test of the workers, and those that it leaves.
#[derive(Debug, Serialize, ToSchema)]
pub struct Step {
    pub step: &'static str,
    pub candidates: Vec<String>,
    pub dropped: Vec<Dropped>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Dropped {
    pub id: String,
    pub reason: String,
}

/// A worker that the policy may choose.
#[derive(Debug, Serialize, ToSchema)]
pub struct Choice {
    pub id: String,
    pub group: String,
    pub tier: Tier,
    pub trust: u8,
    pub weight: u32,
    pub running: u32,
    pub slots: Option<u32>,
    pub backlog_ms: u64,
}

/// The better comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Sent,
    Queued,
    Waiting,
    Refused,
}

/// What the request's client would be told.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refused {
    pub status: u16,
    pub code: String,
    pub error: String,
    pub hint: String,
}
