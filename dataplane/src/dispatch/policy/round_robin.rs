//! Each candidate in turn. Every identity group takes its own turns.

use std::sync::atomic::Ordering::Relaxed;

use super::choice::Choice;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    choice.turn.fetch_add(1, Relaxed) % choice.candidates.len()
}
