//! Shows how a request would be routed now, step by step, without sending it or changing a counter.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::api::{AliasModel, AliasPlan, Choice, Dropped, Explanation, Outcome, Step};
use otela_common::tenants::Models;
use otela_common::{Candidate, Pool, Reach, Service, Snapshot, Tier, ticks};

use super::constraints::Constraints;
use super::machine::Pick;
use super::select::{context_wanted, objections, pools};
use super::{named, plan};
use crate::auth::Principal;
use crate::message::http::RequestHeader;
use crate::message::scan::Findings;
use crate::message::{Fault, LLM, NoWorker, Refusal, hints};

/// `header` is the request's HTTP/1.1 header. The error is what the request's client would be told.
pub fn explain(
    (snapshot, models): (&Snapshot, &Models),
    service: &str,
    header: &[u8],
    body: &[u8],
) -> Result<Explanation, String> {
    let Ok(Some((header, _))) = RequestHeader::parse(header) else {
        return Err("malformed request".to_owned());
    };
    let constraints = Constraints::of(&header).map_err(|refusal| refusal.error().to_owned())?;
    let request = (&header, body);
    let mut findings = Findings::default();
    Principal::default().scan(&mut findings, &["model".to_owned()], &header, (body, ""));
    let name = findings.0[0].as_str().unwrap_or_default();
    let Some(rules) = models.alias(name).filter(|_| service == LLM) else {
        return Ok(explain_as(None, snapshot, service, request, constraints));
    };

    let weight_of = |model: &str| {
        let target = rules.targets.iter().find(|it| it.model == model);
        target.map_or(u32::from(rules.targets.is_empty() && model == name), |it| {
            it.weight
        })
    };
    let session = plan::session_random(&header);
    let is_drawn_anew = session.is_none();
    let mut order = plan::order(rules, name, session.unwrap_or_default());
    if is_drawn_anew {
        order.sort_by_key(|model| Reverse(weight_of(model)));
    }
    let explain = |model| explain_as(Some(model), snapshot, service, request, constraints);
    let explained = Vec::from_iter(order.into_iter().map(|model| (model, explain(model))));
    let listed = Vec::from_iter(explained.iter().map(|(model, it)| AliasModel {
        model: (*model).to_owned(),
        weight: weight_of(model),
        outcome: it.outcome,
    }));
    // The first that has room, or else the first that can be waited for. Ejected workers come last.
    let is_ejected = |model: &str| {
        let pool = (snapshot.services.get(service)).and_then(|it| hints::pool_of(it, model));
        let mut workers = pool.into_iter().flat_map(|pool| &pool.connected);
        workers.all(|it| it.peer.load.health.is_ejected(ticks(Instant::now())))
    };
    let best = (explained.into_iter()).min_by_key(|(model, it)| (it.outcome, is_ejected(model)));
    let (model, mut explanation) = best.ok_or("this alias stands for no model")?;
    explanation.alias = Some(AliasPlan {
        name: name.to_owned(),
        model: model.to_owned(),
        models: listed,
    });
    Ok(explanation)
}

/// With a `model`, the request is routed to that whatever it names.
fn explain_as(
    model: Option<&str>,
    snapshot: &Snapshot,
    service: &str,
    request: (&RequestHeader, &[u8]),
    mut constraints: Constraints<'_>,
) -> Explanation {
    let (mut report, mut principal) = (Report::default(), Principal::default());
    if let Some(model) = model {
        principal = principal.confined_to_model(model);
        constraints.fallback = constraints.fallback.min(Tier::Wildcard);
    }
    let whole_ids = (constraints.allowed_peers).map(|list| named::allowed(snapshot, None, list));
    let verdict = match (snapshot.services.get(service), whole_ids.transpose()) {
        (_, Err(refusal)) => {
            report.step("allowed_peers", |_| None);
            Err(refusal)
        }
        (Some(offered), Ok(whole_ids)) => {
            let mut constraints = constraints;
            constraints.allowed_peers = whole_ids.as_deref();
            report.walk(
                snapshot,
                (service, offered),
                &principal,
                request,
                constraints,
            )
        }
        (None, _) => {
            report.step("service", |_| None);
            Err(Refusal::no_service(snapshot, service))
        }
    };
    let routing = &snapshot.routing;
    Explanation {
        service: service.to_owned(),
        policy: if routing.weighted {
            "weighted"
        } else {
            &routing.policy
        }
        .to_owned(),
        alias: None,
        candidates: Vec::from_iter(report.left.iter().map(|pick| describe(*pick, report.now))),
        steps: report.steps,
        shed_probability: report.shed_probability,
        outcome: *verdict.as_ref().unwrap_or(&Outcome::Refused),
        refusal: verdict.err().map(Refusal::explained),
    }
}

#[derive(Default)]
struct Report<'s> {
    now: u64,
    left: Vec<Pick<'s>>,
    steps: Vec<Step>,
    shed_probability: f64,
}

