//! The candidate with the earliest expected first token: the way there, its backlog, and then the
//! part of the prompt that it has not cached, at its own speed.

use otela_common::{ASSUMED_PREFILL_SPEED, PeerLoad, SECOND};

use super::choice::Choice;
use super::shortest_queue;

/// Each running request slows a new one by about this much, in seconds: one step of decoding.
const DELAY_PER_RUNNING: f32 = 0.01;
/// What a lost segment costs a short request, in seconds: the shortest retransmission timeout.
const DELAY_PER_LOSS: f32 = 0.2;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let Some(prompt) = &choice.subject.prompt else {
        return shortest_queue::pick(choice);
    };
    let (sample, candidates) = (choice.sample(), choice.candidates);
    let speed = |index: usize| candidates[index].peer.load.prefill_speed();
    // A worker that has not been measured is given the benefit of the doubt, so that it soon is.
    let fastest = sample
        .clone()
        .filter_map(speed)
        .max()
        .unwrap_or(ASSUMED_PREFILL_SPEED);
    let cost = |index: usize| {
        let (candidate, load) = (&candidates[index], &candidates[index].peer.load);
        let prefill = prompt.uncached_on(candidate) / speed(index).unwrap_or(fastest) as f32;
        let backlog = load.backlog(choice.now) as f32 / SECOND as f32;
        network_delay(load) + backlog + prefill + DELAY_PER_RUNNING * load.running() as f32
    };
    let costs = sample
        .chain(prompt.holders(candidates))
        .map(|index| (cost(index), index));
    costs
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(0, |(_, index)| index)
}

/// In whole steps, or microseconds of difference would give one idle worker every new prompt.
fn network_delay(load: &PeerLoad) -> f32 {
    let seconds = load.round_trip() as f32 / SECOND as f32 + load.loss() * DELAY_PER_LOSS;
    (seconds / DELAY_PER_RUNNING).floor() * DELAY_PER_RUNNING
}
