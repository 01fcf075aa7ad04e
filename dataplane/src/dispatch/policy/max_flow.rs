//! Follows the control plane's flow plan, by interleaved weighted round robin.
//!
//! Each worker has a virtual clock, which a request moves on by the inverse of its flow. The one
//! that would finish first is next, so turns are spread evenly and never come in runs.

use std::sync::atomic::Ordering::Relaxed;

use otela_common::Candidate;

use super::choice::Choice;
use super::p2c;

/// One round of the clock, in which each worker has as many turns as its flow.
const ROUND: f64 = (1_u64 << 24) as f64;
const LEAST_FLOW: f32 = 1e-3;

pub(super) fn pick(choice: Choice<'_>) -> usize {
    let time = choice.turn.load(Relaxed) as u64;
    let finish = |candidate: &Candidate| {
        let step = (ROUND / f64::from(candidate.flow)) as u64 + 1;
        // A worker that was away has no turns to make up, and none is more than a step ahead.
        let clock = candidate.peer.load.flow_clock.load(Relaxed);
        clock.clamp(time.saturating_sub(step), time) + step
    };
    let planned = choice
        .candidates
        .iter()
        .enumerate()
        .filter(|(_, c)| c.flow >= LEAST_FLOW);
    let Some((finish, index)) = planned.map(|(index, c)| (finish(c), index)).min() else {
        return p2c::pick(choice);
    };
    choice.candidates[index]
        .peer
        .load
        .flow_clock
        .store(finish, Relaxed);
    choice.turn.fetch_max(finish as usize, Relaxed);
    index
}
