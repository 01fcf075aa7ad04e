//! Sends a request to one worker after another, until a reply begins.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use otela_common::{Peer, PeerId, RetryOutcome, Routing, Snapshot, Tier};

use super::refusal::Refusal;
use super::request::Request;
use super::select::{Demands, NoPick, Selector};
use super::table::{LLM, Rest};
use super::tally::Tally;
use super::{hints, local, peer};
use crate::fault::Fault;
use crate::http::{Known, RequestHead};
use crate::relay::Reply;
use crate::rt::{self, Deadline};
use crate::scan::{Text, Values};
use crate::shard::Shard;

/// How long a request waits for candidates that are still connecting, or for the table.
pub(super) const CANDIDATE_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const CANDIDATE_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Other workers are preferred for this long after a failure, which gives the control plane time
/// to notice it.
const AVOID_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Dispatch<'a> {
    shard: &'a Rc<Shard>,
    request: &'a Request,
    service: &'a str,
    rest: Rest<'a>,
    demands: Demands<'a>,
    /// The body is scanned again only if the service's keys change.
    scanned: Option<(Arc<[String]>, Values)>,
    tried: Vec<PeerId>,
}

struct Chosen {
    peer: Arc<Peer>,
    group: Text,
    at_most_once: bool,
}

impl<'a> Dispatch<'a> {
    pub(super) fn new(
        shard: &'a Rc<Shard>,
        request: &'a Request,
        service: &'a str,
        rest: Rest<'a>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            shard,
            request,
            service,
            rest,
            demands: demands(&request.head)?,
            scanned: None,
            tried: Vec::new(),
        })
    }

    /// `tally` is set once a worker has been chosen.
    pub(super) async fn run(
        &mut self,
        tally: &mut Option<Tally>,
        deadline: &mut Deadline,
    ) -> Result<Reply, Refusal> {
        let mut last_fault = Fault::Unreachable;
        let mut waiting_since = None;
        loop {
            let now = Instant::now();
            let chosen = match self.choose(tally, now) {
                Ok(chosen) => chosen,
                Err(reason) => {
                    let waited = now.duration_since(*waiting_since.get_or_insert(now));
                    if waited < CANDIDATE_PATIENCE && self.is_worth_waiting(reason) {
                        Box::pin(rt::sleep(CANDIDATE_CHECK_INTERVAL)).await;
                        continue;
                    }
                    if self.tried.is_empty() {
                        return Err(self.refusal(reason));
                    }
                    break;
                }
            };
            let in_flight = chosen.peer.load.begin(self.shard.ticks(now));
            deadline.set_from(now, self.shard.limits().first_byte_timeout);
            let outcome = deadline.within(pin!(self.attempt(&chosen))).await;
            let record = |outcome| tally.iter().for_each(|t| t.record_retry(outcome));
            last_fault = match outcome.unwrap_or(Err(Fault::Stalled)) {
                Ok(reply) => {
                    if !self.tried.is_empty() {
                        record(RetryOutcome::Succeeded);
                    }
                    if let Some(tally) = tally {
                        tally.worker = Some((chosen.peer, in_flight));
                    }
                    return Ok(reply);
                }
                Err(fault) => fault,
            };
            tracing::debug!("An attempt on {} failed: {last_fault}", chosen.peer.name);
            if last_fault != Fault::Busy {
                in_flight.avoid_until(self.shard.ticks(Instant::now() + AVOID_AFTER_FAILURE));
            }
            self.tried.push(chosen.peer.id);
            record(RetryOutcome::Failed(self.tried.len() as u32));
            let routing = &self.shard.current().snapshot.routing;
            if !may_retry(routing, self.tried.len(), last_fault) {
                break;
            }
        }
        let refusal = Refusal::exhausted(self.service, last_fault);
        if let Some(tally) = tally {
            tally.record_retry(RetryOutcome::Exhausted);
            tally.status = refusal.status();
        }
        Err(refusal)
    }

    fn choose(&mut self, tally: &mut Option<Tally>, now: Instant) -> Result<Chosen, NoPick> {
        let current = self.shard.current();
        let Snapshot {
            services, routing, ..
        } = &*current.snapshot;
        let service = services.get(self.service).ok_or(NoPick::NoService)?;
        self.scanned.take_if(|(keys, _)| *keys != service.keys);
        let (_, values) = self.scanned.get_or_insert_with(|| {
            let values = self.request.values(&service.keys, self.rest);
            (Arc::clone(&service.keys), values)
        });
        let pick = Selector {
            values,
            demands: self.demands,
            tried: &self.tried,
            admission: &routing.admission,
            policy: current.policy,
            now: self.shard.ticks(now),
            random: &mut self.shard.random.borrow_mut(),
        }
        .select(service)?;
        tally.get_or_insert_with(|| {
            Tally::new(&service.stats, self.shard.index, self.demands.fallback, now)
        });
        Ok(Chosen {
            peer: Arc::clone(&pick.candidate.peer),
            group: Text::from_slice(pick.group.as_bytes()),
            at_most_once: !routing.retry_after_send,
        })
    }

    async fn attempt(&self, chosen: &Chosen) -> Result<Reply, Fault> {
        let Self {
            shard,
            request,
            service,
            rest,
            ..
        } = *self;
        let Chosen {
            peer,
            group,
            at_most_once,
        } = chosen;
        let begun = if peer.is_self {
            let engine = local::engine_in_group(shard, service, group)?;
            Box::pin(local::call(shard, request, &engine, rest, *at_most_once)).await?
        } else {
            let head = request.head_for_peer(Some(service), rest);
            peer::ask(shard, peer, head, &request.body, group, *at_most_once).await?
        };
        Reply::start(begun, service == LLM).await
    }

    fn is_worth_waiting(&self, reason: NoPick) -> bool {
        match reason {
            NoPick::Connecting => true,
            NoPick::Shed => false,
            _ => self.shard.current().snapshot.catching_up,
        }
    }

    fn refusal(&self, reason: NoPick) -> Refusal {
        let snapshot = &self.shard.current().snapshot;
        match (reason, snapshot.services.get(self.service)) {
            (NoPick::NoService, _) | (_, None) => Refusal::no_providers(hints::services(snapshot)),
            (NoPick::NoMatch, _) if self.demands.allowed_peers.is_some() => Refusal::none_allowed(),
            (NoPick::NoMatch, Some(service)) => Refusal::no_match(hints::groups(service)),
            (NoPick::NotAllowed, _) => Refusal::none_allowed(),
            (NoPick::Untrusted, _) => Refusal::untrusted(self.demands.trust),
            (NoPick::Shed, _) => Refusal::shed(),
            (NoPick::Tried | NoPick::Connecting, _) => {
                Refusal::exhausted(self.service, Fault::Unreachable)
            }
        }
    }
}

pub(super) fn may_retry(routing: &Routing, attempts: usize, fault: Fault) -> bool {
    routing.retry_enabled
        && attempts <= routing.max_retries as usize
        && (routing.retry_after_send || fault.is_unsent())
}

pub(super) fn demands(head: &RequestHead) -> Result<Demands<'_>, Refusal> {
    let fallback = match head.field(Known::Fallback) {
        Some(b"1") => Tier::Wildcard,
        Some(b"2") => Tier::CatchAll,
        _ => Tier::Exact,
    };
    // Ignoring a level that we cannot read would send the request where its client forbade.
    let trust = match head.field(Known::Trust) {
        None | Some(b"") => 0,
        Some(text) => {
            let level = str::from_utf8(text)
                .ok()
                .and_then(|t| t.parse::<i64>().ok());
            let level = level.ok_or_else(Refusal::invalid_trust)?;
            level.clamp(0, u32::MAX.into()) as u32
        }
    };
    Ok(Demands {
        fallback,
        allowed_peers: head.field(Known::AllowedPeers),
        trust,
    })
}
