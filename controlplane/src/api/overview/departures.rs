//! Remembers the nodes and the models that have gone, so that they stay in view for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use libp2p::PeerId;
use otela_common::Demand;

use crate::Role;
use crate::node::Status;
use crate::table::{Known, Record};

const REMEMBERED: Duration = Duration::from_secs(15 * 60);
/// Of nodes, and of models.
const MOST: usize = 1000;
/// A node that was heard of this recently still has its lease, so only a goodbye takes it off the table.
const WITHIN_LEASE: Duration = Duration::from_secs(25);

/// A service, and one of its identity groups.
pub(super) type Group = (String, String);

pub(super) struct Departure {
    /// As it last was while it answered.
    pub(super) node: Known,
    pub(super) has_said_goodbye: bool,
    last_seen: SystemTime,
}

pub(super) struct Departures {
    status: Arc<Status>,
    served: BTreeSet<Group>,
    pub(super) nodes: BTreeMap<PeerId, (Instant, Departure)>,
    pub(super) groups: BTreeMap<Group, (Instant, ())>,
}

impl Departures {
    pub(super) fn new(status: Arc<Status>) -> Self {
        Self {
            status,
            served: BTreeSet::new(),
            nodes: BTreeMap::new(),
            groups: BTreeMap::new(),
        }
    }

    /// Compares the mesh with what it was at the last call.
    pub(super) fn observe(&mut self, status: Arc<Status>, demand: &Demand, now: Instant) {
        let is_alive = |id: PeerId| status.row(id).is_some_and(|row| row.alive);
        let before = std::mem::replace(&mut self.status, Arc::clone(&status));
        // A node that stops following the table, or leaves, has lost nobody.
        let sees_all = before.has_table && status.has_table && !status.own.left;
        let may_differ = sees_all && !Arc::ptr_eq(&before, &status);
        let were_alive = before.rows.iter().filter(|row| may_differ && row.alive);
        for row in were_alive.filter(|row| !is_alive(row.node.id) && is_missed(&row.node.record)) {
            let departure = Departure {
                node: row.node.clone(),
                has_said_goodbye: false,
                last_seen: row.last_seen,
            };
            self.nodes.insert(row.node.id, (now, departure));
        }
        for (id, (_, departure)) in &mut self.nodes {
            departure.has_said_goodbye |= match status.row(*id) {
                Some(row) => row.node.left,
                None => {
                    sees_all && departure.last_seen.elapsed().unwrap_or_default() < WITHIN_LEASE
                }
            };
        }
        self.nodes.retain(|id, _| !is_alive(*id));

        let served = demand.groups.iter().filter(|it| it.workers > 0);
        let served = BTreeSet::from_iter(served.map(|it| (it.service.clone(), it.group.clone())));
        let lost = self.served.difference(&served).filter(|_| sees_all);
        self.groups.extend(lost.map(|it| (it.clone(), (now, ()))));
        self.groups.retain(|group, _| !served.contains(group));
        self.served = served;

        forget(&mut self.nodes, now);
        forget(&mut self.groups, now);
    }
}

/// Nobody misses a user's `otela connect`, which is a worker with no engine, GPU or job.
fn is_missed(record: &Record) -> bool {
    record.role != Role::Worker || !record.services.is_empty() || has_gpu_or_job(record)
}

pub(super) fn has_gpu_or_job(record: &Record) -> bool {
    record.profile.slurm.is_some() || record.profile.hardware.gpu_summary().is_some()
}

/// Drops what is too old, and the oldest of too many.
fn forget<K: Ord + Clone, V>(entries: &mut BTreeMap<K, (Instant, V)>, now: Instant) {
    entries.retain(|_, (since, _)| now.duration_since(*since) < REMEMBERED);
    if let Some(excess @ 1..) = entries.len().checked_sub(MOST) {
        let mut by_age = Vec::from_iter(entries.iter().map(|(key, it)| (it.0, key.clone())));
        by_age.sort();
        for (_, key) in &by_age[..excess] {
            entries.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_are_remembered_and_not_for_ever() {
        let start = Instant::now();
        let at = |number: usize| start + Duration::from_millis(number as u64);
        let mut entries = BTreeMap::from_iter((0..3 * MOST).map(|it| (it, (at(it), ()))));
        forget(&mut entries, at(3 * MOST));
        assert!(entries.keys().copied().eq(2 * MOST..3 * MOST));
        forget(&mut entries, at(3 * MOST) + REMEMBERED);
        assert!(entries.is_empty());
    }
}
