//! Load-balancing policies. A policy is one file with a `pick` function, and a line in `POLICIES`.
//!
//! It sees only the candidates that are left after matching, filters and earlier attempts. It runs
//! on every core at once, so it must not lock or wait; state lives in the atomic counters.

mod bound;
mod cache_aware;
mod choice;
mod least_recent;
mod max_flow;
mod p2c;
mod peak_ewma;
mod random;
mod round_robin;
mod session;
mod shortest_queue;
#[cfg(test)]
mod tests;
mod wasm;
mod weighted;

use otela_common::{Candidate, Routing};

pub(crate) use choice::{Choice, Policy, Reads, Subject};
pub use wasm::load_plugin;

/// Returns an index into `choice.candidates`.
type PickFn = fn(Choice<'_>) -> usize;

const POLICIES: &[(&str, PickFn, Reads)] = &[
    ("random", random::pick, Reads::Nothing),
    ("round-robin", round_robin::pick, Reads::Nothing),
    ("shortest-queue", shortest_queue::pick, Reads::Nothing),
    ("least-recent", least_recent::pick, Reads::Nothing),
    ("p2c", p2c::pick, Reads::Nothing),
    ("peak-ewma", peak_ewma::pick, Reads::Nothing),
    ("session", session::pick, Reads::Session),
    ("cache-aware", cache_aware::pick, Reads::Prompt),
    ("max-flow", max_flow::pick, Reads::Nothing),
];

/// The values that `lb-policy` takes.
pub fn policy_names() -> Vec<&'static str> {
    POLICIES.iter().map(|(name, ..)| *name).collect()
}

/// Names are checked where they are set, so an unknown one here can only be a default's.
pub(crate) fn for_routing(routing: &Routing) -> Policy {
    if let Some(plugin) = routing.plugin.as_ref().filter(|_| !routing.weighted) {
        return wasm::policy(plugin);
    }
    let named = POLICIES.iter().find(|(name, ..)| *name == routing.policy);
    let (pick, reads): (PickFn, _) = match named {
        _ if routing.weighted => (weighted::pick, Reads::Nothing),
        Some((_, pick, reads)) => (*pick, *reads),
        None => (random::pick, Reads::Nothing),
    };
    Policy {
        pick: Box::new(pick),
        reads,
    }
}

/// Which rank of the picked `candidate` is to have the request, if it has several and the policy
/// has read enough to care.
pub(crate) fn pick_rank(
    subject: &Subject,
    candidate: &Candidate,
    now: u64,
    random: &mut fastrand::Rng,
) -> Option<u8> {
    match (&subject.prompt, subject.session) {
        _ if candidate.peer.load.ranks().len() < 2 => None,
        (Some(prompt), _) => cache_aware::pick_rank(prompt, candidate, now, random),
        (None, session) => session::pick_rank(session?, candidate),
    }
}
