//! Puts the figures into words, once for the console and the terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use otela_common::Unserved;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::members::{Draft, Member, State};
use super::models::Model;
use super::traffic::{FirstToken, RECENT};

/// A worker is singled out if it takes this many times as long as the median.
const OUTLIER: f64 = 3.0;
const ENDS_SOON_SECONDS: u64 = 600;
const MOST_NAMED: usize = 3;
/// Each visit to the console begins with a call that lacks the token, so this many a minute mean nothing.
const SIGN_INS: u64 = 10;

/// Something that an operator should look at.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Notice {
    /// `store`, `unserved`, `queue`, `lost`, `no_engine`, `ejected`, `errors`, `lossy`, `unknown_model`,
    /// `refused` or `ending`. A later release may add kinds.
    pub kind: String,
    /// Whether capacity is lost or requests fail.
    pub urgent: bool,
    /// What is wrong, and with whom.
    pub text: String,
    /// The likely cause, or what to do.
    pub advice: String,
}

/// What the notices are drawn from.
pub(super) struct Findings<'a> {
    pub(super) nodes: &'a [Draft<'a>],
    pub(super) models: &'a [Model],
    pub(super) unserved: &'a [Unserved],
    pub(super) refusals: &'a BTreeMap<&'static str, u64>,
    pub(super) store_is_down: bool,
}

