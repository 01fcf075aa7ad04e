//! The part of a node's state that the API and the monitors change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use libp2p::PeerId;
use otela_common::Routing;

use crate::Config;
use crate::engine::Engine;
use crate::machine::{Hardware, Slurm};
use crate::store::StoredRouting;
use crate::table::{Known, Profile, Record};

/// What this node decides for itself.
#[derive(Clone)]
pub(crate) struct Local {
    id: PeerId,
    /// Counts edits.
    pub(crate) revision: u64,
    /// Only ever appended to. Each gets a monitor, and is offered while it is healthy.
    pub(crate) engines: Vec<Engine>,
    pub(crate) profile: Profile,
    pub(crate) routing: Routing,
    /// Peers that this node gives no new request. If it is among them, it withdraws its services.
    pub(crate) drained: BTreeSet<PeerId>,
    /// Replaces the weights in those peers' records, on this node.
    pub(crate) weights: BTreeMap<PeerId, u32>,
    /// The store's routing as it was last taken into the three above.
    pub(crate) stored: Arc<StoredRouting>,
    /// When its job ends, in Unix seconds.
    pub(crate) ends_at: Option<u64>,
    /// Each fleet's models, and when they lapse.
    pub(crate) declared: BTreeMap<String, (BTreeSet<String>, Instant)>,
    pub(crate) leaving: bool,
}

impl Local {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            id: config.keypair.public().to_peer_id(),
            revision: 0,
            engines: config.services.iter().cloned().map(Engine::new).collect(),
            profile: Profile {
                version: config.version.clone(),
                commit: config.commit.clone(),
                labels: config.labels.clone(),
                hardware: Hardware::default(),
                slurm: Slurm::of_this_process().filter(|_| config.describe_machine),
            },
            routing: config.routing.clone(),
            drained: BTreeSet::new(),
            weights: BTreeMap::new(),
            stored: Arc::default(),
            ends_at: None,
            declared: BTreeMap::new(),
            leaving: false,
        }
    }

    pub(crate) fn gives_work_to(&self, node: &Known) -> bool {
        !node.left && !self.drained.contains(&node.id)
    }

    /// Fills in the parts of a record that are decided here.
    pub(crate) fn describe(&self, record: Record) -> Record {
        let offers = self.engines.iter().filter_map(Engine::offer);
        let declared = (self.declared.values()).filter(|(_, until)| Instant::now() < *until);
        Record {
            services: offers
                .filter(|_| !self.drained.contains(&self.id))
                .collect(),
            has_lost_engine: self.engines.iter().any(|engine| engine.is_lost),
            resumes: self.routing.resume,
            ends_at: self.ends_at,
            declared: declared.flat_map(|(models, _)| models.clone()).collect(),
            profile: self.profile.clone(),
            ..record
        }
    }
}
