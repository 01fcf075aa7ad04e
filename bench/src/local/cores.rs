//! Which cores run the proxy under test, and which run everything else.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Context, Result};

const THIS_THREAD: Pid = Pid::from_raw(0);

pub(crate) struct Cores {
    allowed: Vec<usize>,
}

impl Cores {
    pub(crate) fn allowed() -> Result<Self> {
        let set = sched_getaffinity(THIS_THREAD).context("cannot list the cores")?;
        Ok(Self {
            allowed: (0..CpuSet::count())
                .filter(|&core| set.is_set(core) == Ok(true))
                .collect(),
        })
    }

    pub(crate) fn all(&self) -> &[usize] {
        &self.allowed
    }

    pub(crate) fn proxy(&self, threads: usize) -> &[usize] {
        &self.allowed[..threads.min(self.allowed.len())]
    }

    /// Those of the load, the backend and the workers. A small machine has to share some with the proxy.
    pub(crate) fn others(&self) -> &[usize] {
        &self.allowed[self.allowed.len().saturating_sub(1).min(2)..]
    }

    /// Whether a proxy with this many threads has its cores to itself.
    pub(crate) fn suffice_for(&self, threads: usize) -> bool {
        self.allowed.len() > threads
    }
}

pub(crate) fn set_of(cores: &[usize]) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    cores
        .iter()
        .try_for_each(|&core| set.set(core))
        .context("cannot pin")?;
    Ok(set)
}

/// Confines this thread, and the threads and processes that it goes on to start.
pub(crate) fn pin(set: &CpuSet) -> nix::Result<()> {
    sched_setaffinity(THIS_THREAD, set)
}
