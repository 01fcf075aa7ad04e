//! The less loaded of two candidates drawn at random.

use super::choice::Choice;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let [first, second] = choice.two();
    let running = |index: usize| choice.candidates[index].peer.load.running();
    if running(second) < running(first) {
        second
    } else {
        first
    }
}
