//! The candidate with the fewest requests open from this node.

use super::Choice;

/// Larger pools are sampled, so that a pick costs the same at any size. The best of 64 is nearly
/// always among the least loaded few per cent.
const MAX_COMPARED: usize = 64;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    let count = choice.candidates.len();
    // A random start spreads ties, so that cores and heads do not all choose the same worker.
    let start = choice.random.usize(..count);
    let mut best = (u32::MAX, start);
    for index in (start..count).chain(0..start).take(MAX_COMPARED) {
        match choice.candidates[index].peer.load.in_flight() {
            0 => return index,
            load if load < best.0 => best = (load, index),
            _ => {}
        }
    }
    best.1
}
