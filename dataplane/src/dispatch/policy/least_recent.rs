//! The candidate that has gone longest without a request from this node.

use super::choice::Choice;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    let candidates = choice.candidates.iter().enumerate();
    let oldest = candidates.min_by_key(|(_, candidate)| candidate.peer.load.last_picked());
    oldest.map_or(0, |(index, _)| index)
}
