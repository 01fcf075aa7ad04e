//! A row for each live node: what its record says, and what this node has measured of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant, UNIX_EPOCH};

use otela_common::{Snapshot, ticks};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{millis, models};
use crate::Role;
use crate::net::Path;
use crate::node::{Node, Status};
use crate::table::{Known, Record};

/// A healthy wide-area path stays well below this share of retransmissions.
const LOSSY: f32 = 0.02;
/// On a new, quiet connection, fewer than these are a large share and prove nothing.
const FEWEST_RETRANSMITS: u64 = 5;
/// Peer IDs all begin alike, so their ends stand for them.
const SHORT_ID: usize = 8;

/// How a node is doing. The most urgent comes first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ejected,
    Lossy,
    #[serde(rename = "no engine")]
    NoEngine,
    Drained,
    Full,
    Serving,
    /// A head or a relay that answers.
    Up,
    /// Known only from the table.
    Listed,
    /// What a reader makes of a later release's state. No node sends it.
    #[default]
    #[serde(other)]
    Unknown,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Member {
    pub id: String,
    #[schema(value_type = Role)]
    pub role: String,
    pub name: String,
    pub state: State,
    pub troubled: bool,
    pub models: Vec<String>,
    /// The makes of its engines.
    pub engines: BTreeSet<String>,
    /// Whether all its engines keep teams' cached prompts apart. Null if it has none.
    pub keeps_teams_apart: Option<bool>,
    /// What it can continue of a cut answer, for any of its models.
    pub continues: BTreeSet<String>,
    pub gpu: Option<String>,
    pub cluster: Option<String>,
    pub job: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub version: String,
    pub trust: u8,
    /// `tcp`, `quic`, `websocket`, `relay` or `self`.
    pub path: Option<String>,
    pub relay: Option<String>,
    pub rtt_ms: Option<f64>,
    pub loss: Option<f32>,
    pub running: u32,
    pub slots: Option<u32>,
    pub first_token_ms: Option<f64>,
    pub seconds_left: Option<u64>,
}

/// This node comes first, and the others by peer ID.
pub(super) fn rows(node: &Node, status: &Status, snapshot: &Snapshot, now: Instant) -> Vec<Member> {
    let (telemetry, drained) = (node.side.telemetry(), node.local.borrow().drained.clone());
    let member = |known: &Known, trust: u8, path: Option<Path>| {
        let mut member = Member::of(known, trust);
        let own = (known.id == node.id).then_some("self");
        member.path = path.map(Path::into).or(own).map(str::to_owned);
        if let Some(Path::Relay(relay)) = path {
            member.relay = Some(relay.to_base58());
        }
        let mut is_lossy = false;
        if let Some(measured) = telemetry.peers.get(&known.id) {
            let relay = measured.relay.and_then(|relay| telemetry.peers.get(&relay));
            let first_hop = relay.unwrap_or(measured);
            is_lossy = measured.loss >= LOSSY
                && (first_hop.retransmits >= FEWEST_RETRANSMITS || first_hop.relay.is_some());
            // The smoothed time of a quiet connection is mostly delayed acknowledgements.
            let round_trip = measured.min_rtt_us.or(measured.rtt_us);
            member.rtt_ms = round_trip.map(|it| millis(Duration::from_micros(it.into())));
            member.loss = round_trip.map(|_| measured.loss);
        }
        let load = snapshot.peers.get(&known.id).map(|peer| &peer.load);
        if let Some(load) = load {
            (member.running, member.slots) = (load.running(), load.capacity());
            member.first_token_ms = load.first_token.get(ticks(now)).map(millis);
        }
        let offers_nothing = known.record.services.is_empty();
        member.state = match load {
            _ if member.path.is_none() => State::Listed,
            _ if drained.contains(&known.id) || known.left => State::Drained,
            Some(load) if load.health.is_ejected(ticks(now)) => State::Ejected,
            _ if is_lossy => State::Lossy,
            _ if offers_nothing && member.role == "worker" => State::NoEngine,
            _ if offers_nothing => State::Up,
            Some(load) if load.is_full() => State::Full,
            _ => State::Serving,
        };
        member.troubled = match member.state {
            State::Ejected | State::Lossy => true,
            // A user's `otela connect` has no engine either.
            State::NoEngine => {
                let has_served = load.is_some_and(|load| load.mean_latency().is_some());
                has_served || member.gpu.is_some() || member.job.is_some()
            }
            _ => false,
        };
        member
    };
    let own_trust = snapshot.peers.get(&node.id).map_or(0, |own| own.trust);
    let mut own = member(&status.own, own_trust, None);
    if own.state == State::NoEngine && node.local.borrow().engines.is_empty() {
        (own.state, own.troubled) = (State::Up, false);
    }
    let others = status.rows.iter().filter(|row| row.alive);
    let others = others.map(|row| member(&row.node, row.trust, row.path()));
    [own].into_iter().chain(others).collect()
}

/// Those that have stopped answering without a word, while the table still lists them.
pub(super) fn lost(status: &Status) -> Vec<String> {
    let lost = status
        .rows
        .iter()
        .filter(|row| !row.alive && !row.node.left && !row.node.record.services.is_empty());
    lost.map(|row| format!("{:.40}", name(&row.node))).collect()
}

fn name(known: &Known) -> String {
    let id = known.id.to_base58();
    let short_id = &id[id.len().saturating_sub(SHORT_ID)..];
    known.record.profile.name().unwrap_or(short_id).to_owned()
}

impl Member {
    fn of(known: &Known, trust: u8) -> Self {
        let (id, record) = (known.id.to_base58(), &known.record);
        let (profile, job) = (&record.profile, record.profile.slurm.as_ref());
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self {
            name: name(known),
            role: record.role.to_string(),
            models: offered(record),
            engines: (record.services.iter().filter_map(|it| it.engine.clone())).collect(),
            keeps_teams_apart: (record.services.iter().filter(|it| it.engine.is_some()))
                .map(|it| it.keeps_teams_apart)
                .min(),
            continues: (record.services.iter().flat_map(|it| it.abilities()))
                .flat_map(|(_, names)| names)
                .collect(),
            gpu: profile.hardware.gpu_summary(),
            cluster: profile.cluster().map(str::to_owned),
            job: job.map(|it| it.job_id.clone()),
            labels: profile.labels.clone(),
            version: profile.version.clone(),
            trust,
            seconds_left: record.ends_at.map(|end| end.saturating_sub(now)),
            id,
            ..Self::default()
        }
    }
}

fn offered(record: &Record) -> Vec<String> {
    let groups = record.services.iter().flat_map(|service| {
        let groups = service.groups.iter();
        groups.map(|group| models::name(&service.name, group))
    });
    let mut names: Vec<_> = groups.collect();
    names.sort();
    names.dedup();
    names
}
