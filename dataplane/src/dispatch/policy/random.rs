//! Any candidate, with equal chance.

use super::choice::Choice;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    choice.random.usize(..choice.candidates.len())
}
