//! Holds a slot for a response that its engine goes on with after the reply.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use otela_common::{Engine, dialect};

use super::context::Worker;
use super::names::Claim;
use super::polls::{Polls, Progress};
use super::reports::record_change;
use crate::message::Made;
use crate::rt::{self, Signal};
use crate::state::Owner;

/// How late a freed slot is noticed at most.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An engine's metrics are dear to make, so the pause between two readings also grows with the
/// responses that want them.
const RECOUNT_PAUSE: Duration = Duration::from_secs(2);
const RECOUNT_PAUSE_EACH: Duration = Duration::from_millis(500);

/// A slot that is no dispatcher's, so that every dispatcher is told of it.
struct Slot {
    worker: Rc<Worker>,
    engine: Arc<Engine>,
    made: Made,
    claim: Option<Claim>,
}

/// Takes over the slot of the request that made the response, which must free its own next.
/// `reply_end` fires when that request's reply is over.
pub(super) fn hold(
    worker: &Rc<Worker>,
    engine: &Arc<Engine>,
    made: Made,
    claim: Option<Claim>,
    reply_end: Rc<Signal>,
) {
    // Its name may have been used before.
    worker.reporter.ledger.responses.remove(made.given_up());
    engine.running.fetch_add(1, Relaxed);
    record_change(&worker.reporter, None, 1);
    let slot = Slot {
        worker: Rc::clone(worker),
        engine: Arc::clone(engine),
        made,
        claim,
    };
    rt::spawn(async move { slot.until_ended(&reply_end).await });
}

impl Slot {
    async fn until_ended(&self, reply_end: &Signal) {
        let mut polls = Polls::begin(&self.worker.state, LONGEST_PAUSE);
        let (mut recounted, mut short_since) = (Some(Instant::now()), None);
        loop {
            polls.pause().await;
            let is_reply_open = !reply_end.has_fired();
            let answer = self.worker.progress(&self.engine, &self.made.id).await;
            match answer {
                Ok(Progress::Ended(..)) => return,
                // SGLang stores a streamed one only at its end, and stops it with its stream.
                Ok(Progress::Absent) if !is_reply_open => {
                    return self.claim.iter().for_each(Claim::disown);
                }
                Ok(Progress::Queued) if recounted.is_some_and(|at| self.is_recount_due(at)) => {
                    let is_short = self.is_engine_short().await;
                    recounted = is_short.map(|_| Instant::now());
                    // Its count lags for as long as one step of the engine takes.
                    let longest_step = self.worker.state.snapshot().routing.stall_timeout;
                    if is_short != Some(true) {
                        short_since = None;
                    } else if short_since.get_or_insert_with(Instant::now).elapsed() > longest_step
                    {
                        self.give_up();
                        return tracing::warn!(
                            "Freed a background response's slot: the engine says that it is \
                             queued, but has fewer requests than it was given"
                        );
                    }
                }
                _ => {}
            }
            if !polls.goes_on(answer) {
                self.give_up();
                return tracing::warn!("Freed a background response's slot without seeing it end");
            }
        }
    }

    /// Lets the head that follows it learn that it is to stop too.
    fn give_up(&self) {
        let responses = &self.worker.reporter.ledger.responses;
        responses.set(self.made.given_up(), Owner::with_key(self.engine.key));
    }

    fn is_recount_due(&self, last: Instant) -> bool {
        last.elapsed() > RECOUNT_PAUSE.max(RECOUNT_PAUSE_EACH * self.worker.state.followed.get())
    }

    /// Whether the engine has fewer requests than slots are taken; `None` if it does not tell.
    ///
    /// vLLM calls a response that it has dropped, for a bad schema or a full queue, "queued" for
    /// ever. Which one that is cannot be told, but freeing any slot makes the count right.
    async fn is_engine_short(&self) -> Option<bool> {
        let taken_before = self.engine.running.load(Relaxed);
        let Some(text) = self.worker.page(&self.engine, "/metrics").await else {
            return Some(false);
        };
        let requests = dialect::requests_in_metrics(&text)?;
        Some(requests < taken_before.min(self.engine.running.load(Relaxed)))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.engine.running.fetch_sub(1, Relaxed);
        record_change(&self.worker.reporter, None, -1);
    }
}
