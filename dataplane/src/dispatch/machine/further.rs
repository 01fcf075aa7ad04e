//! The dispatch of a request that goes on with an answer which another worker began.

use std::cell::Cell;

use otela_common::dialect::resume::Abilities;

use super::history::History;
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

impl Further {
    /// What its earlier legs have shown.
    pub(super) fn history(&self) -> History {
        let mut history = History::default();
        history.tried.extend_from_slice(&self.left);
        (history.crashes, history.met_dead_engine) = (self.has_crashed.into(), self.has_crashed);
        (history.has_stalled, history.retries) = (self.has_stalled, self.retries.get());
        history
    }

    pub(super) fn leeway(&self) -> Box<Leeway> {
        let may_return = self.lost.covers(self.needs) && !self.is_urgent;
        Box::new(Leeway {
            left: self.left.clone(),
            awaits_return_until: may_return.then_some(0),
        })
    }
}
