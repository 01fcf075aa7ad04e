//! Chooses the worker for one attempt. It is pure: time and chance are arguments.

use foldhash::HashSet;
use otela_common::{Admission, Candidate, PeerId, Pool, Service, Tier};
use smallvec::SmallVec;

use crate::policy::{Choice, Policy};
use crate::scan::Value;

/// What the client's headers demand of a worker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demands<'a> {
    /// The loosest tier that is acceptable.
    pub(super) fallback: Tier,
    /// Peer IDs, separated by commas.
    pub(super) allowed_peers: Option<&'a [u8]>,
    pub(super) trust: u32,
}

pub(super) struct Selector<'a> {
    /// The request's value for each of the service's keys.
    pub(super) values: &'a [Value],
    pub(super) demands: Demands<'a>,
    pub(super) tried: &'a [PeerId],
    pub(super) admission: &'a Admission,
    pub(super) policy: Policy,
    pub(super) now: u64,
    pub(super) random: &'a mut fastrand::Rng,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pick<'s> {
    pub(super) candidate: &'s Candidate,
    pub(super) group: &'s str,
}

/// Why there is no worker, in the order of how far the best candidate got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoPick {
    NoService,
    NoMatch,
    NotAllowed,
    Untrusted,
    Tried,
    Connecting,
    Shed,
}

type Pools<'s> = SmallVec<[&'s Pool; 2]>;

impl Selector<'_> {
    /// Picks from the best permitted tier that has an eligible worker.
    pub(super) fn select<'s>(&mut self, service: &'s Service) -> Result<Pick<'s>, NoPick> {
        let mut reason = NoPick::NoMatch;
        for tier in [Tier::Exact, Tier::Wildcard, Tier::CatchAll] {
            if tier > self.demands.fallback {
                break;
            }
            let pools = pools(service, self.values, tier);
            if let [pool] = pools[..]
                && self.has_no_filter()
                && !pool.connected.is_empty()
            {
                // The usual case costs the same however large the pool is.
                self.admit(pool, pool.connected.len())?;
                let candidate = &pool.connected[self.choose(&pool.connected, pool)];
                let pick = Pick {
                    candidate,
                    group: &pool.group,
                };
                if !candidate.peer.load.is_avoided(self.now) {
                    return Ok(pick);
                }
                let eligible = self.eligible(&pools, &mut reason);
                return Ok(self.choose_among(eligible, pool));
            }
            let eligible = self.eligible(&pools, &mut reason);
            if !eligible.is_empty() {
                self.admit(pools[0], eligible.len())?;
                return Ok(self.choose_among(eligible, pools[0]));
            }
        }
        Err(reason)
    }

    fn has_no_filter(&self) -> bool {
        self.tried.is_empty() && self.demands.trust == 0 && self.demands.allowed_peers.is_none()
    }

    /// Also raises `reason` to that of the candidate that came closest.
    fn eligible<'s>(&self, pools: &Pools<'s>, reason: &mut NoPick) -> Vec<Pick<'s>> {
        let allowed = self.demands.allowed_peers.map(|list| {
            let ids = list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
            ids.collect::<HashSet<_>>()
        });
        let objection = |Candidate { peer, .. }: &Candidate| {
            if (allowed.as_ref()).is_some_and(|ids| !ids.contains(peer.name.as_bytes())) {
                Some(NoPick::NotAllowed)
            } else if u32::from(peer.trust) < self.demands.trust {
                Some(NoPick::Untrusted)
            } else {
                self.tried.contains(&peer.id).then_some(NoPick::Tried)
            }
        };
        let mut eligible = Vec::new();
        for pool in pools {
            for candidate in &pool.connecting {
                *reason = objection(candidate)
                    .unwrap_or(NoPick::Connecting)
                    .max(*reason);
            }
            for candidate in &pool.connected {
                match objection(candidate) {
                    Some(objection) => *reason = objection.max(*reason),
                    None => eligible.push(Pick {
                        candidate,
                        group: &pool.group,
                    }),
                }
            }
        }
        if pools.len() > 1 {
            eligible.sort_by_key(|pick| pick.candidate.peer.id);
            eligible.dedup_by_key(|pick| pick.candidate.peer.id);
        }
        eligible
    }

    /// A request that was let in is not shed when it is retried.
    fn admit(&mut self, pool: &Pool, available: usize) -> Result<(), NoPick> {
        let chance = self.admission.shed_probability(&pool.group, available);
        match chance > 0.0 && self.tried.is_empty() && self.random.f64() < chance {
            true => Err(NoPick::Shed),
            false => Ok(()),
        }
    }

    /// A worker that has just failed is chosen only if all have.
    fn choose_among<'s>(&mut self, mut eligible: Vec<Pick<'s>>, pool: &Pool) -> Pick<'s> {
        let is_well = |pick: &&Pick<'_>| !pick.candidate.peer.load.is_avoided(self.now);
        let well: Vec<_> = eligible.iter().filter(is_well).copied().collect();
        if !well.is_empty() {
            eligible = well;
        }
        let candidates: Vec<_> = eligible.iter().map(|p| p.candidate.clone()).collect();
        eligible[self.choose(&candidates, pool)]
    }

    fn choose(&mut self, candidates: &[Candidate], pool: &Pool) -> usize {
        (self.policy)(Choice {
            candidates,
            turn: &pool.turn,
            random: self.random,
        })
    }
}

fn pools<'s>(service: &'s Service, values: &[Value], tier: Tier) -> Pools<'s> {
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
