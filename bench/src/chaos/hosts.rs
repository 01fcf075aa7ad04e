//! Where the processes run when the heads are far from the workers.

use super::cast::{Part, is_relayed};
use crate::error::Result;
use crate::net::{Namespace, Path, Shape};

/// The heads and the clients are on the near host, and the relay and the workers on the far one.
pub(super) struct Hosts {
    pub(super) path: Path,
    /// Has the relayed workers, and reaches only the far host.
    cluster: Namespace,
}

impl Hosts {
    /// Moves this process, which must have one thread, to the near host.
    pub(super) fn enter(shape: &Shape) -> Result<Self> {
        let path = Path::enter(shape)?;
        let cluster = path.add_cluster()?;
        Ok(Self { path, cluster })
    }

    pub(super) fn of(&self, part: Part) -> &Namespace {
        match part {
            Part::Head(_) => &self.path.near,
            Part::Worker(n) | Part::Engine(n) if is_relayed(n) => &self.cluster,
            _ => &self.path.far,
        }
    }
}