/// Where the wait for a first token goes, and where to look next. `starts` requests have had theirs.
pub(super) fn verdict(
    times: Option<&FirstToken>,
    starts: u64,
    models: &[Model],
    nodes: &[Draft<'_>],
) -> Option<String> {
    const REMEDY: &str = "Add replicas or slots.";
    let waited_for = models.iter().filter(|it| it.is_short_of_slots());
    let waited_for = waited_for.max_by(|a, b| a.waited_seconds.total_cmp(&b.waited_seconds));
    let whose = waited_for.map_or(String::new(), |it| format!(" for {:.60}", it.name));
    let share = |part: f64, of: &FirstToken| (100.0 * part / of.mean_ms.max(f64::EPSILON)).round();
    if let Some(times) = times.filter(|it| it.queue_ms > it.network_ms.max(it.engine_ms)) {
        let share = share(times.queue_ms, times);
        return Some(format!(
            "{share}% is the queue: requests{whose} wait for a free worker. {REMEDY}"
        ));
    }
    // The means know nothing of those that still wait, or have given up.
    let elsewhere = times.map_or(0.0, |it| it.mean_ms * starts as f64 / 1000.0);
    if waited_for.is_some_and(|it| it.refused > 0 || it.waited_seconds > elsewhere) {
        return Some(format!(
            "The delay is the queue: requests{whose} wait for a free worker, and the means count \
             only those that got one. {REMEDY}"
        ));
    }
    let times = times?;
    if times.network_ms > times.engine_ms {
        let farthest = outlier(nodes, |node| node.rtt_ms);
        let farthest = farthest.map(|name| format!(" The longest round trip is to {name}."));
        let (share, farthest) = (share(times.network_ms, times), farthest.unwrap_or_default());
        return Some(format!(
            "{share}% is the network between this node and its workers.{farthest}"
        ));
    }
    let slowest = outlier(nodes, |node| node.first_token_ms);
    let slowest = slowest.map(|name| format!(" The slowest worker is {name}."));
    let (share, slowest) = (share(times.engine_ms, times), slowest.unwrap_or_default());
    Some(format!("{share}% is spent in the engines.{slowest}"))
}

/// The name of the node with the largest figure, if that stands out.
fn outlier(nodes: &[Draft<'_>], figure: impl Fn(&Member) -> Option<f64>) -> Option<String> {
    let known = nodes
        .iter()
        .filter_map(|it| Some((figure(&it.figures)?, it)));
    let mut known: Vec<_> = known.collect();
    known.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (largest, node) = known.last()?;
    (*largest > OUTLIER * known[(known.len() - 1) / 2].0).then(|| format!("{:.40}", node.name()))
}

impl Findings<'_> {
    /// The most urgent comes first.
    pub(super) fn notices(&self) -> Vec<Notice> {
        let in_state = |state| self.names(|it| it.state == state && it.troubled);
        let ends_soon = |node: &Member| node.seconds_left.is_some_and(|it| it < ENDS_SOON_SECONDS);
        let unserved = self.models.iter().filter(|it| it.is_missed());
        let all = [
            (
                ("store", true, "The store is out of reach"),
                self.store_is_down.then(|| "changes are refused".to_owned()),
                "This head serves from its last copy. Its log has the database's error.",
            ),
            (
                ("unserved", true, "No worker is left for"),
                some_of(unserved, |it| format!("{:.60}", it.name)),
                "Its workers are lost, drained or without an engine, so its requests fail.",
            ),
            (
                ("queue", true, "Waiting in the queue for"),
                self.queues(),
                "Its workers have no free slot. Add replicas or slots.",
            ),
            (
                ("lost", true, "Not answering"),
                in_state(State::Lost),
                "It did not say goodbye, so it was killed, or its machine or the network to it has failed.",
            ),
            (
                ("no_engine", true, "No healthy engine"),
                in_state(State::NoEngine),
                "The worker answers, but its engine is loading or down. The worker's log says which.",
            ),
            (
                ("ejected", true, "Ejected for failing"),
                in_state(State::Ejected),
                "It gets no requests for a while, and is then tried again.",
            ),
            (
                ("errors", true, "Failed in the last minute"),
                self.failures(),
                "The engine answered with an error, or the connection to it broke.",
            ),
            (
                ("lossy", false, "Losing packets"),
                in_state(State::Lossy),
                "Its replies are slower for it. Look at the network on the way there.",
            ),
            (
                ("unknown_model", false, "Asked for, but not served"),
                self.wishes(),
                "Start a worker for it, or make that name an alias.",
            ),
            (
                ("refused", false, "Refused in the last minute"),
                self.refusals(),
                "This node turned these requests away itself.",
            ),
            (
                ("ending", false, "Ending within 10 minutes"),
                self.names(ends_soon),
                "Its job reaches its time limit.",
            ),
        ];
        let notices = all
            .into_iter()
            .filter_map(|((kind, urgent, what), whom, advice)| {
                Some(Notice {
                    text: format!("{what}: {}", whom?),
                    kind: kind.to_owned(),
                    urgent,
                    advice: advice.to_owned(),
                })
            });
        notices.collect()
    }

    fn names(&self, test: impl Fn(&Member) -> bool) -> Option<String> {
        let found = self.nodes.iter().filter(|node| test(&node.figures));
        some_of(found, |node| format!("{:.40}", node.name()))
    }

    /// A queue that is soon gone is no trouble.
    fn queues(&self) -> Option<String> {
        let short = self.models.iter().filter(|it| it.is_short_of_slots());
        let lasting =
            short.filter(|it| it.refused > 0 || (it.queued > 0 && it.waited_seconds > 0.0));
        let mut lasting = Vec::from_iter(lasting);
        lasting.sort_by_key(|it| Reverse((it.refused, it.queued)));
        let describe = |it: &Model| {
            format!(
                "{:.60} ({} now, {} refused)",
                it.name, it.queued, it.refused
            )
        };
        some_of(lasting, describe)
    }

    fn failures(&self) -> Option<String> {
        let failing = (self.nodes.iter())
            .filter(|it| it.figures.errors > 0 && it.figures.state != State::Ejected);
        let mut failing = Vec::from_iter(failing);
        failing.sort_by_key(|it| Reverse(it.figures.errors));
        some_of(failing, |it| {
            format!("{:.40} ({})", it.name(), it.figures.errors)
        })
    }

    /// But for the models that have a notice of their own.
    fn wishes(&self) -> Option<String> {
        let is_missed =
            |name: &str| (self.models.iter()).any(|it| it.name == name && it.is_missed());
        let is_new = |wish: &&Unserved| {
            u64::from(wish.idle_seconds) < RECENT.as_secs() && !is_missed(&wish.model)
        };
        let mut wishes = Vec::from_iter(self.unserved.iter().filter(is_new));
        wishes.sort_by_key(|wish| Reverse(wish.refused));
        some_of(wishes, |wish| format!("{:.60}", wish.model))
    }

    fn refusals(&self) -> Option<String> {
        let mut causes = Vec::from_iter(self.refusals);
        causes.retain(|(cause, count)| **cause != "invalid_admin_token" || **count > SIGN_INS);
        causes.sort_by_key(|(_, count)| Reverse(**count));
        let describe =
            |(cause, count): (&&str, _)| format!("{} ({count})", cause.replace('_', " "));
        some_of(causes, describe)
    }
}

/// Describes the first few, and counts the rest. `None` if there is none.
fn some_of<T>(
    items: impl IntoIterator<Item = T>,
    describe: impl Fn(T) -> String,
) -> Option<String> {
    let mut items = items.into_iter().fuse();
    let named = items.by_ref().take(MOST_NAMED).map(describe);
    let named = named.reduce(|all, next| all + ", " + &next)?;
    Some(match items.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    })
}

