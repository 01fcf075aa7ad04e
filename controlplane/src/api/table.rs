//! `GET /v1/dnt/table`, in OpenTela's shape.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::State;
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::operation::Operation;
use crate::machine::{self, Slurm};
use crate::node::{Node, Status};
use crate::security::IdentityAttestation;
use crate::table::{Known, ServiceRecord};
use crate::{BuildAttestation, Role};

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Table(pub BTreeMap<String, Record>);

/// A node, as the one that answers sees it.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Record {
    pub id: String,
    #[serde(deserialize_with = "super::request::ignored")]
    role: Vec<Role>,
    /// Empty, or `left`.
    status: String,
    version: String,
    pub labels: BTreeMap<String, String>,
    service: Vec<Service>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_name_counts: Option<BTreeMap<String, u32>>,
    public_address: String,
    public_port: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay_peer: Option<String>,
    hardware: Hardware,
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm: Option<Slurm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<u64>,
    trust_level: u8,
    owner: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity_attestation: Option<IdentityAttestation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_attestation: Option<BuildAttestation>,
    connected: bool,
    last_seen: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    drained: Option<bool>,
    // OpenTela's, which stay empty.
    latency: u64,
    privileged: bool,
    load: Value,
    current_offering: Value,
    available_offering: Value,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
struct Service {
    name: String,
    hardware: Hardware,
    status: String,
    host: String,
    port: String,
    identity_group: Vec<String>,
    weight: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    engine: Option<String>,
    /// Whether no team reads what another has left in its engine's cache of prompts.
    #[serde(skip_serializing_if = "Option::is_none")]
    keeps_teams_apart: Option<bool>,
    /// What it can continue of a cut answer, by identity group.
    #[serde(skip_serializing_if = "Option::is_none")]
    continues: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(super) struct Hardware {
    #[serde(flatten)]
    #[schema(inline)]
    pub(super) measured: machine::Hardware,
    #[serde(deserialize_with = "super::request::ignored")]
    host_memory_bandwidth: u64,
}

/// What a [`Record`] is made from.
pub(super) struct Entry {
    node: Known,
    last_seen: SystemTime,
    drained: bool,
    trust: u8,
}

pub(super) type Entries = BTreeMap<PeerId, Entry>;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/dnt/table", table)
            .summary("The node table, with each live node's record")
            .reply::<Table>(200, "By a slash and the peer ID"),
    ]
}

async fn table(State(node): State<Node>) -> Json<Table> {
    let status = node.table().await;
    Json(Table::of(&entries(&node, &status)))
}

pub(super) fn entries(node: &Node, status: &Status) -> Entries {
    let alive = status.rows.iter().filter(|row| row.alive);
    let others = alive.map(|row| Entry::new(node, &row.node, row.last_seen, row.trust));
    let own = Entry::own(node, status);
    let own = (is_worth_listing(&own.node) || own.drained && !own.node.left).then_some(own);
    others.chain(own).map(|it| (it.node.id, it)).collect()
}

impl Table {
    pub(super) fn of(entries: &Entries) -> Self {
        let rows = entries.iter();
        Self(
            rows.map(|(id, it)| (format!("/{id}"), it.record()))
                .collect(),
        )
    }
}

impl Record {
    /// Whether the node that answered can send it a request.
    pub fn is_serving(&self) -> bool {
        self.connected && !self.service.is_empty()
    }
}

fn is_worth_listing(own: &Known) -> bool {
    let record = &own.record;
    let is_reachable = record.public_addr.is_some() || !record.relays.is_empty();
    !own.left && (!record.services.is_empty() || is_reachable || record.role == Role::Relay)
}

impl Entry {
    fn new(observer: &Node, node: &Known, last_seen: SystemTime, trust: u8) -> Self {
        Self {
            node: node.clone(),
            last_seen,
            trust,
            drained: observer.local.borrow().drained.contains(&node.id),
        }
    }

    pub(super) fn own(node: &Node, status: &Status) -> Self {
        let trust = node.config.security.wallet.map_or(0, |_| 2);
        Self::new(node, &status.own, SystemTime::now(), trust)
    }

    /// Whether anything but `last_seen` differs.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.node.record, &other.node.record);
        self.drained != other.drained || !Arc::ptr_eq(ours, theirs) && ours != theirs
    }

    pub(super) fn record(&self) -> Record {
        let (node, record) = (&self.node, &self.node.record);
        let last_seen = self.last_seen.duration_since(UNIX_EPOCH);
        let vouched = record.vouched(self.trust);
        let mut counts = BTreeMap::new();
        for service in &record.services {
            *counts.entry(service.name.clone()).or_default() += 1;
        }
        Record {
            id: node.id.to_base58(),
            role: vec![record.role],
            status: if node.left { "left" } else { "" }.to_owned(),
            version: record.profile.version.clone(),
            labels: record.profile.labels.clone(),
            service: record.services.iter().map(service).collect(),
            service_name_counts: Some(counts).filter(|counts| !counts.is_empty()),
            public_address: record.public_addr.clone().unwrap_or_default(),
            public_port: record.tcp_port.to_string(),
            relay_peer: record.relays.first().cloned(),
            hardware: Hardware {
                measured: record.profile.hardware.clone(),
                host_memory_bandwidth: 0,
            },
            slurm: record.profile.slurm.clone(),
            expires_at: record.ends_at,
            trust_level: self.trust,
            owner: vouched.map_or("", IdentityAttestation::wallet).to_owned(),
            provider_id: vouched.map(IdentityAttestation::provider_id),
            identity_attestation: vouched.cloned(),
            build_attestation: record.build_attestation.clone(),
            connected: !node.left,
            last_seen: last_seen.unwrap_or_default().as_secs(),
            drained: self.drained.then_some(true),
            ..Record::default()
        }
    }
}

fn service(service: &ServiceRecord) -> Service {
    let continues = service.abilities().map(|(group, it)| (group.clone(), it));
    Service {
        name: service.name.clone(),
        hardware: Hardware::default(),
        status: "connected".to_owned(),
        host: service.host.clone(),
        port: service.port.to_string(),
        identity_group: service.groups.clone(),
        weight: service.weight,
        engine: service.engine.clone(),
        keeps_teams_apart: service.engine.as_ref().map(|_| service.keeps_teams_apart),
        continues: Some(BTreeMap::from_iter(continues)).filter(|it| !it.is_empty()),
    }
}
