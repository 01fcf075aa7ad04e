//! `GET` and `PATCH /v1/admin/routing`. A patch is applied whole or not at all.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use otela_common::{HedgeAfter, IdentityGroup, Plugin, scalars};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use utoipa::openapi::schema::AnyOfBuilder;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::naming::Naming;
use super::operation::Operation;
use super::refusal::Refusal;
use super::request::{self, Object, Parameters};
use super::scope::Scoped;
use super::stored::NO_STORE;
use super::stored_routing;
use crate::Config;
use crate::local::Local;
use crate::node::Node;
use crate::store::Actor;

/// In each map, and among the drained peers.
pub(super) const MAX_ENTRIES: usize = 4096;
const SECTIONS: [&str; 2] = ["routing", "scalability"];

/// The parameters, under the names of their settings.
#[derive(Serialize, ToSchema)]
struct Routing {
    #[serde(rename = "lb-policy")]
    lb_policy: String,
    #[serde(rename = "routing.retry_enabled")]
    retry_enabled: bool,
    #[serde(rename = "routing.max_retries")]
    max_retries: u32,
    #[serde(rename = "routing.retry_after_send")]
    retry_after_send: bool,
    #[serde(rename = "routing.queue_limit")]
    queue_limit: u32,
    #[serde(rename = "routing.queue_timeout")]
    queue_timeout: String,
    #[serde(rename = "routing.stall_timeout")]
    stall_timeout: String,
    #[serde(rename = "routing.stream_keep_alive")]
    stream_keep_alive: String,
    #[serde(rename = "routing.resume")]
    resume: bool,
    #[serde(rename = "routing.hedge_after")]
    hedge_after: String,
    #[serde(rename = "routing.hedge_budget")]
    hedge_budget: f64,
    #[serde(rename = "routing.max_race")]
    max_race: u32,
    #[serde(rename = "scalability.weighted_routing")]
    weighted_routing: bool,
    #[serde(rename = "scalability.admission_control")]
    admission_control: bool,
    #[serde(rename = "scalability.expected_workers")]
    expected_workers: u32,
    #[serde(rename = "scalability.expected_workers_by_group")]
    expected_workers_by_group: BTreeMap<String, u32>,
    weights: BTreeMap<String, u32>,
    drained: Vec<String>,
}

/// Any of those, and null for each and for the entries of maps. [`apply`] reads it key by key.
struct RoutingPatch;

impl ToSchema for RoutingPatch {}

impl PartialSchema for RoutingPatch {
    fn schema() -> RefOr<Schema> {
        let mut patch = ObjectBuilder::new();
        let RefOr::T(Schema::Object(all)) = Routing::schema() else {
            unreachable!("a struct is an object");
        };
        for (key, mut schema) in all.properties {
            if let RefOr::T(Schema::Object(map)) = &mut schema
                && let Some(entries) = &mut map.additional_properties
            {
                **entries = Option::<u32>::schema().into();
            }
            let null = ObjectBuilder::new().schema_type(Type::Null);
            patch = patch.property(key, AnyOfBuilder::new().item(schema).item(null));
        }
        patch.into()
    }
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/admin/routing", show)
            .summary("The routing parameters in force")
            .reply::<Routing>(200, "All of them"),
        Operation::patch("/v1/admin/routing", patch)
            .summary(
                "Change routing parameters; null restores the value that the node started with",
            )
            .admin()
            .parameters::<Scoped>()
            .body::<RoutingPatch>()
            .reply::<Routing>(200, "All of them, now")
            .refusal(409, "Too many entries are stored")
            .refusal(503, NO_STORE),
    ]
}

async fn show(State(node): State<Node>) -> Json<Routing> {
    Json(describe(&node.local.borrow()))
}

async fn patch(
    State(node): State<Node>,
    (Parameters(scope), actor): (Parameters<Scoped>, Actor),
    Object(mut patch): Object,
) -> Result<Json<Routing>, Refusal> {
    put_whole_ids(&mut Naming::new(&node), &mut patch).await?;
    if let Some(store) = scope.store(&node)? {
        let (mut trial, mut settings) = (node.local.borrow().clone(), BTreeMap::new());
        for (key, value) in &patch {
            apply(&mut trial, &node.config, key, value)?;
            flatten(key, value, &mut settings);
        }
        store
            .set_routing(&actor, ("routing.update", ""), settings)
            .await?;
        stored_routing::take_up(&node).await;
        return Ok(show(State(node)).await);
    }
    let edited = node.edit(|local| {
        let before = by_key(&describe(local));
        for (key, value) in &patch {
            apply(local, &node.config, key, value)?;
        }
        Ok::<_, Refusal>((before, describe(local)))
    });
    let (before, after) = edited.await?;
    for (key, value) in by_key(&after) {
        if before[&key] != value {
            tracing::info!("Routing changed: {key} is now {value}");
        }
    }
    Ok(Json(after))
}