impl<'s> Report<'s> {
    /// Takes the selector's steps in its order, with its own tests.
    fn walk(
        &mut self,
        snapshot: &Snapshot,
        (name, service): (&str, &'s Service),
        principal: &Principal,
        (header, body): (&RequestHeader, &[u8]),
        constraints: Constraints<'_>,
    ) -> Result<Outcome, Refusal> {
        self.now = ticks(Instant::now());
        let now = self.now;
        self.left = members(&service.everyone).collect();
        self.step("service", |_| None);

        let mut findings = Findings::default();
        principal.scan(&mut findings, &service.keys, header, (body, ""));
        let (values, traits) = findings;
        let mut best = BTreeMap::new();
        for tier in Tier::ALL {
            for pick in pools(service, &values, tier).into_iter().flat_map(members) {
                best.entry(pick.candidate.key).or_insert(pick);
            }
        }
        for pick in &mut self.left {
            *pick = best.get(&pick.candidate.key).copied().unwrap_or(*pick);
        }
        self.step("identity_group", |pick| {
            match (pick.pool.group.is_empty(), pick.pool.tier) {
                (true, _) => Some("none of its identity groups matches".to_owned()),
                (_, tier) if tier > constraints.fallback => Some(format!(
                    "its group {} needs X-Otela-Fallback: {}",
                    pick.pool.group, tier as u8
                )),
                _ => None,
            }
        });
        self.or_refuse(|| match constraints.allowed_peers {
            Some(_) => Refusal::none_allowed(),
            None => Refusal::no_match(hints::groups(service)),
        })?;

        let objection = objections(constraints, &[]);
        let fails = |pick: Pick<'_>, reason| objection(pick.candidate) == Some(reason);
        self.step("allowed_peers", |pick| {
            fails(pick, NoWorker::NotAllowed)
                .then(|| "it is not in X-Otela-Allowed-Peers".to_owned())
        });
        self.or_refuse(Refusal::none_allowed)?;
        self.step("trust", |pick| {
            let level = pick.candidate.peer.trust;
            fails(pick, NoWorker::Untrusted)
                .then(|| format!("its trust level is {level}, below {}", constraints.trust))
        });
        self.or_refuse(|| Refusal::untrusted(constraints.trust))?;
        self.step("connected", |pick| {
            (pick.candidate.peer.reach != Reach::Connected)
                .then(|| "it is still being dialled".to_owned())
        });
        let Some(first) = self
            .left
            .iter()
            .map(|pick| pick.pool)
            .min_by_key(|pool| pool.tier)
        else {
            return Ok(Outcome::Waiting);
        };
        self.step("tier", |pick| {
            (pick.pool.tier > first.tier).then(|| "a better tier has a worker".to_owned())
        });

        self.shed_probability =
            (snapshot.routing.admission).shed_probability(&first.group, self.left.len());
        let wanted = context_wanted(first, traits.prompt_bytes());
        let any_has_room = self.left.iter().any(|pick| pick.has_room_for(wanted, now));
        self.step("context", |pick| {
            let context = pick.candidate.context;
            (any_has_room && (1..wanted).contains(&context))
                .then(|| format!("its context of {context} tokens is probably too short"))
        });
        let any_is_healthy = self.left.iter().any(|pick| pick.is_healthy(now));
        self.step("health", |pick| {
            let load = &pick.candidate.peer.load;
            let reason = match (
                load.health.is_ejected(now),
                load.health.is_doubtful(load.in_flight(), now),
            ) {
                (true, _) => "it is ejected for failing",
                (_, true) => "it has just failed, or is on probation",
                _ => "its job ends before a long request would",
            };
            (any_is_healthy && !pick.is_healthy(now)).then(|| reason.to_owned())
        });
        self.step("capacity", |pick| {
            pick.candidate
                .peer
                .load
                .is_full()
                .then(|| "all its slots are taken".to_owned())
        });
        let must_queue = self.left.is_empty() || first.load.queued.load(Relaxed) > 0;
        if must_queue && queue_length(snapshot) >= snapshot.routing.queue_limit {
            return Err(Refusal::all_busy(name, Fault::QueueFull));
        }
        Ok(if must_queue {
            Outcome::Queued
        } else {
            Outcome::Sent
        })
    }

    fn step(&mut self, step: &'static str, objection: impl Fn(Pick<'_>) -> Option<String>) {
        let (mut candidates, mut dropped) = (Vec::new(), Vec::new());
        self.left.retain(|pick| {
            let (id, reason) = (pick.candidate.peer.name.to_string(), objection(*pick));
            let stays = reason.is_none();
            match reason {
                None => candidates.push(id),
                Some(reason) => dropped.push(Dropped { id, reason }),
            }
            stays
        });
        self.steps.push(Step {
            step,
            candidates,
            dropped,
        });
    }

    fn or_refuse(&self, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
        if self.left.is_empty() {
            Err(refusal())
        } else {
            Ok(())
        }
    }
}

fn queue_length(snapshot: &Snapshot) -> u32 {
    let pools = snapshot.services.values().flat_map(|service| {
        let keyed = service
            .by_key
            .iter()
            .flat_map(|pools| pools.exact.values().chain(&pools.wildcard));
        keyed.chain(&service.catch_all)
    });
    pools.map(|pool| pool.load.queued.load(Relaxed)).sum()
}

fn members(pool: &Pool) -> impl Iterator<Item = Pick<'_>> {
    let all = pool.connected.iter().chain(&pool.connecting);
    all.map(move |candidate| Pick { candidate, pool })
}

fn describe(Pick { candidate, pool }: Pick<'_>, now: u64) -> Choice {
    let Candidate { peer, weight, .. } = candidate;
    Choice {
        id: peer.name.to_string(),
        group: pool.group.to_string(),
        tier: pool.tier,
        trust: peer.trust,
        weight: *weight,
        running: peer.load.running(),
        slots: peer.load.capacity(),
        backlog_ms: peer.load.backlog(now) / 1_000_000,
    }
}
