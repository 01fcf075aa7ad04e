//! Chooses the worker for one attempt. It is pure: time and chance are arguments.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use otela_common::dialect::context_for;
use otela_common::dialect::resume::Abilities;
use otela_common::{Admission, Candidate, Pool, Service, Tier};
use smallvec::SmallVec;

use super::constraints::Constraints;
use super::machine::{Pick, Selection};
use super::policy::{Choice, Policy, Subject};
use crate::message::NoWorker;
use crate::message::scan::Value;
use crate::state::Owner;

pub(crate) struct Selector<'a> {
    /// The request's value for each of the service's keys.
    pub(crate) values: &'a [Value],
    pub(crate) subject: &'a Subject,
    pub(crate) constraints: Constraints<'a>,
    /// The keys of the workers that have the request or have failed it.
    pub(crate) tried: &'a [u64],
    /// And of those that have just answered "busy".
    pub(crate) busy: &'a [u64],
    /// Of all that goes into the model's context.
    pub(crate) prompt_bytes: usize,
    /// The worker that failed its client's last request. Another is preferred, if one is free.
    pub(crate) shunned: Option<Owner>,
    /// It has waited its turn or been sent before, so it is neither shed nor queued behind others.
    pub(crate) is_admitted: bool,
    pub(crate) admission: &'a Admission,
    pub(crate) policy: &'a Policy,
    pub(crate) now: u64,
    pub(crate) random: &'a mut fastrand::Rng,
}

type Pools<'s> = SmallVec<[&'s Pool; 2]>;

impl Selector<'_> {
    /// Picks from the best permitted tier that has an eligible worker.
    pub(crate) fn select<'s>(&mut self, service: &'s Service) -> Selection<'s> {
        let mut reason = NoWorker::NoMatch;
        let (values, fallback) = (self.values, self.constraints.fallback);
        let mut tiers = Tier::ALL.into_iter().filter(|tier| *tier <= fallback);
        let matched =
            tiers.find_map(|tier| self.select_in(&pools(service, values, tier), &mut reason));
        // A request for a stored response names no model, and its owner may serve that one no more.
        let owned = || {
            self.constraints
                .owner
                .and_then(|_| self.select_in(&[&service.everyone], &mut reason))
        };
        let selection = matched.or_else(owned);
        selection.unwrap_or(Selection::Nobody(reason))
    }

    fn select_in<'s>(
        &mut self,
        pools: &[&'s Pool],
        reason: &mut NoWorker,
    ) -> Option<Selection<'s>> {
        let first = *pools.first()?;
        let wanted = context_wanted(first, self.prompt_bytes);
        let is_usual =
            pools.len() == 1 && wanted == 0 && self.shunned.is_none() && self.has_no_filter();
        let filtered =
            (!is_usual || first.connected.is_empty()).then(|| self.eligible(pools, reason));
        let available = filtered.as_ref().map_or(first.connected.len(), Vec::len);
        if available == 0 {
            return None;
        }
        if !self.is_admitted && !self.constraints.is_read {
            let chance = self.admission.shed_probability(&first.group, available);
            if chance > 0.0 && self.constraints.owner.is_none() && self.random.f64() < chance {
                return Some(Selection::Shed(first));
            }
            if first.load.queued.load(Relaxed) > 0 {
                return Some(Selection::Full(first));
            }
        }
        if filtered.is_none() {
            // The usual case costs the same however large the pool is.
            let candidate = &first.connected[self.choose(&first.connected, first)];
            let pick = Pick {
                candidate,
                pool: first,
            };
            if self.is_free(pick) && pick.is_healthy(self.now) {
                return Some(Selection::Worker(pick));
            }
        }
        let mut eligible = filtered.unwrap_or_else(|| self.eligible(pools, reason));
        // Some engines cut a prompt that is too long, and say nothing.
        prefer(&mut eligible, |pick| pick.has_room_for(wanted, self.now));
        // Doubtful workers are used only if all are doubtful, so ejection never empties a pool.
        prefer(&mut eligible, |pick| pick.is_healthy(self.now));
        eligible.retain(|pick| self.is_free(*pick));
        prefer(&mut eligible, |pick| {
            self.shunned != Some(Owner::with_key(pick.candidate.key))
        });
        let candidates: Vec<_> = eligible.iter().map(|p| p.candidate.clone()).collect();
        Some(match candidates.is_empty() {
            true => Selection::Full(first),
            false => Selection::Worker(eligible[self.choose(&candidates, first)]),
        })
    }

    fn has_no_filter(&self) -> bool {
        let Constraints {
            trust,
            allowed_peers,
            owner,
            learnt,
            continues,
            ..
        } = self.constraints;
        let is_first =
            self.tried.is_empty() && learnt.only.is_none() && continues == Abilities::NONE;
        is_first && trust == 0 && allowed_peers.is_none() && owner.is_none()
    }

    fn is_free(&self, Pick { candidate, .. }: Pick<'_>) -> bool {
        (!candidate.peer.load.is_full() || self.constraints.is_read)
            && !self.busy.contains(&candidate.key)
    }

    /// Also raises `reason` to that of the candidate that came closest.
    fn eligible<'s>(&self, pools: &[&'s Pool], reason: &mut NoWorker) -> Vec<Pick<'s>> {
        let objection = objections(self.constraints, self.tried);
        let mut eligible = Vec::new();
        for pool in pools {
            for candidate in &pool.connecting {
                *reason = objection(candidate)
                    .unwrap_or(NoWorker::Connecting)
                    .max(*reason);
            }
            for candidate in &pool.connected {
                match objection(candidate) {
                    Some(objection) => *reason = objection.max(*reason),
                    None => eligible.push(Pick { candidate, pool }),
                }
            }
        }
        if pools.len() > 1 {
            eligible.sort_by_key(|pick| pick.candidate.key);
            eligible.dedup_by_key(|pick| pick.candidate.key);
        }
        eligible
    }

    fn choose(&mut self, candidates: &[Candidate], pool: &Pool) -> usize {
        (self.policy.pick)(Choice {
            candidates,
            subject: self.subject,
            turn: &pool.load.turn,
            now: self.now,
            random: self.random,
        })
    }
}

