//! Notices peers that never speak, and stalls of this node itself. Pure.
//!
//! A peer that has spoken and then falls silent is noticed by its session's heartbeats.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::table::SessionId;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// With no turn of the driver for this long, peers may have hung up on our silence.
const STALL: Duration = Duration::from_secs(3);
/// How long those peers are then expected back.
const RETURN_AFTER_STALL: Duration = Duration::from_secs(3);

pub(super) struct Liveness {
    /// The connections whose peers have not said who they are, and when each was opened.
    ungreeted: BTreeMap<SessionId, Instant>,
    last_turn: Instant,
    recovering_until: Instant,
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            ungreeted: BTreeMap::new(),
            last_turn: now,
            recovering_until: now,
        }
    }

    pub(super) fn await_greeting(&mut self, id: SessionId, now: Instant) {
        self.ungreeted.insert(id, now);
    }

    /// For a greeting or a close. Returns whether the greeting was still awaited.
    pub(super) fn end_wait(&mut self, id: SessionId) -> bool {
        self.ungreeted.remove(&id).is_some()
    }

    /// A connection that has had its time to greet.
    pub(super) fn poll_mute(&mut self, now: Instant) -> Option<SessionId> {
        let oldest = self.ungreeted.first_entry()?;
        (now >= *oldest.get() + GREETING_TIMEOUT).then(|| oldest.remove_entry().0)
    }

    pub(super) fn handle_turn(&mut self, now: Instant) {
        if now > std::mem::replace(&mut self.last_turn, now) + STALL {
            self.recovering_until = now + RETURN_AFTER_STALL;
        }
    }

    /// Whether a lost connection is this node's own fault, so that requests wait for its return.
    pub(super) fn is_recovering(&self, now: Instant) -> bool {
        now < self.recovering_until
    }
}
