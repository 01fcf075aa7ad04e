//! The clusters on which a fleet may have jobs. Its file no longer names a cluster whose last
//! entry was removed, so they are remembered on this machine.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Directory;
use crate::error::Result;
use crate::fleet::Fleet;
use crate::site::Effort;
use crate::state::StateFile;

pub(super) struct Footprint(StateFile);

impl Footprint {
    pub(super) fn of(fleet: &Fleet) -> Self {
        Self(StateFile::named(&format!("fleet-{}", fleet.name)))
    }

    /// Whether the fleet has ever been applied from this machine.
    pub(super) fn is_known(&self) -> Result<bool> {
        Ok(self.0.load::<BTreeSet<String>>()?.is_some())
    }

    /// Where to look. With no memory of the fleet, that is every cluster; but those that it is
    /// not known to use are only tried, unless `everywhere` insists.
    pub(super) fn clusters(
        &self,
        fleet: &Fleet,
        directory: &Directory,
        everywhere: bool,
    ) -> Result<BTreeMap<String, Effort>> {
        let remembered: Option<BTreeSet<String>> = self.0.load()?;
        let mut clusters = BTreeMap::new();
        if everywhere || remembered.is_none() {
            let effort = if everywhere {
                Effort::Full
            } else {
                Effort::Unattended
            };
            clusters.extend(directory.names()?.into_iter().map(|name| (name, effort)));
        }
        let named = fleet.clusters.iter().map(|cluster| cluster.name.clone());
        let used = named.chain(remembered.into_iter().flatten());
        clusters.extend(used.map(|name| (name, Effort::Full)));
        Ok(clusters)
    }

    /// Call this before submitting anything there.
    pub(super) fn remember<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
        self.0
            .update(|known: &mut BTreeSet<String>| known.extend(names.into_iter().cloned()))
    }

    pub(super) fn forget(&self, name: &str) -> Result<()> {
        self.0.update(|known: &mut BTreeSet<String>| {
            known.remove(name);
        })
    }
}
