//! The dispatch of a request that goes on with an answer which another worker began.

use std::cell::Cell;

use otela_common::dialect::resume::Abilities;
use otela_common::span;

use super::{Context, ISOLATION_PATIENCE, Machine, Repetition};
use crate::message::Fault;

/// What such a request brings with it, and what its driver reports back.
#[derive(Clone, Debug, Default)]
pub(crate) struct Further {
    /// What its worker must be able to do.
    pub(crate) needs: Abilities,
    /// The workers that have failed the stream, or handed it back.
    pub(crate) left: Vec<u64>,
    /// What its last worker can do, if only the way there has broken.
    pub(crate) lost: Abilities,
    /// Its last engine crashed, so one more crash is taken for the request's doing.
    pub(crate) has_crashed: bool,
    /// Its last worker was silent for too long.
    pub(crate) has_stalled: bool,
    /// It takes a worker that has room now, or none.
    pub(crate) is_urgent: bool,
    /// How many of `routing.max_retries` it may not use. The driver adds those that it has used.
    pub(crate) retries: Cell<u32>,
    /// Why the driver has given up.
    pub(crate) failure: Cell<Option<Fault>>,
}

/// What a machine keeps of that.
#[derive(Debug)]
pub(super) struct Leeway {
    pub(super) left: Vec<u64>,
    /// Set if the worker that it has lost could go on with it.
    pub(super) awaits_return_until: Option<u64>,
}

impl Machine {
    /// Its stream was admitted long ago, so it is not shed, and goes before those that wait.
    #[cold]
    pub(crate) fn further(further: &Further) -> Self {
        let mut machine = Self::new(Repetition::InTurn);
        let (history, may_return) = (&mut machine.history, further.lost.covers(further.needs));
        history.tried.extend_from_slice(&further.left);
        (history.crashes, history.met_dead_engine) =
            (further.has_crashed.into(), further.has_crashed);
        (history.has_stalled, history.retries) = (further.has_stalled, further.retries.get());
        machine.is_admitted = true;
        machine.further = Some(Box::new(Leeway {
            left: further.left.clone(),
            awaits_return_until: (may_return && !further.is_urgent).then_some(0),
        }));
        if further.is_urgent {
            (machine.out_of_time, machine.worker_checks) = (Some(Fault::QueueTimeout), u16::MAX);
        }
        machine
    }

    /// Those that it has used, with those that it began with.
    pub(crate) fn retries(&self) -> u32 {
        self.history.retries
    }

    #[cold]
    pub(super) fn start_further(&mut self, cx: &Context<'_>) {
        if self.history.crashes > 0 {
            self.isolated_until = cx.now + ISOLATION_PATIENCE;
        }
        if let Some(until) = (self.further.as_mut()).and_then(|it| it.awaits_return_until.as_mut())
        {
            *until = cx.now + span(cx.routing.queue_timeout);
        }
    }
}