#[cfg(test)]
mod tests {
    use libp2p::PeerId;

    use super::*;
    use crate::table::{Known, Record};

    fn times(queue_ms: f64, network_ms: f64, engine_ms: f64) -> FirstToken {
        FirstToken {
            mean_ms: queue_ms + network_ms + engine_ms,
            queue_ms,
            network_ms,
            engine_ms,
        }
    }

    fn workers(figures: &[f64]) -> Vec<Draft<'static>> {
        let worker = |(number, figure): (usize, &f64)| {
            let mut record = Record::default();
            record.profile.labels = [("name".to_owned(), format!("w{number}"))].into();
            let known = Known {
                id: PeerId::random(),
                incarnation: 0,
                left: false,
                record: record.into(),
            };
            let mut draft = Draft::new(Box::leak(known.into()), None);
            (draft.figures.rtt_ms, draft.figures.first_token_ms) = (Some(*figure), Some(*figure));
            draft
        };
        figures.iter().enumerate().map(worker).collect()
    }

    #[test]
    fn the_verdict_names_the_largest_part_and_only_a_worker_that_stands_out() {
        let (alike, uneven) = (workers(&[10.0, 25.0]), workers(&[10.0, 90.0, 12.0]));
        let (network, engine) = (times(1.0, 8.0, 1.0), times(0.0, 1.0, 3.0));
        let verdict = |times, nodes| verdict(Some(times), 1, &[], nodes).unwrap();
        let queue = times(6.0, 2.0, 2.0);
        assert!(verdict(&queue, &uneven).starts_with("60% is the queue"));
        assert!(verdict(&network, &alike).starts_with("80% is the network"));
        assert!(verdict(&network, &uneven).ends_with("round trip is to w1."));
        assert_eq!(verdict(&engine, &alike), "75% is spent in the engines.");
        assert!(verdict(&engine, &uneven).ends_with("The slowest worker is w1."));
    }

    #[test]
    fn requests_that_still_wait_decide_the_verdict_once_they_outweigh_those_that_were_served() {
        let verdict = |waited_seconds| {
            let model = Model {
                name: "m".to_owned(),
                replicas: 1,
                queued: 4,
                waited_seconds,
                ..Model::default()
            };
            verdict(Some(&times(0.0, 50.0, 950.0)), 20, &[model], &[]).unwrap()
        };
        assert_eq!(verdict(8.0), "95% is spent in the engines.");
        assert!(verdict(80.0).starts_with("The delay is the queue: requests for m wait"));
    }

    #[test]
    fn a_notice_stays_short_however_many_workers_it_is_about() {
        let texts = |nodes: &[Draft<'_>]| {
            let findings = Findings {
                nodes,
                models: &[],
                unserved: &[],
                refusals: &BTreeMap::new(),
                store_is_down: false,
            };
            Vec::from_iter(findings.notices().into_iter().map(|it| it.text))
        };
        let mut nodes = workers(&[1.0; 1000]);
        assert_eq!(texts(&nodes), [""; 0]);
        for node in &mut nodes {
            (node.figures.state, node.figures.troubled) = (State::Ejected, true);
        }
        assert_eq!(
            texts(&nodes),
            ["Ejected for failing: w0, w1, w2 and 997 more"]
        );
    }
}
