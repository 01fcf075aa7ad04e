//! What a node says about itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use libp2p::identity::PublicKey;
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};
use otela_common::dialect::resume::Abilities;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Profile;
use super::annex::AnnexName;
use crate::Role;
use crate::security::{BuildAttestation, IdentityAttestation};

/// Room for several hundred model names. Nodes disconnect a peer that sends a larger record.
pub(super) const MAX_RECORD_BYTES: usize = 32 * 1024;
const MAX_KEY_BYTES: usize = 2048;

pub(super) type Digest = [u8; 32];

/// Stored and signed as JSON. Unknown fields are ignored, and passed on with the signed bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub(crate) role: Role,
    pub(crate) services: Vec<ServiceRecord>,
    /// Set if `services` lack groups, for want of room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) annex: Option<AnnexName>,
    /// An engine that it offered has failed, stopped or gone to sleep, and is not back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_lost_engine: bool,
    /// It resumes cut streams, so workers are to find out what their models can continue.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) resumes: bool,
    /// Where the mesh can be dialled, as multiaddrs without the peer ID.
    pub(crate) addrs: Vec<String>,
    /// The peer IDs of the relays that hold a reservation for this node.
    pub(crate) relays: Vec<String>,
    /// Whether it relays circuits for others.
    pub(crate) relaying: bool,
    /// It closes the circuits that it dialled once their relay has left and their streams have
    /// ended, so that relay can wait for them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) closes_circuits: bool,
    pub(crate) public_addr: Option<String>,
    pub(crate) tcp_port: u16,
    pub(crate) http_port: u16,
    /// When its job ends, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ends_at: Option<u64>,
    /// The requests a second that its network link carries, and the link's name if others share it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) link_capacity: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) link_name: Option<String>,
    /// The models that fleets have told this head of. It counts only in a head's record.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) declared: BTreeSet<String>,
    pub(crate) profile: Profile,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) build_attestation: Option<BuildAttestation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) identity_attestation: Option<IdentityAttestation>,
}

/// One healthy engine. Its host and port are for people: no other node dials them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ServiceRecord {
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Those that matter most come last.
    pub(crate) groups: Vec<String>,
    pub(crate) weight: u32,
    /// The requests a second that it can serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) capacity: Option<f64>,
    /// Its make, as `service.engine` names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) engine: Option<String>,
    /// No team reads what another has left in its cache of prompts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) keeps_teams_apart: bool,
    /// The context of each of `groups`, in tokens. One that is zero or missing is not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) contexts: Vec<u32>,
    /// What it can continue of each of `groups`. One that is missing is nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) continues: Vec<Abilities>,
}

impl ServiceRecord {
    /// Its groups of which it can continue anything, each with the names of its abilities.
    pub(crate) fn abilities(&self) -> impl Iterator<Item = (&String, Vec<String>)> {
        let groups = self.groups.iter().zip(&self.continues);
        let named = groups.map(|(group, it)| (group, Vec::from_iter(it.names().map(String::from))));
        named.filter(|(_, names)| !names.is_empty())
    }
}

impl Record {
    /// Heads and relays replicate the whole table.
    pub(crate) fn is_hub(&self) -> bool {
        self.role != Role::Worker
    }

    /// The attestation, if it holds: `trust` is the level that this node has given the record.
    pub(crate) fn vouched(&self, trust: u8) -> Option<&IdentityAttestation> {
        self.identity_attestation.as_ref().filter(|_| trust > 0)
    }

    /// The direct addresses that this release can read. A circuit would have us dial a relay of
    /// the author's choosing.
    pub(crate) fn multiaddrs(&self) -> impl Iterator<Item = Multiaddr> {
        let addrs = self.addrs.iter().filter_map(|addr| addr.parse().ok());
        addrs.filter(|addr: &Multiaddr| !addr.iter().any(|part| part == Protocol::P2pCircuit))
    }

    pub(crate) fn relay_ids(&self) -> impl Iterator<Item = PeerId> {
        self.relays.iter().filter_map(|id| id.parse().ok())
    }

    /// The signed form, unless other nodes would refuse it.
    pub(crate) fn encode(&self) -> Result<Vec<u8>, RecordTooLarge> {
        let json = serde_json::to_vec(self).expect("a record has only text keys");
        match json.len() {
            0..=MAX_RECORD_BYTES => Ok(json),
            bytes => Err(RecordTooLarge(bytes)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this node's record would take {0} bytes, and the limit is {MAX_RECORD_BYTES}; \
     use fewer or shorter labels, or fewer services"
)]
pub(crate) struct RecordTooLarge(usize);

/// A record with its exact bytes and its author's key. A lease names it by its digest.
#[derive(Debug)]
pub(super) struct Content {
    pub(super) key: PublicKey,
    pub(super) json: Vec<u8>,
    pub(super) digest: Digest,
    pub(super) record: Arc<Record>,
}

impl Content {
    pub(super) fn of(key: PublicKey, record: Record) -> Result<Arc<Self>, RecordTooLarge> {
        Ok(Self::new(key, record.encode()?, record))
    }

    /// `None` if either part is oversized or malformed, or the key is not `author`'s.
    pub(super) fn decode(author: &PeerId, key: &[u8], json: Vec<u8>) -> Option<Arc<Self>> {
        if key.len() > MAX_KEY_BYTES || json.len() > MAX_RECORD_BYTES {
            return None;
        }
        let key = PublicKey::try_decode_protobuf(key).ok()?;
        let record = serde_json::from_slice(&json).ok()?;
        (key.to_peer_id() == *author).then(|| Self::new(key, json, record))
    }

    fn new(key: PublicKey, json: Vec<u8>, record: Record) -> Arc<Self> {
        Arc::new(Self {
            key,
            digest: Sha256::digest(&json).into(),
            json,
            record: Arc::new(record),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_direct_addresses_are_taken_from_a_record() {
        let direct = "/ip4/203.0.113.1/tcp/1";
        let circuit = format!("{direct}/p2p/{}/p2p-circuit", PeerId::random());
        let record = Record {
            addrs: vec![circuit, "/novelty/1".into(), direct.into()],
            ..Record::default()
        };
        assert_eq!(
            Vec::from_iter(record.multiaddrs()),
            [direct.parse().unwrap()]
        );
    }
}