/// Only a whole ID is kept or stored, so that a worker cannot leave its entry by a new name.
async fn put_whole_ids(
    naming: &mut Naming<'_>,
    patch: &mut Map<String, Value>,
) -> Result<(), Refusal> {
    for (key, value) in patch {
        let name = plain_name(key);
        if name == "drained"
            && let Some(mut peers) = request::unquoted::<Vec<String>>(value)
        {
            check_size(key, peers.len())?;
            for peer in &mut peers {
                *peer = naming.peer(peer).await?.to_base58();
            }
            *value = peers.into();
        } else if name == "weights"
            && let Some(entries) = request::unquoted::<Map<String, Value>>(value)
        {
            let mut weights = Map::new();
            for (peer, weight) in entries {
                weights.insert(naming.peer(&peer).await?.to_base58(), weight);
            }
            *value = weights.into();
        } else if let (true, Value::Object(inner)) = (SECTIONS.contains(&&*name), value) {
            Box::pin(put_whole_ids(naming, inner)).await?;
        }
    }
    Ok(())
}

fn describe(local: &Local) -> Routing {
    let (routing, admission) = (&local.routing, &local.routing.admission);
    let weights = local.weights.iter().map(|(id, it)| (id.to_base58(), *it));
    let time = |time| humantime::format_duration(time).to_string();
    Routing {
        lb_policy: routing.policy.clone(),
        retry_enabled: routing.retry_enabled,
        max_retries: routing.max_retries,
        retry_after_send: routing.retry_after_send,
        queue_limit: routing.queue_limit,
        queue_timeout: time(routing.queue_timeout),
        stall_timeout: time(routing.stall_timeout),
        stream_keep_alive: routing.stream_keep_alive.map_or("off".to_owned(), time),
        resume: routing.resume,
        hedge_after: match routing.hedge_after {
            HedgeAfter::Off => "off".to_owned(),
            HedgeAfter::Auto => "auto".to_owned(),
            HedgeAfter::Fixed(delay) => time(delay),
        },
        hedge_budget: routing.hedge_budget,
        max_race: routing.max_race,
        weighted_routing: routing.weighted,
        admission_control: admission.enabled,
        expected_workers: admission.expected_workers,
        expected_workers_by_group: admission.expected_by_group.clone(),
        weights: weights.collect(),
        drained: local.drained.iter().map(|id| id.to_base58()).collect(),
    }
}

fn by_key(routing: &Routing) -> Map<String, Value> {
    json!(routing).as_object().cloned().unwrap_or_default()
}

/// Keys are spelt as freely as in `cfg.yaml`, and their section may be left out.
fn plain_name(key: &str) -> String {
    let name = key.to_ascii_lowercase().replace('-', "_");
    match name.split_once('.') {
        Some((section, name)) if SECTIONS.contains(&section) => name.to_owned(),
        _ => name,
    }
}

/// A part of a valid patch as the store keeps it: one value for each parameter and `MAP.ENTRY`.
fn flatten(key: &str, value: &Value, settings: &mut BTreeMap<String, Value>) {
    let name = plain_name(key);
    if name == "drained" {
        let ids: Vec<String> = request::unquoted(value).unwrap_or_default();
        settings.extend(ids.iter().map(|id| (format!("{name}.{id}"), true.into())));
        settings.insert(name, Value::Null);
    } else if let Some(entries) =
        request::unquoted::<Map<String, Value>>(value).filter(|_| !value.is_null())
    {
        for (inner, value) in entries {
            match SECTIONS.contains(&name.as_str()) {
                true => flatten(&inner, &value, settings),
                false => drop(settings.insert(format!("{name}.{inner}"), value)),
            }
        }
    } else {
        settings.insert(name, value.clone());
    }
}

