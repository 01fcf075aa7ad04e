//! A row for each model, or other identity group.

use std::time::Instant;

use otela_common::{Demand, GroupDemand, IdentityGroup, Pool, Snapshot, ticks};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
    pub first_token_ms: Option<f64>,
}

pub(super) fn rows(demand: &Demand, snapshot: &Snapshot, recent: &Window) -> Vec<Model> {
    let model = |group: &GroupDemand| {
        let workers = pool(snapshot, group).map_or(&[][..], |pool| &pool.connected);
        let loads = || workers.iter().map(|worker| &worker.peer.load);
        let slots: Option<u64> = loads().map(|it| it.capacity().map(u64::from)).sum();
        let now = ticks(Instant::now());
        let (rate, refused) = recent.group(&group.service, &group.group);
        Model {
            service: group.service.clone(),
            name: name(&group.service, &group.group),
            chat: chat_model(&group.service, &group.group).is_some(),
            replicas: group.workers,
            running: group.running,
            slots: slots.filter(|slots| *slots > 0),
            queued: group.queued,
            rate,
            refused,
            first_token_ms: pool(snapshot, group)
                .and_then(|pool| pool.load.first_token.get(now))
                .map(millis),
        }
    };
    demand.groups.iter().map(model).collect()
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
