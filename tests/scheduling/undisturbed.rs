//! Keeps an overloaded machine out of the tests of where requests go.
//!
//! A worker that gets no CPU for five seconds drops out of the mesh, and a late acknowledgement
//! looks like a longer way. A policy is right to avoid such a worker, so a trial that has met one
//! shows nothing, whatever its result.

use crate::support::{Node, Worker, wait_for};

/// A loopback path must measure below these to cost `cache-aware` less than its step of 10 ms.
const PATH_LIMITS: [(&str, f64); 3] = [
    ("otela_peer_min_rtt_seconds", 0.004),
    ("otela_peer_loss_ratio", 0.025),
    ("otela_peer_ejected", 0.5),
];

/// The result of the first trial throughout which all `heads` had all `workers` at hand. Each trial
/// is given another multiple of 1,000, so that it can use prompts that no cache has.
pub(crate) fn undisturbed<T>(
    heads: &[&Node],
    workers: &[&Node],
    mut trial: impl FnMut(u64) -> T,
) -> T {
    let is_whole = |head: &&Node| workers.iter().all(|it| head.lists(it)) && is_near(head);
    let upsets = || Vec::from_iter(heads.iter().map(|head| upsets(head)));
    for attempt in 0..5 {
        let before = wait_for("the pool is whole", || {
            let before = upsets();
            heads.iter().all(is_whole).then_some(before)
        });
        let result = trial(attempt * 1000);
        if heads.iter().all(is_whole) && upsets() == before {
            return result;
        }
    }
    panic!("workers dropped out during each of five trials");
}

pub(crate) fn nodes(workers: &[Worker]) -> Vec<&Node> {
    Vec::from_iter(workers.iter().map(|worker| &worker.node))
}

fn is_near(head: &Node) -> bool {
    let page = head.read("/metrics").text();
    page.lines().all(|line| {
        let value = || line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        (PATH_LIMITS.iter()).all(|(name, limit)| !line.starts_with(name) || value() < *limit)
    })
}

/// It rises whenever a worker is lost, comes back, or fails a request.
fn upsets(head: &Node) -> (usize, u64) {
    let log = head.process.log();
    let lines = ["Lost worker", "Connected to worker"].map(|it| log.matches(it).count());
    let retries = head.metric("otela_routing_retries_total", &[]);
    (lines.iter().sum(), retries as u64)
}
