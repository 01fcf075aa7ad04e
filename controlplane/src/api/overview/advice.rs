//! Puts the figures into words, once for the dashboard and the terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use otela_common::Unserved;

use super::members::{Member, State};
use super::traffic::{FirstToken, RECENT};

/// A worker is singled out if it takes this many times as long as the median.
const OUTLIER: f64 = 3.0;
const ENDS_SOON_SECONDS: u64 = 600;
const MOST_NAMED: usize = 3;

/// Which part of the time to a first token is the largest, and where to look next.
pub(super) fn verdict(times: &FirstToken, nodes: &[Member]) -> String {
    let share = |part: f64| (100.0 * part / times.mean_ms.max(f64::EPSILON)).round();
    if times.queue_ms > times.network_ms.max(times.engine_ms) {
        let share = share(times.queue_ms);
        return format!(
            "{share}% is the queue: requests wait for a free worker. Add replicas or slots."
        );
    }
    if times.network_ms > times.engine_ms {
        let farthest = outlier(nodes, |node| node.rtt_ms);
        let farthest = farthest.map(|name| format!(" The longest round trip is to {name}."));
        let (share, farthest) = (share(times.network_ms), farthest.unwrap_or_default());
        return format!("{share}% is the network between this node and its workers.{farthest}");
    }
    let slowest = outlier(nodes, |node| node.first_token_ms);
    let slowest = slowest.map(|name| format!(" The slowest worker is {name}."));
    let (share, slowest) = (share(times.engine_ms), slowest.unwrap_or_default());
    format!("{share}% is spent in the engines.{slowest}")
}

/// The name of the node with the largest figure, if that stands out.
fn outlier(nodes: &[Member], figure: impl Fn(&Member) -> Option<f64>) -> Option<String> {
    let known = nodes.iter().filter_map(|it| Some((figure(it)?, it)));
    let mut known: Vec<_> = known.collect();
    known.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (largest, node) = known.last()?;
    (*largest > OUTLIER * known[(known.len() - 1) / 2].0).then(|| format!("{:.40}", node.name))
}

/// What an operator should look at, most urgent first.
pub(super) fn notices(
    nodes: &[Member],
    lost: Vec<String>,
    unserved: &[Unserved],
    refusals: &BTreeMap<&'static str, u64>,
) -> Vec<String> {
    let names = |test: &dyn Fn(&Member) -> bool| {
        let found = nodes.iter().filter(|node| test(node));
        Vec::from_iter(found.map(|node| format!("{:.40}", node.name)))
    };
    let ends_soon = |node: &Member| node.seconds_left.is_some_and(|it| it < ENDS_SOON_SECONDS);

    let is_recent = |wish: &&Unserved| u64::from(wish.idle_seconds) < RECENT.as_secs();
    let mut wishes: Vec<_> = unserved.iter().filter(is_recent).collect();
    wishes.sort_by_key(|wish| Reverse(wish.refused));
    let wishes = wishes.iter().map(|wish| format!("{:.60}", wish.model));
    let mut causes: Vec<_> = refusals.iter().collect();
    // Each sign-in to the dashboard begins with one of these, and no client is any the worse.
    causes.retain(|(cause, _)| **cause != "invalid_admin_token");
    causes.sort_by_key(|(_, count)| Reverse(**count));
    let causes = causes
        .iter()
        .map(|(cause, count)| format!("{} ({count})", cause.replace('_', " ")));

    let findings = [
        ("Not answering", lost),
        (
            "No healthy engine",
            names(&|it| it.state == State::NoEngine && it.troubled),
        ),
        (
            "Ejected for failing",
            names(&|it| it.state == State::Ejected),
        ),
        ("Losing packets", names(&|it| it.state == State::Lossy)),
        ("Asked for, but not served", wishes.collect()),
        ("Refused in the last minute", causes.collect()),
        ("Ending within 10 minutes", names(&ends_soon)),
    ];
    let found = findings.iter().filter(|(_, items)| !items.is_empty());
    found
        .map(|(what, items)| format!("{what}: {}", some_of(items)))
        .collect()
}

fn some_of(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(queue_ms: f64, network_ms: f64, engine_ms: f64) -> FirstToken {
        FirstToken {
            mean_ms: queue_ms + network_ms + engine_ms,
            queue_ms,
            network_ms,
            engine_ms,
        }
    }

    fn workers(figures: &[f64]) -> Vec<Member> {
        let worker = |(number, figure): (usize, &f64)| Member {
            name: format!("w{number}"),
            rtt_ms: Some(*figure),
            first_token_ms: Some(*figure),
            ..Member::default()
        };
        figures.iter().enumerate().map(worker).collect()
    }

    #[test]
    fn the_verdict_names_the_largest_part_and_only_a_worker_that_stands_out() {
        let (alike, uneven) = (workers(&[10.0, 25.0]), workers(&[10.0, 90.0, 12.0]));
        let (network, engine) = (times(1.0, 8.0, 1.0), times(0.0, 1.0, 3.0));
        assert!(verdict(&times(6.0, 2.0, 2.0), &uneven).starts_with("60% is the queue"));
        assert!(verdict(&network, &alike).starts_with("80% is the network"));
        assert!(verdict(&network, &uneven).ends_with("round trip is to w1."));
        assert_eq!(verdict(&engine, &alike), "75% is spent in the engines.");
        assert!(verdict(&engine, &uneven).ends_with("The slowest worker is w1."));
    }

    #[test]
    fn a_notice_stays_short_however_many_workers_it_is_about() {
        let mut nodes = workers(&[1.0; 1000]);
        assert_eq!(notices(&nodes, Vec::new(), &[], &BTreeMap::new()), [""; 0]);
        nodes.iter_mut().for_each(|it| it.state = State::Ejected);
        let expected = ["Ejected for failing: w0, w1, w2 and 997 more"];
        assert_eq!(notices(&nodes, Vec::new(), &[], &BTreeMap::new()), expected);
    }
}
