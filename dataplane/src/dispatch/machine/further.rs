//! The dispatch of a request that goes on with an answer which another worker began.

use otela_common::dialect::resume::Abilities;

use super::{Machine, Repetition};
use crate::message::Fault;

/// What such a request brings with it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Further {
    /// What its worker must be able to do.
    pub(crate) needs: Abilities,
    /// The workers that have failed the stream, or handed it back.
    pub(crate) left: Vec<u64>,
    /// The last of them crashed, so one more crash is taken for the request's doing.
    pub(crate) has_crashed: bool,
    /// It takes a worker that has room now, or none.
    pub(crate) is_urgent: bool,
}

impl Machine {
    /// Its stream was admitted long ago, so it is not shed, and goes before those that wait.
    #[cold]
    pub(crate) fn further(further: &Further) -> Self {
        let mut machine = Self::new(Repetition::InTurn);
        machine.is_admitted = true;
        machine.history.tried.extend_from_slice(&further.left);
        machine.history.crashes = further.has_crashed.into();
        if further.is_urgent {
            (machine.out_of_time, machine.worker_checks) = (Some(Fault::QueueTimeout), u16::MAX);
        }
        machine
    }
}
