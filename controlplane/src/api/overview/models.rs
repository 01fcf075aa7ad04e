//! A row for each model, or other identity group.

use std::time::Instant;

use otela_common::{Demand, GroupDemand, IdentityGroup, Pool, Snapshot, ticks};
use serde::Serialize;
use serde_json::Value;

use super::millis;
use super::traffic::Window;
use crate::api::schema::*;

const LLM: &str = "llm";

#[derive(Serialize)]
pub(super) struct Model {
    service: String,
    name: String,
    /// The name can be sent as the `model` of a chat.
    chat: bool,
    replicas: usize,
    running: u32,
    slots: Option<u64>,
    queued: u32,
    rate: f64,
    refused: u64,
    first_token_ms: Option<f64>,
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

impl Model {
    pub(super) fn schema() -> Value {
        object([
            ("service", text()),
            ("name", text()),
            ("chat", flag()),
            ("replicas", count()),
            ("running", count()),
            ("slots", nullable(count())),
            ("queued", count()),
            ("rate", number()),
            ("refused", count()),
            ("first_token_ms", nullable(number())),
        ])
    }
}
