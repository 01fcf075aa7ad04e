//! A random candidate, in proportion to a score from its weight, its free slots and its latency.
//! Weight zero is chosen only if all are zero.

use otela_common::{Candidate, SECOND};

use super::choice::Choice;
use super::random;

/// Added to every latency, so that differences that no user feels leave the weights alone.
const LATENCY_FLOOR: u64 = SECOND / 4;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    let known = choice
        .candidates
        .iter()
        .filter_map(|c| c.peer.load.mean_latency());
    let fastest = known.min().unwrap_or(0);
    let score = |Candidate { peer, weight, .. }: &Candidate| {
        let used = peer.load.capacity().map_or(0.0, |slots| {
            f64::from(peer.load.running()) / f64::from(slots)
        });
        let latency = peer.load.mean_latency().unwrap_or(fastest) + LATENCY_FLOOR;
        f64::from(*weight) * (1.0 - used).max(0.0) / latency as f64
    };
    // One pass, because the scores can change between two.
    let (mut total, mut chosen) = (0.0, None);
    for (index, score) in choice.candidates.iter().map(score).enumerate() {
        total += score;
        if choice.random.f64() * total < score {
            chosen = Some(index);
        }
    }
    chosen.unwrap_or_else(|| random::pick(choice))
}
