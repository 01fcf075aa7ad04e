//! What the machine is told.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use otela_common::{Candidate, Pool, Routing};

use super::budgets::Budgets;
use crate::message::NoWorker;

/// What the machine reads besides its own state.
pub(crate) struct Context<'a> {
    pub(crate) routing: &'a Routing,
    pub(crate) budgets: &'a Budgets,
    pub(crate) first_byte_timeout: Duration,
    pub(crate) now: u64,
}

/// How often a request may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Repetition {
    /// It changes something at its engine.
    #[default]
    Never,
    /// On one worker after another.
    InTurn,
    /// Also on several at once. Its client has asked for `race` of them.
    AtOnce { race: u32 },
}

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
    /// Its context is not known to be shorter than so many tokens, and it is not ejected: a worker
    /// that probably lacks room is a better bet than one that fails.
    pub(crate) fn has_room_for(self, tokens: u32, now: u64) -> bool {
        let Candidate { context, peer, .. } = self.candidate;
        tokens == 0 || !((1..tokens).contains(context) || peer.load.health.is_ejected(now))
    }

    /// It is not failing, and its job will outlast one of the group's longer requests.
    pub(crate) fn is_healthy(self, now: u64) -> bool {
        let peer = &self.candidate.peer;
        !peer.load.health.is_doubtful(peer.load.in_flight(), now)
            && peer.ends_at > now + self.pool.load.long_duration.load(Relaxed)
    }
}
