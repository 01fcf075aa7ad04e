//! Where a further leg may go, and how long it may wait.

use std::time::Duration;

/// What a machine keeps of the earlier legs.
#[derive(Debug)]
pub(super) struct Leeway {
    pub(super) left: Vec<u64>,
    /// Set if the worker that it has lost could go on with it.
    pub(super) awaits_return_until: Option<u64>,
    /// The part of that wait which had passed before the loss was noticed.
    pub(super) silence: Duration,
    pub(super) has_crashed: bool,
}

impl Leeway {
    /// The crashes that count against it at least, when so many workers are `untried`. One that it
    /// has come from is forgiven only if two more would still leave a worker.
    pub(super) fn least_crashes(&self, untried: usize) -> u8 {
        (self.has_crashed && untried < 2).into()
    }
}
