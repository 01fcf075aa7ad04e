//! What clients ask for: of each identity group, and of models that nobody serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Clients choose these names, so few are kept, and not for long.
const MAX_UNSERVED: usize = 64;
const UNSERVED_LIFETIME: Duration = Duration::from_secs(3600);

/// One identity group's counters. They are shared by all threads and outlive snapshots.
#[derive(Debug, Default)]
pub struct GroupLoad {
    /// The group, as text.
    pub name: String,
    /// A counter for policies that take turns.
    pub turn: AtomicUsize,
    /// Requests that have matched it, ever.
    pub requests: AtomicU64,
    /// Requests that run or wait.
    pub open: AtomicU32,
    /// Those of them that wait for a free worker.
    pub queued: AtomicU32,
    /// Requests that were refused for lack of workers, ever.
    pub refused: AtomicU64,
    /// How long its longer requests take, in ticks.
    pub long_duration: AtomicU64,
    /// The wait for a first token beyond which a request is hedged, for plain and streamed ones.
    pub slow_start: [AtomicU64; 2],
    /// When a worker was last chosen from it by a prompt or a session, to the second; zero if never.
    pub wanted_at: AtomicU64,
    /// Since when its workers' caches have been followed for that.
    pub wanted_since: AtomicU64,
    /// From sending a streamed request to its first token, so without the queue.
    pub first_token: crate::RecentMean,
    /// Requests that ended with a 5xx status, or were cut.
    pub errors: crate::RecentCount,
}

/// What this node is asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Each group that is offered or still has requests, sorted.
    pub groups: Vec<GroupDemand>,
    /// The latest models that were asked for in vain, sorted.
    pub unserved: Vec<Unserved>,
}

/// The requests for one identity group. `requests` and `refused` only grow, until the node restarts
/// or the group comes or goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Served)]
pub struct GroupDemand {
    /// The service's name.
    pub service: String,
    /// Such as `model=Qwen/Qwen3-8B`.
    #[serde(rename = "identity_group")]
    pub group: String,
    /// The one model that the group names, if it does.
    pub model: Option<String>,
    /// Workers that are connected.
    pub workers: usize,
    /// Requests since the group was first offered.
    pub requests: u64,
    /// Requests that a worker has.
    pub running: u32,
    /// Requests that wait for one.
    pub queued: u32,
    /// Requests refused since the group was first offered.
    pub refused: u64,
}

/// A model that clients ask for and nobody serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Unserved {
    /// The service's name.
    pub service: String,
    /// As the client wrote it.
    pub model: String,
    /// Requests refused since it was put on the list.
    pub refused: u64,
    /// The time since the last of them.
    pub idle_seconds: u32,
}

#[derive(Debug, Default)]
pub(crate) struct UnservedList(BTreeMap<(String, String), (u64, Instant)>);

impl UnservedList {
    /// The `declared` models of the LLM service take none of the places that clients compete for.
    pub(crate) fn note(
        &mut self,
        service: &str,
        model: &str,
        declared: &BTreeSet<String>,
        now: Instant,
    ) {
        let name = (service.to_owned(), model.to_owned());
        if !self.0.contains_key(&name) {
            let others = (self.0.iter())
                .filter(|((service, model), _)| service != "llm" || !declared.contains(model));
            // Names that were seen once go first, so that noise cannot push out a real wish.
            let weakest = (others.clone()).min_by_key(|(_, (count, last))| (*count > 1, *last));
            let weakest = weakest.filter(|_| others.count() >= MAX_UNSERVED);
            if let Some(weakest) = weakest.map(|(name, _)| name.clone()) {
                self.0.remove(&weakest);
            }
        }
        let (count, last) = self.0.entry(name).or_insert((0, now));
        (*count, *last) = (*count + 1, now);
    }

    pub(crate) fn list(
        &mut self,
        is_served: impl Fn(&str, &str) -> bool,
        now: Instant,
    ) -> Vec<Unserved> {
        self.0.retain(|(service, model), (_, last)| {
            now.duration_since(*last) < UNSERVED_LIFETIME && !is_served(service, model)
        });
        let entries = self
            .0
            .iter()
            .map(|((service, model), (refused, last))| Unserved {
                service: service.clone(),
                model: model.clone(),
                refused: *refused,
                idle_seconds: now.duration_since(*last).as_secs() as u32,
            });
        entries.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_stays_bounded_and_keeps_the_one_that_recurs() {
        let (mut list, start) = (UnservedList::default(), Instant::now());
        let none = &BTreeSet::new();
        list.note("llm", "wanted", none, start);
        list.note("llm", "wanted", none, start);
        for number in 0..1000 {
            list.note(
                "llm",
                &number.to_string(),
                none,
                start + Duration::from_secs(1),
            );
        }
        let listed = list.list(|_, _| false, start);
        assert_eq!(
            (listed.len(), &*listed[MAX_UNSERVED - 1].model),
            (MAX_UNSERVED, "wanted")
        );
        assert_eq!(
            list.list(|_, model| model == "wanted", start).len(),
            MAX_UNSERVED - 1
        );
        assert_eq!(list.list(|_, _| false, start + 2 * UNSERVED_LIFETIME), []);
    }
}
