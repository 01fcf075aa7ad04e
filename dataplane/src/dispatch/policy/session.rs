//! The same candidate for the same session, unless that one is overloaded.
//!
//! Each session ranks the workers by a hash of both (rendezvous hashing). So every head agrees, and
//! a worker that comes or goes moves only its own sessions.

use otela_common::stir;

use super::choice::Choice;
use super::p2c;

/// A worker takes sessions while it runs less than this times the mean, plus the slack. Without
/// slack, chance alone would move sessions in a pool that is nearly idle.
const LOAD_BOUND: f64 = 1.25;
const SLACK: f64 = 2.0;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let Some(session) = choice.subject.session else {
        return p2c::pick(choice);
    };
    let (sample, candidates) = (choice.sample(), choice.candidates);
    let running = |index: usize| f64::from(candidates[index].peer.load.running());
    let bound =
        LOAD_BOUND * sample.clone().map(running).sum::<f64>() / sample.count() as f64 + SLACK;
    let mut best: Option<(u64, usize)> = None;
    for (index, candidate) in candidates.iter().enumerate() {
        let rank = stir(session ^ candidate.key);
        if best.is_none_or(|(highest, _)| rank > highest) && running(index) < bound {
            best = Some((rank, index));
        }
    }
    best.map_or_else(|| p2c::pick(choice), |(_, index)| index)
}
