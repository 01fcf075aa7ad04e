//! The annex: a node's services in full, when their identity groups do not fit in its record.
//!
//! The record keeps the groups that fit, and names the annex by its digest, so the record's
//! signature covers both. An annex is never passed on: a node that needs it asks its author.

use std::collections::HashSet;

use data_encoding::HEXLOWER;
use otela_common::dialect::resume::Abilities;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::record::{Digest, MAX_RECORD_BYTES, Record, RecordTooLarge, ServiceRecord};

pub(crate) const MAX_ANNEX_BYTES: usize = 1024 * 1024;
/// Each group costs a head a pool and its metrics, however short its name is.
pub(crate) const MAX_ANNEX_GROUPS: usize = 16 * 1024;
/// No record has room for more.
const MAX_ANNEX_SERVICES: usize = 1024;

/// How a record names its annex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AnnexName {
    sha256: String,
    pub(super) bytes: usize,
}

/// A JSON list of services.
#[derive(Debug)]
pub(super) struct Annex {
    pub(super) digest: Digest,
    pub(super) json: Vec<u8>,
}

/// A record as it is published.
pub(super) struct Split {
    pub(super) record: Record,
    pub(super) annex: Option<Annex>,
    /// How many groups fit in neither.
    pub(super) left_out: usize,
}

impl AnnexName {
    /// `None` if it is malformed, or larger than this release takes.
    pub(super) fn digest(&self) -> Option<Digest> {
        let digest = HEXLOWER.decode(self.sha256.as_bytes()).ok()?;
        (digest.try_into().ok()).filter(|_| self.bytes <= MAX_ANNEX_BYTES)
    }
}

impl Annex {
    pub(super) fn new(json: Vec<u8>) -> Self {
        let digest = Sha256::digest(&json).into();
        Self { digest, json }
    }

    /// The record with the groups of both. Until a new annex has come, the one before it serves,
    /// so that one new adapter does not interrupt the others. Only the record adds services.
    pub(super) fn complete(&self, record: &Record) -> Record {
        let mut full: Vec<ServiceRecord> = serde_json::from_slice(&self.json).unwrap_or_default();
        let mut whole = record.clone();
        if full.len() > MAX_ANNEX_SERVICES || count(&full) > MAX_ANNEX_GROUPS {
            return whole;
        }
        for service in &mut whole.services {
            let place = (&service.name, &service.host, service.port);
            let is_same = |it: &ServiceRecord| (&it.name, &it.host, it.port) == place;
            let Some(more) = full.iter().position(is_same).map(|at| full.remove(at)) else {
                continue;
            };
            let own = HashSet::<_>::from_iter(&service.groups);
            let more = with_facts(&more).filter(|(group, ..)| !own.contains(group));
            let both = more.chain(with_facts(service));
            let both = both.map(|(group, context, continues)| (group.clone(), context, continues));
            (service.groups, service.contexts, service.continues) = both.collect();
            if service.continues.iter().all(|it| *it == Abilities::NONE) {
                service.continues.clear();
            }
        }
        whole
    }
}

impl Record {
    /// Whether it can be published, with an annex if need be.
    pub(crate) fn check(self) -> Result<(), RecordTooLarge> {
        self.split().map(drop)
    }

    pub(super) fn split(mut self) -> Result<Split, RecordTooLarge> {
        self.annex = None;
        let Err(too_large) = self.encode() else {
            return Ok(Split {
                record: self,
                annex: None,
                left_out: 0,
            });
        };
        let full = std::mem::take(&mut self.services);
        let Some(kept) = fit(&full, MAX_ANNEX_BYTES) else {
            return Err(too_large);
        };
        let annex = Annex::new(to_json(&kept));
        self.annex = Some(AnnexName {
            sha256: HEXLOWER.encode(&annex.digest),
            bytes: annex.json.len(),
        });
        let room = MAX_RECORD_BYTES.checked_sub(to_json(&self).len());
        self.services = room.and_then(|room| fit(&kept, room)).ok_or(too_large)?;
        Ok(Split {
            record: self,
            annex: Some(annex),
            left_out: count(&full) - count(&kept),
        })
    }
}

/// The services with as many groups as fit in `room` bytes, or `None` if one would lose them all.
/// They take turns, and each keeps its last groups, since it lists those that matter most last.
fn fit(services: &[ServiceRecord], room: usize) -> Option<Vec<ServiceRecord>> {
    let bare = |service: &ServiceRecord| ServiceRecord {
        groups: Vec::new(),
        contexts: Vec::new(),
        continues: Vec::new(),
        ..service.clone()
    };
    let mut cut = Vec::from_iter(services.iter().map(bare));
    let continuing = services.iter().filter(|it| !it.continues.is_empty());
    let frame = to_json(&cut).len()
        + services.len() * r#","contexts":[]"#.len()
        + continuing.count() * r#","continues":[]"#.len();
    let (mut room, mut groups) = (room.checked_sub(frame)?, 0);
    let mut rests = Vec::from_iter(services.iter().map(|it| with_facts(it).rev()));
    'turns: for _ in 0..services.iter().map(|it| it.groups.len()).max()? {
        for ((service, rest), full) in cut.iter_mut().zip(&mut rests).zip(services) {
            let Some((group, context, continues)) = rest.next() else {
                continue;
            };
            let context = Some(context).filter(|_| !full.contexts.is_empty());
            let continues = Some(continues).filter(|_| !full.continues.is_empty());
            let bytes = (to_json(group).len() + 1)
                + context.map_or(0, |it| to_json(&it).len() + 1)
                + continues.map_or(0, |it| to_json(&it).len() + 1);
            if bytes > room || groups == MAX_ANNEX_GROUPS {
                break 'turns;
            }
            (room, groups) = (room - bytes, groups + 1);
            service.groups.push(group.clone());
            service.contexts.extend(context);
            service.continues.extend(continues);
        }
    }
    for (service, full) in cut.iter_mut().zip(services) {
        if service.groups.is_empty() && !full.groups.is_empty() {
            return None;
        }
        service.groups.reverse();
        service.contexts.reverse();
        service.continues.reverse();
    }
    Some(cut)
}

/// Each group with its context, and what can be continued of it.
fn with_facts(
    service: &ServiceRecord,
) -> impl DoubleEndedIterator<Item = (&String, u32, Abilities)> {
    let continues = |at: usize| service.continues.get(at).copied().unwrap_or_default();
    let context = |at: usize| service.contexts.get(at).copied().unwrap_or(0);
    (service.groups.iter().enumerate()).map(move |(at, group)| (group, context(at), continues(at)))
}

fn count(services: &[ServiceRecord]) -> usize {
    services.iter().map(|service| service.groups.len()).sum()
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a record has only text keys")
}
