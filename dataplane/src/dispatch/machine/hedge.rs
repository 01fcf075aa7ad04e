//! When a request also goes to other workers.

use std::sync::atomic::Ordering::Relaxed;

use otela_common::{HedgeAfter, Pool, Routing, SECOND, span};

/// `auto` aims at this share of the budget, so that some is left when a worker really stalls.
const AUTO_BUDGET_USE: f64 = 0.7;
/// A hedge that could not be sent is considered again, but not sooner than this.
const SHORTEST_RECHECK: u64 = SECOND / 50;

/// The copies that a request may still send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Copies {
    #[default]
    None,
    /// So many start together with its first attempt.
    Race(u32),
    /// One, once it is known when.
    Hedge,
    /// One, at `at`, to a worker whose backlog is no longer than `delay`.
    HedgeAt { at: u64, delay: u64 },
}

impl Copies {
    /// `race` is the number of workers that the client has asked for.
    pub(super) fn allowed(routing: &Routing, race: u32) -> Self {
        match race.min(routing.max_race) {
            _ if !routing.retry_after_send => Self::None,
            workers @ 2.. => Self::Race(workers - 1),
            _ if routing.hedge_after != HedgeAfter::Off && routing.hedge_budget > 0.0 => {
                Self::Hedge
            }
            _ => Self::None,
        }
    }

    /// Starts a hedge's timer for an attempt that is sent `now`.
    pub(super) fn schedule(&mut self, routing: &Routing, pool: &Pool, streams: bool, now: u64) {
        if let Self::Hedge | Self::HedgeAt { .. } = self {
            let delay = match routing.hedge_after {
                HedgeAfter::Fixed(delay) => Some(span(delay)),
                HedgeAfter::Auto => Some(pool.load.slow_start[usize::from(streams)].load(Relaxed))
                    .filter(|usual| *usual > 0),
                HedgeAfter::Off => None,
            };
            let due = |delay| Self::HedgeAt {
                at: now + delay,
                delay,
            };
            *self = delay.map_or(Self::Hedge, due);
        }
    }

    pub(super) fn due_at(self) -> Option<u64> {
        match self {
            Self::HedgeAt { at, .. } => Some(at),
            _ => None,
        }
    }

    pub(super) fn postpone(&mut self, now: u64) {
        if let Self::HedgeAt { at, delay } = self {
            *at = now + (*delay / 2).max(SHORTEST_RECHECK);
        }
    }

    /// Takes one copy for a worker with this `backlog`. Behind a long one, a hedge only adds load.
    pub(super) fn take(&mut self, backlog: u64) -> bool {
        *self = match *self {
            Self::Race(left @ 2..) => Self::Race(left - 1),
            Self::Race(_) => Self::None,
            Self::HedgeAt { delay, .. } if backlog <= delay => Self::None,
            _ => return false,
        };
        true
    }
}

/// The quantile of the times to a first token beyond which `auto` hedges.
pub(crate) fn hedge_quantile(routing: &Routing) -> f64 {
    1.0 - (routing.hedge_budget * AUTO_BUDGET_USE).min(0.5)
}
