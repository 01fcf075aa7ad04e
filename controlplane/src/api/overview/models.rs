//! A row for each model, or other identity group.

use std::collections::BTreeMap;
use std::time::Instant;

use otela_common::{Demand, GroupDemand, IdentityGroup, Pool, Snapshot, ticks};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::departures::{Departures, Group};
use super::millis;
use super::traffic::Window;

const LLM: &str = "llm";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = ModelLoad)]
pub struct Model {
    pub service: String,
    pub name: String,
    /// The name can be sent as the `model` of a chat.
    pub chat: bool,
    pub replicas: usize,
    pub running: u32,
    pub slots: Option<u64>,
    pub queued: u32,
    pub rate: f64,
    pub refused: u64,
    /// Its requests that ended with a 5xx status or were cut, in the last minute.
    pub errors: u64,
    /// What its requests have spent in the queue together in the last minute, sampled every two seconds.
    pub waited_seconds: f64,
    /// From sending a request to a worker, so without the queue.
    pub first_token_ms: Option<f64>,
    /// The time since it lost its last worker. Such a model is listed for 15 minutes.
    pub gone_seconds: Option<u64>,
    /// A fleet starts workers for it when it is asked for.
    pub declared: bool,
}

impl Model {
    /// Whether it has lost its last worker, and nobody is known to start another.
    pub(super) fn is_missed(&self) -> bool {
        self.gone_seconds.is_some() && !self.declared
    }

    pub(super) fn is_short_of_slots(&self) -> bool {
        self.replicas > 0 && (self.waited_seconds > 0.0 || self.refused > 0 || self.queued > 0)
    }
}

pub(super) fn rows(
    demand: &Demand,
    snapshot: &Snapshot,
    recent: &Window,
    departures: &Departures,
    now: Instant,
) -> Vec<Model> {
    let mut groups = BTreeMap::from_iter(departures.groups.keys().map(|it| (it.clone(), None)));
    let in_demand = demand.groups.iter();
    groups.extend(in_demand.map(|it| ((it.service.clone(), it.group.clone()), Some(it))));
    let model = |(key, demand): (Group, Option<&GroupDemand>)| {
        let (service, group) = &key;
        let pool = demand.and_then(|demand| pool(snapshot, demand));
        let workers = pool.map_or(&[][..], |pool| &pool.connected);
        let loads = workers.iter().map(|worker| &worker.peer.load);
        let slots: Option<u64> = loads.map(|it| it.capacity().map(u64::from)).sum();
        let ((rate, refused), chat) = (recent.group(service, group), chat_model(service, group));
        let gone = departures.groups.get(&key);
        Model {
            service: service.clone(),
            name: name(service, group),
            chat: chat.is_some(),
            replicas: demand.map_or(0, |it| it.workers),
            running: demand.map_or(0, |it| it.running),
            slots: slots.filter(|slots| *slots > 0),
            queued: demand.map_or(0, |it| it.queued),
            rate,
            refused,
            errors: pool.map_or(0, |pool| pool.load.errors.get(ticks(now))),
            waited_seconds: recent.waited(service, group),
            first_token_ms: (pool.and_then(|pool| pool.load.first_token.get(ticks(now))))
                .map(millis),
            gone_seconds: gone.map(|(since, ())| now.duration_since(*since).as_secs()),
            declared: chat.is_some_and(|name| snapshot.expected.declared.contains(name)),
        }
    };
    groups.into_iter().map(model).collect()
}

/// A model of `llm` goes by its own name.
pub(super) fn name(service: &str, group: &str) -> String {
    chat_model(service, group).map_or_else(|| format!("{service}: {group}"), str::to_owned)
}

fn chat_model<'a>(service: &str, group: &'a str) -> Option<&'a str> {
    match IdentityGroup::parse(group) {
        Some(IdentityGroup::Exact("model", name)) if service == LLM => Some(name),
        _ => None,
    }
}

fn pool<'a>(snapshot: &'a Snapshot, demand: &GroupDemand) -> Option<&'a Pool> {
    let service = snapshot.services.get(&demand.service)?;
    let pools = |key: &str| {
        let index = service.keys.binary_search_by(|it| it.as_str().cmp(key));
        service.by_key.get(index.ok()?)
    };
    match IdentityGroup::parse(&demand.group)? {
        IdentityGroup::Exact(key, value) => pools(key)?.exact.get(value),
        IdentityGroup::Wildcard(key) => pools(key)?.wildcard.as_ref(),
        IdentityGroup::All => service.catch_all.as_ref(),
    }
}
