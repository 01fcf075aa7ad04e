//! The dispatch of a request that goes on with an answer which another worker began.

use std::cell::Cell;
use std::time::Duration;

use otela_common::dialect::resume::Abilities;
use otela_common::span;

use super::history::{History, MAX_CRASHES};
use super::leeway::Leeway;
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
    /// How long its client had had no token by then, which counts against the wait for that worker.
    pub(crate) silence: Duration,
    /// Its last engine crashed.
    pub(crate) has_crashed: bool,
    /// An engine has read its prompt and has begun the answer, so it is no likelier to be the cause
    /// of a crash than any other stream, and is not kept apart yet.
    pub(crate) has_spoken: bool,
    /// Its body ends with a tally for its worker.
    pub(crate) has_tally: bool,
    /// Its last worker was silent for too long.
    pub(crate) has_stalled: bool,
    /// It takes a worker that has room now, or none.
    pub(crate) is_urgent: bool,
    /// How many of `routing.max_retries` it may not use. The driver adds those that it has used.
    pub(crate) retries: Cell<u32>,
    /// The crashes that have counted against it since a leg was last joined. The driver adds its own.
    pub(crate) crashes: Cell<u8>,
    /// Why the driver has given up.
    pub(crate) failure: Cell<Option<Fault>>,
}

impl Further {
    /// An engine has crashed after its leg was delivered, and before that was joined. Returns
    /// whether the stream is now taken for the cause.
    pub(crate) fn note_crash(&self) -> bool {
        self.crashes.update(|count| count.saturating_add(1));
        self.crashes.get() >= MAX_CRASHES
    }

    /// What its earlier legs have shown.
    fn history(&self) -> History {
        let mut history = History::default();
        history.tried.extend_from_slice(&self.left);
        history.crashes = (self.crashes.get()).max((self.has_crashed && !self.has_spoken).into());
        history.met_dead_engine = self.has_crashed;
        (history.has_stalled, history.retries) = (self.has_stalled, self.retries.get());
        history
    }

    fn leeway(&self) -> Box<Leeway> {
        let may_return = self.lost.covers(self.needs) && !self.is_urgent;
        Box::new(Leeway {
            left: self.left.clone(),
            awaits_return_until: may_return.then_some(0),
            silence: self.silence,
            has_crashed: self.has_crashed,
        })
    }
}

impl Machine {
    /// Its stream was admitted long ago, so it is not shed, and goes before those that wait.
    #[cold]
    pub(crate) fn further(further: &Further) -> Self {
        Self {
            history: further.history(),
            further: Some(further.leeway()),
            is_admitted: true,
            out_of_time: further.is_urgent.then_some(Fault::QueueTimeout),
            worker_checks: if further.is_urgent { u16::MAX } else { 0 },
            ..Self::new(Repetition::InTurn)
        }
    }

    /// Tells `further` what it has used up, with what it began with.
    #[cold]
    pub(crate) fn report(&self, further: &Further) {
        further.retries.set(self.history.retries);
        further.crashes.set(self.history.crashes);
    }

    #[cold]
    pub(super) fn start_further(&mut self, cx: &Context<'_>) {
        if self.history.crashes > 0 {
            self.isolated_until = cx.now + ISOLATION_PATIENCE;
        }
        if let Some(leeway) = &mut self.further
            && let Some(until) = &mut leeway.awaits_return_until
        {
            *until = cx.now + span(cx.routing.queue_timeout.saturating_sub(leeway.silence));
        }
    }
}
