//! What the selector tells the machine.

use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Candidate, Pool};

use crate::fault::NoWorker;

/// The result of one look for a worker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Selection<'s> {
    Worker(Pick<'s>),
    /// The workers that it should go to are busy. It waits for them, and takes no worse tier.
    Full(&'s Pool),
    /// Admission control refuses it.
    Shed(&'s Pool),
    Nobody(NoWorker),
    /// The same, but a worker may come at any moment: it was lost just now, or is being dialled.
    NotYet(NoWorker),
}

/// A worker with room, and the pool that it was found in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick<'s> {
    pub(crate) candidate: &'s Candidate,
    pub(crate) pool: &'s Pool,
}

impl Pick<'_> {
    /// It is not failing, and its job will outlast one of the group's longer requests.
    pub(crate) fn is_healthy(self, now: u64) -> bool {
        let peer = &self.candidate.peer;
        !peer.load.health.is_doubtful(peer.load.in_flight(), now)
            && peer.ends_at > now + self.pool.load.long_duration.load(Relaxed)
    }
}
