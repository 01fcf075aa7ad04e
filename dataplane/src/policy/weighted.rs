//! A random candidate, in proportion to its weight. Weight zero is chosen only if all are zero.

use super::{Choice, random};

pub(super) fn pick(choice: Choice<'_>) -> usize {
    let mut weights = choice.candidates.iter().map(|c| u64::from(c.weight));
    let total: u64 = weights.clone().sum();
    if total == 0 {
        return random::pick(choice);
    }
    let point = choice.random.u64(..total);
    let mut reached = 0;
    let chosen = weights.position(|weight| {
        reached += weight;
        point < reached
    });
    chosen.unwrap_or(0)
}
