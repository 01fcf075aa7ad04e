//! This node's own record: `GET /v1/self`, and `POST` and `DELETE /v1/dnt/_node`.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use otela_common::dialect::{Dialect, ENGINES};
use otela_common::is_service_name;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::bootstraps::is_host_name;
use super::operation::Operation;
use super::refusal::Refusal;
use super::request::{self, Object, Port, rate, whole};
use super::routing::group;
use super::table::{self, Entry, Hardware};
use crate::engine::Engine;
use crate::local::Local;
use crate::net::Host;
use crate::node::{Node, Status};
use crate::table::Record;
use crate::{Config, ServiceConfig};

const MAX_ENGINES: usize = 256;
const MAX_GROUPS: usize = 1024;
/// How long a reply waits for the first health check of the engines that it added.
const FIRST_CHECK: Duration = Duration::from_secs(2);

/// Fields that follow from the settings. A record that was read here may be sent back with them.
const FIXED: &[&str] = &["public_address", "public_port", "role", "status"];
/// Fields that an observer fills in, or that have no meaning here.
const IGNORED: &[&str] = &[
    "available_offering",
    "build_attestation",
    "capabilities",
    "connected",
    "current_offering",
    "drained",
    "evicted_by",
    "id",
    "identity_attestation",
    "last_seen",
    "latency",
    "load",
    "owner",
    "privileged",
    "provider_id",
    "relay_peer",
    "service_name_counts",
    "slurm",
    "trust_level",
    "version",
];
/// What a node finds out about a service itself. It is ignored in a record that is sent back.
const DISCOVERED: [&str; 4] = ["status", "hardware", "keeps_teams_apart", "continues"];

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct RecordChange {
    #[schema(default = json!([]))]
    service: Vec<ServiceChange>,
    /// Null removes one.
    labels: BTreeMap<String, Option<String>>,
    hardware: Hardware,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    others: Map<String, Value>,
}

/// An engine to add, or to change.
#[derive(Deserialize, ToSchema)]
struct ServiceChange {
    #[schema(required, value_type = String)]
    name: Option<String>,
    #[schema(required, value_type = Port)]
    port: Option<Port>,
    host: Option<String>,
    identity_group: Option<Vec<String>>,
    #[serde(default, deserialize_with = "whole")]
    weight: Option<u32>,
    #[serde(default, deserialize_with = "rate")]
    capacity: Option<f64>,
    #[serde(default, deserialize_with = "whole")]
    max_concurrency: Option<u32>,
    health_path: Option<String>,
    engine: Option<String>,
    api_key: Option<String>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    others: Map<String, Value>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/self", show)
            .summary("This node's record")
            .reply::<table::Record>(200, "The record"),
        Operation::post("/v1/dnt/_node", update)
            .summary("Add services and labels to this node's record")
            .admin()
            .body::<RecordChange>()
            .reply_as(200, &[], "Published")
            .refusal(409, "The node has left"),
        Operation::delete("/v1/dnt/_node", leave)
            .summary("Leave the mesh until restart")
            .admin()
            .reply_as(200, &[], "It has left"),
    ]
}

async fn show(State(node): State<Node>) -> Json<table::Record> {
    Json(Entry::own(&node, &node.status()).record())
}

async fn leave(State(node): State<Node>) {
    tracing::info!("Leaving the mesh until restart, as the API asked");
    node.leave().await;
}

async fn update(State(node): State<Node>, Object(mut record): Object) -> Result<(), Refusal> {
    drop_blanks(&mut record);
    let services = record.get_mut("service").and_then(Value::as_array_mut);
    let services = services.into_iter().flatten();
    services
        .filter_map(Value::as_object_mut)
        .for_each(drop_blanks);
    let (change, status) = (request::read::<RecordChange>(record)?, node.status());
    let current = json!(Entry::own(&node, &status).record());
    for (key, value) in &change.others {
        let key = key.as_str();
        if !(IGNORED.contains(&key) || FIXED.contains(&key) && current[key] == *value) {
            let hint = "a running node can change service, labels and hardware";
            return Err(Refusal::invalid(format!("cannot set {key:?}"), hint));
        }
    }

    let edited = node.edit(|local| {
        if local.leaving {
            let status = StatusCode::CONFLICT;
            return Err(Refusal::new(status, "node has left", "restart it first"));
        }
        for (key, value) in change.labels {
            match value {
                Some(value) => local.profile.labels.insert(key, value),
                None => local.profile.labels.remove(&key),
            };
        }
        if !change.hardware.measured.is_unknown() {
            local.profile.hardware = change.hardware.measured;
        }
        let added = (change.service.into_iter()).map(|it| add_service(local, &node.config, it));
        let added = added.collect::<Result<Vec<_>, _>>()?;
        with_every_engine_up(local, &status.own.record).encode()?;
        Ok((added, local.profile.clone()))
    });
    let (added, profile) = edited.await?;
    let is_published = |status: &Status| {
        let record = &status.own.record;
        let is_offered = |(name, port): &(String, u16)| {
            let mut offers = record.services.iter();
            offers.any(|it| it.name == *name && it.port == *port)
        };
        record.profile == profile && added.iter().all(is_offered)
    };
    node.wait_for(FIRST_CHECK, is_published).await;
    Ok(())
}

/// Programs that fill in a whole record send the fields that they did not set like this.
fn drop_blanks(fields: &mut Map<String, Value>) {
    fields.retain(|_, it| !(it.is_null() || it == "" || it.as_array().is_some_and(Vec::is_empty)));
}