pub(super) fn apply(
    local: &mut Local,
    config: &Config,
    key: &str,
    value: &Value,
) -> Result<(), Refusal> {
    let name = &*plain_name(key);
    let (routing, initial) = (&mut local.routing, &config.routing);
    let switch = |initial: bool| scalar(key, value, initial, scalars::switch);
    let count = |initial: u32| scalar(key, value, initial, whole);
    let period = |initial| scalar(key, value, initial, scalars::period);
    match (name, value) {
        ("lb_policy", _) => (routing.policy, routing.plugin) = policy(key, value, config)?,
        ("queue_limit", _) => routing.queue_limit = count(initial.queue_limit)?,
        ("queue_timeout", _) => routing.queue_timeout = period(initial.queue_timeout)?,
        ("stall_timeout", _) => routing.stall_timeout = period(initial.stall_timeout)?,
        ("stream_keep_alive", _) => {
            let initial = initial.stream_keep_alive;
            routing.stream_keep_alive = scalar(key, value, initial, scalars::time_or_off)?;
        }
        ("hedge_after", _) => {
            routing.hedge_after = scalar(key, value, initial.hedge_after, scalars::hedge_after)?;
        }
        ("hedge_budget", _) => {
            routing.hedge_budget = scalar(key, value, initial.hedge_budget, scalars::share)?;
        }
        ("max_race", _) => {
            let above_zero =
                |text: &str| scalars::whole(text, NonZeroU32::MIN, NonZeroU32::MAX).map(u32::from);
            routing.max_race = scalar(key, value, initial.max_race, above_zero)?;
        }
        ("resume", _) => routing.resume = switch(initial.resume)?,
        ("retry_enabled", _) => routing.retry_enabled = switch(initial.retry_enabled)?,
        ("max_retries", _) => routing.max_retries = count(initial.max_retries)?,
        ("retry_after_send", _) => routing.retry_after_send = switch(initial.retry_after_send)?,
        ("weighted_routing", _) => routing.weighted = switch(initial.weighted)?,
        ("admission_control", _) => routing.admission.enabled = switch(initial.admission.enabled)?,
        ("expected_workers", _) => {
            routing.admission.expected_workers = count(initial.admission.expected_workers)?;
        }
        ("expected_workers_by_group", Value::Null) => {
            routing.admission.expected_by_group = initial.admission.expected_by_group.clone();
        }
        ("expected_workers_by_group", _) => {
            merge(&mut routing.admission.expected_by_group, key, value, group)?;
        }
        ("weights", Value::Null) => local.weights.clear(),
        ("weights", _) => merge(&mut local.weights, key, value, request::peer_id)?,
        ("drained", _) => {
            let ids: Vec<String> =
                field::<Option<_>>(key, value, "a list of names or peer IDs")?.unwrap_or_default();
            check_size(key, ids.len())?;
            let ids = ids.iter().map(|id| request::peer_id(id));
            local.drained = ids.collect::<Result<_, _>>()?;
        }
        (_, Value::Object(entries)) if SECTIONS.contains(&name) => {
            for (inner, value) in entries {
                apply(local, config, &format!("{key}.{inner}"), value)?;
            }
        }
        _ => {
            let keys = Vec::from_iter(by_key(&describe(local)).into_iter().map(|(key, _)| key));
            let hint = format!("a running node can change {}", keys.join(", "));
            return Err(Refusal::invalid(format!("unknown setting {key:?}"), hint));
        }
    }
    Ok(())
}

/// Reads a value as `cfg.yaml` does, by its text. `null` stands for `initial`.
fn scalar<T>(
    key: &str,
    value: &Value,
    initial: T,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<T, Refusal> {
    let parsed = match value {
        Value::Null => Ok(initial),
        Value::String(text) => parse(text.trim()),
        other => parse(&other.to_string()),
    };
    parsed.map_err(|remedy| Refusal::invalid(format!("invalid {key}"), remedy))
}

/// `expected` describes the value to someone who got it wrong.
fn field<T: DeserializeOwned>(key: &str, value: &Value, expected: &str) -> Result<T, Refusal> {
    let invalid = || Refusal::invalid(format!("invalid {key}"), format!("write {expected}"));
    request::unquoted(value).ok_or_else(invalid)
}

fn whole(text: &str) -> Result<u32, String> {
    scalars::whole(text, 0, u32::MAX)
}

/// Naming a module's file reads it again, which is how a running one is replaced.
fn policy(
    key: &str,
    value: &Value,
    config: &Config,
) -> Result<(String, Option<Arc<Plugin>>), Refusal> {
    let expected = format!("one of {}, or wasm:FILE", config.policies.join(", "));
    let Some(name) = field::<Option<String>>(key, value, &expected)? else {
        return Ok((config.routing.policy.clone(), config.routing.plugin.clone()));
    };
    if let Some(path) = name.strip_prefix(Plugin::PREFIX) {
        let hint = "name a file on this node's machine";
        let plugin = (config.load_plugin)(path).map_err(|error| Refusal::invalid(error, hint))?;
        return Ok((name, Some(plugin)));
    }
    let spelt = name.to_ascii_lowercase().replace('_', "-");
    let known = config.policies.iter().find(|known| **known == spelt);
    let unknown = || {
        Refusal::invalid(
            format!("unknown {key} {name:?}"),
            format!("write {expected}"),
        )
    };
    Ok((known.cloned().ok_or_else(unknown)?, None))
}

/// Sets the entries that are given, and removes those given as `null`.
fn merge<K: Ord>(
    map: &mut BTreeMap<K, u32>,
    key: &str,
    value: &Value,
    read_key: fn(&str) -> Result<K, Refusal>,
) -> Result<(), Refusal> {
    let entries: Map<String, Value> = field(key, value, "an object of whole numbers")?;
    for (name, value) in &entries {
        let entry = read_key(name)?;
        match scalar(&format!("{key}.{name}"), value, None, |text| {
            whole(text).map(Some)
        })? {
            Some(number) => map.insert(entry, number),
            None => map.remove(&entry),
        };
    }
    check_size(key, map.len())
}

fn check_size(key: &str, entries: usize) -> Result<(), Refusal> {
    let hint = format!("keep at most {MAX_ENTRIES}; null removes an entry, or all");
    match entries {
        0..=MAX_ENTRIES => Ok(()),
        _ => Err(Refusal::invalid(format!("too many entries in {key}"), hint)),
    }
}

pub(super) fn group(text: &str) -> Result<String, Refusal> {
    let group = IdentityGroup::parse(text).map(|_| text.to_owned());
    group.ok_or_else(|| {
        let error = format!("invalid identity group {text:?}");
        Refusal::invalid(error, "write KEY=VALUE, KEY=* or all")
    })
}
