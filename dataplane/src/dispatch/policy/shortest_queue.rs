//! The candidate that runs the fewest requests, for all dispatchers together.

use super::choice::Choice;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let mut best = (u32::MAX, 0);
    for index in choice.sample() {
        match choice.candidates[index].peer.load.running() {
            0 => return index,
            load if load < best.0 => best = (load, index),
            _ => {}
        }
    }
    best.1
}
