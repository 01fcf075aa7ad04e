//! A row for each node that is there or has just gone: what its record says, and what this node has measured of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant, UNIX_EPOCH};

use otela_common::{Reach, Snapshot, ticks};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::departures::{Departures, has_gpu_or_job};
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
    /// It has stopped answering, without a goodbye.
    Lost,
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
    /// It has said goodbye, or its job has reached its end.
    Left,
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
    /// The attempts that it has failed in the last minute, also those that another worker then served.
    pub errors: u64,
    /// This node gives it no new requests.
    pub drained: bool,
    /// The time since it was lost or left. Such a node is listed for 15 minutes.
    pub gone_seconds: Option<u64>,
}

/// A row without its texts, which are most of its cost. The notices need no more of a node that they do not name.
pub(super) struct Draft<'a> {
    known: &'a Known,
    path: Option<Path>,
    pub(super) figures: Member,
}

/// This node comes first, then the others by peer ID, and then those that have gone.
pub(super) fn drafts<'a>(
    node: &Node,
    status: &'a Status,
    snapshot: &Snapshot,
    departures: &'a Departures,
    now: Instant,
) -> Vec<Draft<'a>> {
    let (telemetry, drained) = (node.side.telemetry(), node.local.borrow().drained.clone());
    let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let present = |known: &'a Known, trust: u8, path: Option<Path>| {
        let mut draft = Draft::new(known, path);
        let (member, record) = (&mut draft.figures, &known.record);
        (member.trust, member.drained) = (trust, drained.contains(&known.id));
        member.seconds_left = record.ends_at.map(|end| end.saturating_sub(seconds));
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
            member.errors = load.errors.get(ticks(now));
        }
        let offers_nothing = record.services.is_empty();
        member.state = match load {
            _ if path.is_none() && known.id != node.id => State::Listed,
            _ if member.drained || known.left => State::Drained,
            Some(load) if load.health.is_ejected(ticks(now)) => State::Ejected,
            _ if is_lossy => State::Lossy,
            _ if offers_nothing && record.role == Role::Worker => State::NoEngine,
            _ if offers_nothing => State::Up,
            Some(load) if load.is_full() => State::Full,
            _ => State::Serving,
        };
        member.troubled = match member.state {
            State::Ejected | State::Lossy => true,
            // A user's `otela connect` has no engine either.
            State::NoEngine => {
                let has_served = load.is_some_and(|load| load.mean_latency().is_some());
                has_served || has_gpu_or_job(record)
            }
            _ => member.errors > 0,
        };
        draft
    };
    let own_trust = snapshot.peers.get(&node.id).map_or(0, |own| own.trust);
    let mut own = present(&status.own, own_trust, None);
    own.figures.path = Some("self".to_owned());
    if own.figures.state == State::NoEngine && node.local.borrow().engines.is_empty() {
        (own.figures.state, own.figures.troubled) = (State::Up, false);
    }
    let others = status.rows.iter().filter(|row| row.alive);
    let others = others.map(|row| present(&row.node, row.trust, row.path()));
    let absent = |known: &'a Known, has_said_goodbye: bool, since: Option<Instant>| {
        let mut draft = Draft::new(known, None);
        let member = &mut draft.figures;
        member.drained = drained.contains(&known.id);
        member.gone_seconds = since.map(|since| now.duration_since(since).as_secs());
        let ended = known.record.ends_at.zip(member.gone_seconds);
        let was_due = ended.is_some_and(|(end, ago)| end <= seconds.saturating_sub(ago));
        (member.state, member.troubled) = match has_said_goodbye || was_due {
            true => (State::Left, false),
            false => (State::Lost, !member.drained),
        };
        draft
    };
    let gone = departures.nodes.values();
    let gone = gone.map(|(since, it)| absent(&it.node, it.has_said_goodbye, Some(*since)));
    // The table lists these, but they have not answered since this node has known of them.
    let silent = status
        .rows
        .iter()
        .filter(|row| !row.alive)
        .map(|row| &row.node);
    let is_being_dialled =
        |id| (snapshot.peers.get(id)).is_some_and(|it| it.reach == Reach::Connecting);
    let silent = silent.filter(|it| {
        status.ready
            && !is_being_dialled(&it.id)
            && !it.left
            && !it.record.services.is_empty()
            && !departures.nodes.contains_key(&it.id)
    });
    let silent = silent.map(|known| absent(known, false, None));
    [own]
        .into_iter()
        .chain(others)
        .chain(gone)
        .chain(silent)
        .collect()
}

impl<'a> Draft<'a> {
    pub(super) fn new(known: &'a Known, path: Option<Path>) -> Self {
        let figures = Member::default();
        Self {
            known,
            path,
            figures,
        }
    }

    pub(super) fn name(&self) -> String {
        let short_id = || {
            let id = self.known.id.to_base58();
            id[id.len().saturating_sub(SHORT_ID)..].to_owned()
        };
        (self.known.record.profile.name()).map_or_else(short_id, str::to_owned)
    }

    pub(super) fn finish(mut self) -> Member {
        let record = &self.known.record;
        let (profile, job) = (&record.profile, record.profile.slurm.as_ref());
        if let Some(path) = self.path {
            self.figures.path = Some(<&str>::from(path).to_owned());
        }
        if let Some(Path::Relay(relay)) = self.path {
            self.figures.relay = Some(relay.to_base58());
        }
        Member {
            name: self.name(),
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
            id: self.known.id.to_base58(),
            ..self.figures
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
