//! The workers that the table gives reason to wait for.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::withdrawn::key;

/// What is not offered now, and is likely to be soon.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    /// This node has just started, so workers that it knows nothing of may be about to dial it.
    pub is_joining: bool,
    /// The models that a fleet starts when they are asked for, whether or not they run now.
    pub declared: BTreeSet<String>,
    groups: HashSet<u64>,
}

impl Expected {
    /// `groups` are those of the workers that are drained or out of reach, each with its service.
    pub fn new<'a>(
        is_joining: bool,
        groups: impl Iterator<Item = (&'a str, &'a str)>,
        declared: BTreeSet<String>,
    ) -> Self {
        Self {
            is_joining,
            declared,
            groups: groups.map(|(service, group)| key(service, group)).collect(),
        }
    }

    /// Whether a worker that is drained or out of reach is in this group.
    pub fn group(&self, service: &str, group: &str) -> bool {
        self.groups.contains(&key(service, group))
    }
}
