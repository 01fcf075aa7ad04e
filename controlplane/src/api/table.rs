//! `GET /v1/dnt/table`, in OpenTela's shape.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use crate::Role;
use crate::node::Node;
use crate::table::{Known, ServiceRecord};

pub(super) async fn table(State(node): State<Node>) -> Json<Map<String, Value>> {
    let status = node.table().await;
    let alive = status.rows.iter().filter(|row| row.alive);
    let others = alive.map(|row| (&row.node, row.last_seen));
    let own = is_worth_listing(&status.own).then(|| (&status.own, SystemTime::now()));
    let rows = others.chain(own);
    let rows = rows.map(|(node, seen)| (format!("/{}", node.id), peer(node, seen)));
    Json(rows.collect())
}

fn is_worth_listing(own: &Known) -> bool {
    let record = &own.record;
    let is_reachable = record.public_addr.is_some() || !record.relays.is_empty();
    !own.left && (!record.services.is_empty() || is_reachable || record.role == Role::Relay)
}

fn peer(node: &Known, last_seen: SystemTime) -> Value {
    let record = &node.record;
    let last_seen = last_seen.duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut peer = json!({
        "id": node.id.to_base58(),
        "latency": 0,
        "privileged": false,
        "owner": "",
        "current_offering": null,
        "role": [record.role],
        "status": if node.left { "left" } else { "" },
        "available_offering": null,
        "service": record.services.iter().map(service).collect::<Value>(),
        "last_seen": last_seen.as_secs(),
        "version": record.profile.version,
        "public_address": record.public_addr.as_deref().unwrap_or_default(),
        "public_port": record.tcp_port.to_string(),
        "hardware": no_hardware(),
        "connected": true,
        "load": null,
        "labels": record.profile.labels,
    });
    if let Some(relay) = record.relays.first() {
        peer["relay_peer"] = json!(relay);
    }
    let mut counts = BTreeMap::<&str, u32>::new();
    for service in &record.services {
        *counts.entry(&service.name).or_default() += 1;
    }
    if !counts.is_empty() {
        peer["service_name_counts"] = json!(counts);
    }
    peer
}

fn service(service: &ServiceRecord) -> Value {
    json!({
        "name": service.name,
        "hardware": no_hardware(),
        "status": "connected",
        "host": service.host,
        "port": service.port.to_string(),
        "identity_group": service.groups,
    })
}

fn no_hardware() -> Value {
    json!({"gpus": null, "host_memory": 0, "host_memory_bandwidth": 0, "host_memory_used": 0})
}