/// Keeps those that pass `test`, unless none does.
fn prefer(picks: &mut Vec<Pick<'_>>, test: impl Fn(&Pick<'_>) -> bool) {
    let passing = Vec::from_iter(picks.iter().copied().filter(test));
    if !passing.is_empty() {
        *picks = passing;
    }
}

/// The context that a prompt probably needs, or zero if all the pool's workers have that.
pub(super) fn context_wanted(pool: &Pool, prompt_bytes: usize) -> u32 {
    let wanted = context_for(prompt_bytes, pool.longest_context);
    wanted * u32::from(wanted > pool.shortest_context)
}

/// Tells why a candidate cannot have the request, if it cannot.
pub(super) fn objections<'a>(
    constraints: Constraints<'a>,
    tried: &'a [u64],
) -> impl Fn(&Candidate) -> Option<NoWorker> {
    let allowed = constraints.allowed_peers.map(|list| {
        let ids = list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        ids.collect::<HashSet<_>>()
    });
    move |Candidate {
              peer,
              key,
              context,
              continues,
              ..
          }| {
        if (constraints.owner).is_some_and(|owner| owner != Owner::with_key(*key)) {
            Some(NoWorker::NoMatch)
        } else if (allowed.as_ref()).is_some_and(|ids| !ids.contains(peer.name.as_bytes())) {
            Some(NoWorker::NotAllowed)
        } else if u32::from(peer.trust) < constraints.trust {
            Some(NoWorker::Untrusted)
        } else {
            (tried.contains(key)
                || constraints.learnt.rules_out(*key, *context)
                || !continues.covers(constraints.continues))
            .then_some(NoWorker::Tried)
        }
    }
}

pub(super) fn pools<'s>(service: &'s Service, values: &[Value], tier: Tier) -> Pools<'s> {
    let by_key = service.by_key.iter().zip(values);
    match tier {
        Tier::Exact => by_key
            .filter_map(|(pools, value)| pools.exact.get(value.as_str()?))
            .collect(),
        Tier::Wildcard => by_key
            .filter(|(_, value)| **value != Value::Absent)
            .filter_map(|(pools, _)| pools.wildcard.as_ref())
            .collect(),
        Tier::CatchAll => service.catch_all.iter().collect(),
    }
}
