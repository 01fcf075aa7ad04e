//! This node's own record: `GET /v1/self`, and `POST` and `DELETE /v1/dnt/_node`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use otela_common::dialect::{Dialect, ENGINES};
use otela_common::is_service_name;
use serde_json::{Map, Value, json};

use super::authority::Admin;
use super::bootstraps::is_host_name;
use super::operation::Operation;
use super::refusal::{Object, Refusal, field};
use super::routing::group;
use super::schema::*;
use super::table::{self, Entry};
use crate::engine::Engine;
use crate::local::Local;
use crate::machine::Hardware;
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

pub(super) fn operations() -> Vec<Operation> {
    let port = with(count(), json!({"minimum": 1, "maximum": 65535}));
    let service = object([
        ("name", text()),
        ("port", json!({"anyOf": [port, text()]})),
        ("host?", text()),
        ("identity_group?", list(text())),
        ("weight?", count()),
        ("capacity?", number()),
        ("max_concurrency?", count()),
        ("health_path?", text()),
        ("engine?", text()),
        ("api_key?", text()),
    ]);
    let change = object([
        ("service?", list(service)),
        ("labels?", map(nullable(text()))),
        ("hardware?", table::hardware_schema()),
    ]);
    vec![
        Operation::get("/v1/self", show)
            .summary("This node's record")
            .reply(200, "The record", table::record_schema()),
        Operation::post("/v1/dnt/_node", update)
            .summary("Add services and labels to this node's record")
            .admin()
            .body(change)
            .reply_empty(200, "Published")
            .refusal(409, "The node has left"),
        Operation::delete("/v1/dnt/_node", leave)
            .summary("Leave the mesh until restart")
            .admin()
            .reply_empty(200, "It has left"),
    ]
}

async fn show(State(node): State<Node>) -> Json<Value> {
    Json(Entry::own(&node, &node.status()).to_json())
}

async fn leave(State(node): State<Node>, _: Admin) {
    tracing::info!("Leaving the mesh until restart, as the API asked");
    node.leave().await;
}

async fn update(State(node): State<Node>, _: Admin, Object(record): Object) -> Result<(), Refusal> {
    let status = node.status();
    let current = Entry::own(&node, &status).to_json();
    let (mut services, mut labels) = (Vec::new(), BTreeMap::new());
    let mut hardware = Hardware::default();
    for (key, value) in record.iter().filter(|(_, value)| !is_blank(value)) {
        match key.as_str() {
            "service" => services = field(key, value, "a list of objects")?,
            "labels" => labels = field(key, value, "an object of texts; null removes one")?,
            "hardware" => hardware = field(key, value, "an object as in /v1/self")?,
            key if IGNORED.contains(&key) || FIXED.contains(&key) && current[key] == *value => {}
            key => {
                let hint = "a running node can change service, labels and hardware";
                return Err(Refusal::invalid(format!("cannot set {key:?}"), hint));
            }
        }
    }

    let edited = node.edit(|local| {
        if local.leaving {
            let status = StatusCode::CONFLICT;
            return Err(Refusal::new(status, "node has left", "restart it first"));
        }
        for (key, value) in labels {
            match value {
                Some(value) => local.profile.labels.insert(key, value),
                None => local.profile.labels.remove(&key),
            };
        }
        if !hardware.is_unknown() {
            local.profile.hardware = hardware;
        }
        let added = services
            .iter()
            .map(|it| add_service(local, &node.config, it));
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
fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Adds an engine, or changes the one with the same name, host and port. Returns name and port.
fn add_service(
    local: &mut Local,
    config: &Config,
    entry: &Map<String, Value>,
) -> Result<(String, u16), Refusal> {
    // An engine on a Unix socket has no port, and only the settings can add one.
    let mut engines = local.engines.iter().map(|engine| &engine.config);
    let is_named = |it: &&ServiceConfig| {
        let has = |key, text: &str| entry.get(key).is_some_and(|value| value == text);
        it.socket.is_some() && has("name", &it.name) && has("host", &it.host)
    };
    let new = match engines.find(is_named) {
        Some(known) => known.clone(),
        None => locate(entry, config)?,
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
    for (key, value) in entry.iter().filter(|(_, value)| !is_blank(value)) {
        let name = format!("service.{key}");
        match key.as_str() {
            "identity_group" => {
                for text in field::<Vec<String>>(&name, value, "a list of texts")? {
                    if service.identity_groups.len() >= MAX_GROUPS {
                        return Err(Refusal::invalid("too many identity groups", "use KEY=*"));
                    }
                    if !service.identity_groups.contains(&text) && !offered.groups.contains(&text) {
                        service.identity_groups.push(group(&text)?);
                    }
                }
            }
            "weight" => service.weight = field(&name, value, "a whole number")?,
            "max_concurrency" => service.max_concurrency = field(&name, value, "a whole number")?,
            "capacity" => service.capacity = field(&name, value, "requests a second")?,
            "health_path" => service.health_path = Some(visible_ascii(&name, value)?),
            "engine" if value.as_str() == offered.engine.as_deref() && value.is_string() => {}
            "engine" => service.engine = engine_named(value)?,
            "api_key" => service.api_key = Some(visible_ascii(&name, value)?),
            "name" | "host" | "port" | "status" | "hardware" => {}
            _ => {
                let hint = "use name, host, port, identity_group, weight, capacity, \
                    max_concurrency, health_path, engine and api_key";
                return Err(Refusal::invalid(format!("cannot set {name:?}"), hint));
            }
        }
    }
    Ok((new.name, new.port))
}

/// `auto` has it detected again.
fn engine_named(value: &Value) -> Result<Option<&'static Dialect>, Refusal> {
    match value.as_str().and_then(Dialect::named) {
        None if value != "auto" => {
            let hint = format!("write auto, {}", ENGINES.map(|it| it.name).join(", "));
            Err(Refusal::invalid("invalid service.engine", hint))
        }
        engine => Ok(engine),
    }
}

/// The engine that an entry names. Not every service has `/health`, so none is assumed.
fn locate(entry: &Map<String, Value>, config: &Config) -> Result<ServiceConfig, Refusal> {
    let get = |key| entry.get(key).filter(|value| !is_blank(value));
    let name = get("name").and_then(Value::as_str).unwrap_or_default();
    if !is_service_name(name) {
        let hint = "write up to 80 letters, digits, `.`, `_` or `-`, such as llm";
        return Err(Refusal::invalid(
            format!("invalid service name {name:?}"),
            hint,
        ));
    }
    let port = get("port").unwrap_or(&Value::Null);
    let port: NonZeroU16 = field("service.port", port, "a port from 1 to 65535")?;
    let mut service = ServiceConfig::new(name, port.get());
    service.health_path = Some(String::new());
    if let Some(host) = get("host") {
        service.host = match Host::parse(host.as_str().unwrap_or_default()) {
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
fn visible_ascii(name: &str, value: &Value) -> Result<String, Refusal> {
    let fits = |text: &&str| text.len() <= 4096 && text.bytes().all(|it| it.is_ascii_graphic());
    let text = value.as_str().filter(fits).map(str::to_owned);
    text.ok_or_else(|| Refusal::invalid(format!("invalid {name}"), "write ASCII without spaces"))
}

/// An engine that is still down must not make the record too large when it comes up.
fn with_every_engine_up(local: &Local, record: &Record) -> Record {
    Record {
        services: local.engines.iter().map(Engine::record).collect(),
        ..local.describe(record.clone())
    }
}
