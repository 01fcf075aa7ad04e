//! A set of nodes in three orders, in each of which those that fit a text are neighbours.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{COMMON_START, MAX_LISTED, NamedPeer, is_whole_peer_id};

/// Fewer characters would often fit some ID by chance, as a mistyped name.
const SHORTEST_PART: usize = 4;

type Entries = Vec<Arc<NamedPeer>>;

#[derive(Debug, Default)]
pub(super) struct Index {
    by_start: Entries,
    by_end: Entries,
    /// Without the names that could pass for an ID or its beginning.
    by_name: Entries,
}

impl Index {
    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Arc<NamedPeer>> {
        self.by_start.iter()
    }

    /// With those that `stay` and the `new` ones. What is in order already is merged in linear time.
    pub(super) fn changed(
        &self,
        stay: impl Fn(&NamedPeer) -> bool,
        new: &[Arc<NamedPeer>],
    ) -> Self {
        let merged = |old: &Entries, order: fn(&NamedPeer, &NamedPeer) -> Ordering| {
            let mut all = Vec::from_iter(old.iter().filter(|it| stay(it)).chain(new).cloned());
            all.sort_by(|a, b| order(a, b));
            all
        };
        let mut by_name = merged(&self.by_name, |a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        let is_plain =
            |name: &str| !name.starts_with(COMMON_START) && !is_whole_peer_id(name.as_bytes());
        by_name.retain(|it| it.name.as_deref().is_some_and(is_plain));
        Self {
            by_start: merged(&self.by_start, |a, b| a.whole.cmp(&b.whole)),
            by_end: merged(&self.by_end, |a, b| {
                backwards(&a.whole).cmp(backwards(&b.whole))
            }),
            by_name,
        }
    }

    /// Some of those that fit, perhaps repeated, and two different ones if there are two.
    pub(super) fn matches(&self, text: &str) -> Vec<&NamedPeer> {
        let named = some(&self.by_name, |it| it.name.as_deref().cmp(&Some(text)));
        named.chain(self.matches_by_id(text)).collect()
    }

    /// How many entries the node with this whole ID has.
    pub(super) fn count(&self, whole: &str) -> usize {
        equal(&self.by_start, |it| it.whole.as_str().cmp(whole)).len()
    }

    pub(super) fn matches_by_id(&self, text: &str) -> Vec<&NamedPeer> {
        let mut matches = Vec::new();
        let length = text.len();
        if length >= SHORTEST_PART {
            matches.extend(some(&self.by_start, |it| {
                it.whole.bytes().take(length).cmp(text.bytes())
            }));
            matches.extend(some(&self.by_end, |it| {
                backwards(&it.whole).take(length).cmp(backwards(text))
            }));
        }
        matches
    }
}

fn backwards(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().rev()
}

/// The first few that compare as equal, and the last: the first may all be one node's former names.
fn some(
    sorted: &Entries,
    compare: impl Fn(&NamedPeer) -> Ordering,
) -> impl Iterator<Item = &NamedPeer> {
    let equal = equal(sorted, compare);
    (equal.iter().take(MAX_LISTED).chain(equal.last())).map(|it| &**it)
}

fn equal(sorted: &Entries, compare: impl Fn(&NamedPeer) -> Ordering) -> &[Arc<NamedPeer>] {
    let rest = &sorted[sorted.partition_point(|it| compare(it).is_lt())..];
    &rest[..rest.partition_point(|it| compare(it).is_eq())]
}
