//! Of two candidates drawn at random, the one whose recent time to a first token, multiplied by its
//! load, is lower.

use super::choice::Choice;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let places = choice.two();
    let loads = places.map(|index| &choice.candidates[index].peer.load);
    let latencies = match loads.map(|load| load.peak_latency(choice.now)) {
        [Some(first), Some(second)] => [first, second],
        // One that has not answered yet is taken to be as fast as the other.
        _ => [1.0; 2],
    };
    let cost = |side: usize| latencies[side] * (f64::from(loads[side].running()) + 1.0);
    places[usize::from(cost(1) < cost(0))]
}
