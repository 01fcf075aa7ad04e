//! The bound on load that affinity must keep to.

use otela_common::PeerLoad;

/// A worker or a rank takes requests while it runs less than this times the mean, plus the slack.
/// Without slack, chance alone would move sessions in a pool that is nearly idle.
const LOAD_BOUND: f64 = 1.25;
const SLACK: f64 = 2.0;

/// What one of those that run so many requests must stay below.
pub(super) fn bound(running: impl Iterator<Item = u32>) -> f64 {
    let add = |(sum, count), running| (sum + f64::from(running), count + 1.0);
    let (sum, count) = running.fold((0.0, 0.0), add);
    LOAD_BOUND * sum / count + SLACK
}

/// The ranks of a worker that are within the bound. Ranks often step together, so that a crowded
/// one slows them all.
pub(super) fn open_ranks(load: &PeerLoad) -> impl Iterator<Item = u8> + Clone {
    let bound = match load.ranks().len() {
        1 => f64::INFINITY,
        _ => bound(load.ranks().map(|rank| load.running_on(rank))),
    };
    (load.ranks()).filter(move |rank| f64::from(load.running_on(*rank)) < bound)
}
