//! Where a request has been, and whether it may go anywhere else.

use otela_common::SECOND;
use smallvec::SmallVec;

use crate::message::{Blame, Fault, NoWorker, Retry};

/// A request that has broken off on so many engines is taken for the cause.
pub(super) const MAX_CRASHES: u8 = 2;
/// Each is a round trip. Without a limit, a worker could keep a request circling for ever.
const MAX_HAND_BACKS: u8 = 4;
/// Each worker is sent the whole request, so not all of a large pool are asked.
const MAX_WORKERS: usize = 256;
const MAX_DENIALS: u8 = 64;
/// So many engines may say that they are not the ones for it. That spends no retry.
const MAX_DECLINES: u8 = 8;
/// Refusals spend no retry, but a worker that cannot be dialled takes seconds to refuse.
const REFUSAL_PATIENCE: u64 = 30 * SECOND;

/// What a request's attempts have shown of the workers that it has not tried.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
pub(crate) struct Learnt {
    /// A context of so many tokens is too short.
    too_short: u32,
    /// It may have crashed as many engines as it is allowed to, so it can only go back to the last.
    pub(crate) only: Option<u64>,
}

impl Learnt {
    /// `context` is the worker's, and zero if it is not known.
    pub(crate) fn rules_out(self, worker: u64, context: u32) -> bool {
        (1..=self.too_short).contains(&context) || self.only.is_some_and(|only| only != worker)
    }
}

/// What became of a request's attempts so far.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The workers that have the request, or have failed or refused it.
    pub(super) tried: SmallVec<[u64; 2]>,
    /// Those that have answered "busy" since its last turn in the queue.
    pub(super) busy: Vec<u64>,
    /// The time that refusals have taken.
    refused_for: u64,
    /// Attempts that failed, whether or not an engine saw them.
    pub(super) failures: u32,
    pub(super) retries: u32,
    /// Those of the failures that may have been the request's own doing.
    pub(super) engine_failures: u8,
    pub(super) learnt: Learnt,
    pub(super) crashes: u8,
    /// The last worker whose engine dropped it. A crash looks the same, and so each counts as one.
    dropped_by: Option<u64>,
    declines: u8,
    lost_links: u8,
    hand_backs: u8,
    denials: u8,
    /// An engine may have begun one of the attempts that failed.
    pub(super) was_begun: bool,
    /// An engine broke off or was down. From then on the request takes a new connection to each
    /// engine, on which a crash cannot be mistaken for the close of an idle one.
    pub(super) met_dead_engine: bool,
    pub(super) has_stalled: bool,
    /// The last worker that it was sent to had its group to itself.
    pub(super) is_only_worker: bool,
    /// What says most of why it has not been served.
    last: Option<Fault>,
}

impl History {
    pub(super) fn may_hand_back(&self) -> bool {
        self.hand_backs < MAX_HAND_BACKS
    }

    pub(super) fn note_too_short(&mut self, context: u32) {
        self.learnt.too_short = self.learnt.too_short.max(context);
    }

    /// An engine has dropped it. `may_return` is whether that is taken for overload.
    pub(super) fn note_drop(&mut self, worker: u64, may_return: bool) {
        if self.dropped_by.replace(worker) != Some(worker) {
            self.crashes = self.crashes.saturating_add(1);
        }
        self.learnt.only = (may_return && self.crashes >= MAX_CRASHES).then_some(worker);
    }

    /// Notes that the attempt on `worker` has ended in `fault`, after `took`.
    pub(super) fn record(&mut self, worker: u64, fault: Fault, took: u64) {
        let retry = fault.retry();
        // What the head did to one attempt says nothing against asking the same worker again.
        if retry == Retry::Later || (retry, fault.blame()) == (Retry::IfRepeatable, Blame::Head) {
            self.tried.retain(|key| *key != worker);
        }
        match (fault, retry) {
            (Fault::Outdated, _) => self.hand_backs += 1,
            (_, Retry::Later) => self.busy.push(worker),
            (Fault::Denied(_), _) => self.denials = self.denials.saturating_add(1),
            (Fault::Refused | Fault::Declined | Fault::TooLong, _) => {
                self.declines = self.declines.saturating_add(1);
            }
            _ => {
                self.failures += 1;
                self.crashes += u8::from(fault == Fault::Broken && self.crashes < MAX_CRASHES);
                self.lost_links = self
                    .lost_links
                    .saturating_add((fault == Fault::LinkLost).into());
                self.met_dead_engine |= matches!(fault, Fault::Broken | Fault::EngineDown);
                self.has_stalled |= fault == Fault::Stalled;
                self.was_begun |= retry != Retry::Elsewhere;
                self.refused_for += if retry == Retry::Elsewhere { took } else { 0 };
                self.engine_failures =
                    (self.engine_failures).saturating_add((fault.blame() == Blame::Engine).into());
            }
        }
        if retry != Retry::Later {
            self.learnt.only = None;
            let says_more = self.last.is_none_or(|last| weight(fault) >= weight(last));
            if says_more || retry == Retry::IfRepeatable {
                self.last = Some(fault);
            }
        }
    }

    /// Why the request must not go to any further worker, if it must not.
    pub(super) fn limit_reached(&self) -> Option<Fault> {
        if self.crashes >= MAX_CRASHES && self.learnt.only.is_none() {
            let dropped = self.last.filter(|last| *last == Fault::Dropped);
            return dropped.or(Some(Fault::CrashesEngines));
        }
        self.last.filter(|_| {
            self.denials >= MAX_DENIALS
                || self.declines >= MAX_DECLINES
                || self.tried.len() >= MAX_WORKERS
                || self.refused_for >= REFUSAL_PATIENCE
        })
    }

    /// What to tell the client when the last retry has ended in `fault`. A request can take a whole
    /// worker down with its engine, and a client that sent it again would take as many more.
    pub(super) fn exhausted_by(&self, fault: Fault) -> Fault {
        match self.crashes.saturating_add(self.lost_links) >= MAX_CRASHES {
            true => Fault::CrashesEngines,
            false => fault,
        }
    }

    /// Whether it has met only workers that were away, which the table will soon show too.
    pub(super) fn found_only_absence(&self) -> bool {
        !self.was_begun
            && matches!(
                self.last,
                Some(Fault::Draining | Fault::Unreachable | Fault::LinkRefused | Fault::NoService)
            )
    }

    /// Whether only the way to its workers has broken, as when a relay dies. The mesh may have another.
    pub(super) fn has_lost_its_way(&self) -> bool {
        matches!(
            self.last,
            Some(Fault::LinkLost | Fault::Unreachable | Fault::LinkRefused)
        ) && self.engine_failures == 0
            && self.refused_for < SECOND
    }

    /// What to tell the client when no worker is left for this `reason`.
    pub(super) fn cause(&self, reason: NoWorker) -> Fault {
        if self.learnt.only.is_some() {
            return Fault::CrashesEngines;
        }
        let is_unlisted = reason <= NoWorker::NoMatch && self.found_only_absence();
        let last = self.last.filter(|_| !is_unlisted);
        last.unwrap_or(Fault::NoWorker(reason))
    }
}

/// Of two reasons, a client is told the weightier: a worker that failed might have served it, so
/// another's saying that it cannot would mislead.
fn weight(fault: Fault) -> u8 {
    match fault {
        Fault::Denied(_) => 0,
        Fault::Declined => 1,
        Fault::Refused | Fault::TooLong => 2,
        Fault::Failed => 4,
        _ => 3,
    }
}
