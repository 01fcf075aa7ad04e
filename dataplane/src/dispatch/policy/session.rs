//! The same candidate for the same session, unless that one is overloaded.
//!
//! Each session ranks the workers by a hash of both (rendezvous hashing). So every head agrees, and
//! a worker that comes or goes moves only its own sessions.

use otela_common::{Candidate, stir};

use super::bound::{bound, open_ranks};
use super::choice::Choice;
use super::p2c;

/// A worker or a rank takes a session's requests while it runs less than this times the mean.
const LOAD_BOUND: f64 = 1.25;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let Some(session) = choice.subject.session else {
        return p2c::pick(choice);
    };
    let (sample, candidates) = (choice.sample(), choice.candidates);
    let running = |index: usize| candidates[index].peer.load.running();
    let bound = bound(sample.map(running), LOAD_BOUND);
    let mut best: Option<(u64, usize)> = None;
    for (index, candidate) in candidates.iter().enumerate() {
        let rank = stir(session ^ candidate.key);
        if best.is_none_or(|(highest, _)| rank > highest) && f64::from(running(index)) < bound {
            best = Some((rank, index));
        }
    }
    best.map_or_else(|| p2c::pick(choice), |(_, index)| index)
}

/// The same choice among the ranks of the candidate that was picked.
pub(super) fn pick_rank(session: u64, candidate: &Candidate) -> Option<u8> {
    let seed = stir(session ^ candidate.key);
    open_ranks(&candidate.peer.load, LOAD_BOUND).max_by_key(|rank| stir(seed ^ u64::from(*rank)))
}
