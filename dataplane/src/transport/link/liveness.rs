//! Notices a link whose other end has frozen or vanished without a close.

use std::time::Duration;

/// A link is looked at this often while it is in use, and not at all while it is idle.
pub(super) const TICK: Duration = Duration::from_secs(1);

const PING_AFTER: u32 = 2;
/// The control plane has lost the peer too, so this is no passing delay.
const SUSPECT_UNLISTED_AFTER: u32 = 3;
const SUSPECT_AFTER: u32 = 10;
const DEAD_AFTER: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Alive,
    Ping,
    /// Whatever can go elsewhere should.
    Suspect,
    Dead,
}

#[derive(Debug, Default)]
pub(super) struct Liveness {
    silent_ticks: u32,
}

impl Liveness {
    pub(super) fn heard(&mut self) {
        self.silent_ticks = 0;
    }

    pub(super) fn awaits_pong(&self) -> bool {
        self.silent_ticks >= PING_AFTER
    }

    /// Starts counting from a ping that is sent now.
    pub(super) fn probe(&mut self) {
        self.silent_ticks = PING_AFTER;
    }

    pub(super) fn tick(&mut self, is_listed: bool) -> Verdict {
        self.silent_ticks += 1;
        match self.silent_ticks {
            DEAD_AFTER.. => Verdict::Dead,
            SUSPECT_AFTER.. => Verdict::Suspect,
            SUSPECT_UNLISTED_AFTER.. if !is_listed => Verdict::Suspect,
            PING_AFTER => Verdict::Ping,
            _ => Verdict::Alive,
        }
    }
}
