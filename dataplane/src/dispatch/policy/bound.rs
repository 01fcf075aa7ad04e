//! The bound on load that affinity must keep to.

use otela_common::PeerLoad;

/// Without slack, chance alone would move requests in a pool that is nearly idle.
const SLACK: f64 = 2.0;

/// What one of those that run so many requests must stay below: `factor` times the mean, and slack.
pub(super) fn bound(running: impl Iterator<Item = u32>, factor: f64) -> f64 {
    let add = |(sum, count), running| (sum + f64::from(running), count + 1.0);
    let (sum, count) = running.fold((0.0, 0.0), add);
    factor * sum / count + SLACK
}

/// The ranks of a worker that are within the bound. Ranks often step together, so that a crowded
/// one slows them all.
pub(super) fn open_ranks(load: &PeerLoad, factor: f64) -> impl Iterator<Item = u8> + Clone {
    let bound = match load.ranks().len() {
        1 => f64::INFINITY,
        _ => bound(load.ranks().map(|rank| load.running_on(rank)), factor),
    };
    (load.ranks()).filter(move |rank| f64::from(load.running_on(*rank)) < bound)
}
