//! Which removed entries are still waiting for their replacements, across all clusters.
//!
//! A changed command has another job name, so nothing ties the new entry to the old. Whatever
//! appears in the same edit of the fleet file, or a later one, is taken to be the replacement.

use std::collections::BTreeMap;

/// A cluster and a job name.
pub(crate) type Key = (String, String);

#[derive(Default)]
pub(crate) struct Rollout {
    edits: u64,
    entries: BTreeMap<Key, Arrival>,
    /// The edit that removed each entry. One that we never saw counts as removed before the first.
    removed: BTreeMap<Key, u64>,
}

struct Arrival {
    edit: u64,
    is_serving: bool,
}

impl Rollout {
    /// Takes the entries that want any replicas. Reading the same file again changes nothing.
    pub(crate) fn handle_file(&mut self, keys: Vec<Key>) {
        self.edits += 1;
        if self.entries.values().all(|entry| entry.is_serving) {
            self.removed.clear();
        }
        let gone = self.entries.extract_if(.., |key, _| !keys.contains(key));
        self.removed.extend(gone.map(|(key, _)| (key, self.edits)));
        for key in keys {
            self.entries.entry(key).or_insert(Arrival {
                edit: self.edits,
                is_serving: false,
            });
        }
    }

    pub(crate) fn handle_progress(&mut self, key: &Key, is_serving: bool) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.is_serving = is_serving;
        }
    }

    pub(crate) fn awaits_successor(&self, key: &Key) -> bool {
        self.awaited(key).next().is_some()
    }

    pub(crate) fn awaits_elsewhere(&self, key: &Key) -> bool {
        self.awaited(key).any(|(cluster, _)| *cluster != key.0)
    }

    fn awaited(&self, key: &Key) -> impl Iterator<Item = &Key> {
        let removed_by = self.removed.get(key).copied().unwrap_or(0);
        let entries = self.entries.iter();
        let awaited = entries.filter(move |(_, it)| it.edit >= removed_by && !it.is_serving);
        awaited.map(|(key, _)| key)
    }
}