/// Adds an engine, or changes the one with the same name, host and port. Returns name and port.
fn add_service(
    local: &mut Local,
    config: &Config,
    entry: ServiceChange,
) -> Result<(String, u16), Refusal> {
    // An engine on a Unix socket has no port, and only the settings can add one.
    let mut engines = local.engines.iter().map(|engine| &engine.config);
    let named = entry.name.as_ref().zip(entry.host.as_ref());
    let new = match engines.find(|it| it.socket.is_some() && named == Some((&it.name, &it.host))) {
        Some(known) => known.clone(),
        None => locate(&entry, config)?,
    };
    let is_same =
        |it: &ServiceConfig| (&it.name, &it.host, it.port) == (&new.name, &new.host, new.port);
    let known = local.engines.iter().position(|it| is_same(&it.config));
    let index = known.unwrap_or(local.engines.len());
    if known.is_none() {
        if index >= MAX_ENGINES {
            let hint = format!("a node has at most {MAX_ENGINES}; restart it to drop some");
            return Err(Refusal::invalid("too many services", hint));
        }
        local.engines.push(Engine::new(new.clone()));
    }

    // A record that is sent back names the discovered models, which must go on following the engine.
    let offered = local.engines[index].offer().unwrap_or_default();
    let service = &mut local.engines[index].config;
    let mut others = entry.others.keys();
    if let Some(key) = others.find(|key| !DISCOVERED.contains(&key.as_str())) {
        let hint = "use name, host, port, identity_group, weight, capacity, \
            max_concurrency, health_path, engine and api_key";
        let name = format!("service.{key}");
        return Err(Refusal::invalid(format!("cannot set {name:?}"), hint));
    }
    for text in entry.identity_group.into_iter().flatten() {
        if service.identity_groups.len() >= MAX_GROUPS {
            return Err(Refusal::invalid("too many identity groups", "use KEY=*"));
        }
        if !service.identity_groups.contains(&text) && !offered.groups.contains(&text) {
            service.identity_groups.push(group(&text)?);
        }
    }
    service.weight = entry.weight.unwrap_or(service.weight);
    service.max_concurrency = entry.max_concurrency.unwrap_or(service.max_concurrency);
    service.capacity = entry.capacity.or(service.capacity);
    if let Some(path) = entry.health_path {
        service.health_path = Some(visible_ascii("service.health_path", path)?);
    }
    if let Some(key) = entry.api_key {
        service.api_key = Some(visible_ascii("service.api_key", key)?);
    }
    if let Some(name) = entry
        .engine
        .filter(|it| Some(it) != offered.engine.as_ref())
    {
        service.engine = engine_named(&name)?;
    }
    Ok((new.name, new.port))
}

/// `auto` has it detected again.
fn engine_named(name: &str) -> Result<Option<&'static Dialect>, Refusal> {
    match Dialect::named(name) {
        None if name != "auto" => {
            let hint = format!("write auto, {}", ENGINES.map(|it| it.name).join(", "));
            Err(Refusal::invalid("invalid service.engine", hint))
        }
        engine => Ok(engine),
    }
}

/// The engine that an entry names. Not every service has `/health`, so none is assumed.
fn locate(entry: &ServiceChange, config: &Config) -> Result<ServiceConfig, Refusal> {
    let name = entry.name.as_deref().unwrap_or_default();
    if !is_service_name(name) {
        let hint = "write up to 80 letters, digits, `.`, `_` or `-`, such as llm";
        return Err(Refusal::invalid(
            format!("invalid service name {name:?}"),
            hint,
        ));
    }
    let invalid = || Refusal::invalid("invalid service.port", "write a port from 1 to 65535");
    let port = entry
        .port
        .as_ref()
        .and_then(Port::get)
        .ok_or_else(invalid)?;
    let mut service = ServiceConfig::new(name, port.get());
    service.health_path = Some(String::new());
    if let Some(host) = &entry.host {
        service.host = match Host::parse(host) {
            Host::Ip(ip) => ip.to_string(),
            Host::Name(name) if is_host_name(&name) => name,
            Host::Name(_) => {
                let hint = "write an IP address or a DNS name, without a scheme or a port";
                return Err(Refusal::invalid("invalid service.host", hint));
            }
        };
    }
    let is_this_machine = match Host::parse(&service.host) {
        Host::Ip(ip) => ip.is_loopback() || ip.is_unspecified() || ip == config.bind,
        Host::Name(name) => name.eq_ignore_ascii_case("localhost"),
    };
    if is_this_machine && service.port == config.http_port {
        let hint = "that is this node's own port; write the engine's";
        return Err(Refusal::invalid("invalid service.port", hint));
    }
    Ok(service)
}

/// Text that goes into a request's head.
fn visible_ascii(name: &str, text: String) -> Result<String, Refusal> {
    let fits = text.len() <= 4096 && text.bytes().all(|it| it.is_ascii_graphic());
    let invalid = || Refusal::invalid(format!("invalid {name}"), "write ASCII without spaces");
    fits.then_some(text).ok_or_else(invalid)
}

/// An engine that is still down must not make the record too large when it comes up.
fn with_every_engine_up(local: &Local, record: &Record) -> Record {
    Record {
        services: local.engines.iter().map(Engine::record).collect(),
        ..local.describe(record.clone())
    }
}
