//! Load-balancing policies. A policy is one file with a `pick` function, and a line in `POLICIES`.
//!
//! It sees only the candidates that are left after matching, filters and earlier attempts. It runs
//! on every core at once, so it must not lock or wait; state lives in the atomic counters.

mod least_recent;
mod random;
mod round_robin;
mod shortest_queue;
#[cfg(test)]
mod tests;
mod weighted;

use std::sync::atomic::AtomicUsize;

use otela_common::{Candidate, Routing};

/// Returns an index into `choice.candidates`.
pub(crate) type Policy = fn(Choice<'_>) -> usize;

const POLICIES: &[(&str, Policy)] = &[
    ("random", random::pick),
    ("round-robin", round_robin::pick),
    ("shortest-queue", shortest_queue::pick),
    ("least-recent", least_recent::pick),
];

/// What a policy decides from.
pub(crate) struct Choice<'a> {
    /// Never empty, and in a stable order.
    pub(crate) candidates: &'a [Candidate],
    /// A counter of this identity group's own, shared by all cores.
    pub(crate) turn: &'a AtomicUsize,
    pub(crate) random: &'a mut fastrand::Rng,
}

/// The values that `lb-policy` takes.
pub fn policy_names() -> Vec<&'static str> {
    POLICIES.iter().map(|(name, _)| *name).collect()
}

/// Names are checked where they are set, so an unknown one here can only be a default's.
pub(crate) fn for_routing(routing: &Routing) -> Policy {
    if routing.weighted {
        return weighted::pick;
    }
    let named = POLICIES.iter().find(|(name, _)| *name == routing.policy);
    named.map_or(random::pick, |(_, policy)| *policy)
}
