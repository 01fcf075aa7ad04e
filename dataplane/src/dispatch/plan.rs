//! Which model a request goes to next, when its own is an alias or is private.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::tenants::{ModelTerms, Models};
use otela_common::{Candidate, Pool, Snapshot, stable_hash, ticks};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::driver::Outcome;
use super::metrics::RequestMetrics;
use super::resume::dispatch;
use super::target::{Target, session_of};
use super::{locate, unmatched};
use crate::auth::EngineCall;
use crate::message::http::{Known, RequestHeader};
use crate::message::{Refusal, Subpath, hints, scan};
use crate::rt::Deadline;
use crate::state::Owner;

/// As [`dispatch`], for a request to service `llm` on a head that has `models`.
pub(crate) async fn dispatch_by_rules(
    target: &Target<'_>,
    models: &Models,
    metrics: &mut Option<RequestMetrics>,
    deadline: &mut Deadline,
) -> Outcome {
    let (call, state) = (target.call, &target.dispatcher.state);
    let name = target.model();
    let name = name.as_str().unwrap_or_default();
    let is_hidden = |model: &str| call.principal.is_kept_from(models, model);
    let mut plan = match models.alias(name) {
        _ if is_hidden(name) => Vec::new(),
        Some(rules) => {
            let random = session_random(&call.request.header);
            let random = random.unwrap_or_else(|| state.random.borrow_mut().fork());
            let mut plan = order(rules, name, random);
            // A target that gets no new requests still continues its stored responses.
            let idle = rules.targets.iter().filter(|it| it.weight == 0);
            if call.names_response().is_some() {
                plan.extend(idle.map(|it| it.model.as_str()));
            }
            plan
        }
        None => return dispatch(target, metrics, deadline).await,
    };
    plan.retain(|model| !is_hidden(model));
    let Some(&first) = plan.first() else {
        return Err(unmatched::hidden(target, name));
    };
    // A stored response is continued by the worker that has it.
    let owner = match call.names_response() {
        Some(key) => Some(locate::owner(target.dispatcher, call.service, key).await?),
        None => None,
    };
    let has_worker =
        |snapshot: &Snapshot, model: &str| workers(snapshot, call, model, owner).next().is_some();
    state.wait_for_table(|it| has_worker(it, first)).await;
    {
        let (snapshot, now) = (state.snapshot(), ticks(Instant::now()));
        let is_ejected = |it: &Candidate| it.peer.load.health.is_ejected(now);
        // A model without a worker is asked for only if the request would have got as far as it.
        // If none has one, the refusal counts the first.
        let is_passed = |model: &&&str| {
            workers(&snapshot, call, model, owner).all(is_ejected)
                || pool(&snapshot, call, model).is_some_and(|it| it.load.queued.load(Relaxed) > 0)
        };
        let is_any_served = plan.iter().any(|model| has_worker(&snapshot, model));
        let passed = plan.iter().take_while(is_passed);
        for model in passed.skip(usize::from(!is_any_served)) {
            if owner.is_none() && !has_worker(&snapshot, model) {
                state.control.note_unserved(call.service, model);
            }
        }
        plan.retain(|model| has_worker(&snapshot, model));
        // A model whose workers are all ejected is asked last.
        plan.sort_by_cached_key(|model| workers(&snapshot, call, model, owner).all(is_ejected));
    }
    // Each gets a try that does not queue. If none has room, the request waits for the first.
    let mut waits_for = plan.first().copied().filter(|_| plan.len() == 1);
    let mut refusal = None;
    for &model in plan.iter().filter(|_| plan.len() > 1) {
        match dispatch_as(target, (name, model), false, metrics, deadline).await {
            Err(busy) if busy.code() == "busy" => waits_for = waits_for.or(Some(model)),
            Err(other) if other.allows_moving(state.snapshot().routing.allows_resending()) => {
                refusal = Some(other);
            }
            outcome => return outcome,
        }
    }
    let outcome = match (waits_for, refusal) {
        (None, Some(refusal)) => Err(refusal),
        (model, _) => {
            let names = (name, model.unwrap_or(first));
            dispatch_as(target, names, true, metrics, deadline).await
        }
    };
    // The alias exists, so its client has made no mistake.
    outcome.map_err(|refusal| match refusal.is_unknown_model() {
        true => Refusal::no_worker_now().retry_after(1),
        false => refusal,
    })
}

/// The models that `name` stands for: its targets, drawn by their weights, and then its fallbacks.
pub(super) fn order<'a>(
    rules: &'a ModelTerms,
    name: &'a str,
    mut random: fastrand::Rng,
) -> Vec<&'a str> {
    let weighted = rules.targets.iter().filter(|target| target.weight > 0);
    // Each draws a time from an exponential distribution, so a change of one weight moves few sessions.
    let mut draw = |weight: u32| -(1.0 - random.f64()).ln() / f64::from(weight);
    let mut drawn = Vec::from_iter(weighted.map(|it| (draw(it.weight), it.model.as_str())));
    drawn.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut all = Vec::from_iter(rules.targets.is_empty().then_some(name));
    let fallbacks = rules.fallbacks.iter().map(String::as_str);
    for model in drawn.into_iter().map(|(_, model)| model).chain(fallbacks) {
        if !all.contains(&model) {
            all.push(model);
        }
    }
    all
}

/// A session stays with one model, on every head.
pub(super) fn session_random(header: &RequestHeader) -> Option<fastrand::Rng> {
    session_of(header).map(|session| fastrand::Rng::with_seed(stable_hash(session)))
}

fn pool<'s>(snapshot: &'s Snapshot, call: &EngineCall<'_>, model: &str) -> Option<&'s Pool> {
    hints::pool_of(snapshot.services.get(call.service)?, model)
}

/// The workers that have `model`. With an `owner`, no other counts.
fn workers<'s>(
    snapshot: &'s Snapshot,
    call: &EngineCall<'_>,
    model: &str,
    owner: Option<Owner>,
) -> impl Iterator<Item = &'s Candidate> + use<'s> {
    let pool = pool(snapshot, call, model);
    let all = pool.into_iter().flat_map(|pool| &pool.connected);
    all.filter(move |worker| owner.is_none_or(|owner| owner == Owner::with_key(worker.key)))
}

/// Dispatches a request for `alias` as one for `model`, wherever it names its own. It counts in the metrics
/// of the last model that it is dispatched as.
async fn dispatch_as(
    target: &Target<'_>,
    (alias, model): (&str, &str),
    may_queue: bool,
    metrics: &mut Option<RequestMetrics>,
    deadline: &mut Deadline,
) -> Outcome {
    let (header, body) = (&target.call.request.header, &target.call.request.body);
    let content_type = header.field(Known::ContentType).unwrap_or_default();
    if let Some((place, _)) = scan::locate(b"model", body) {
        let name = serde_json::Value::from(model).to_string();
        body.edits.borrow_mut().replace(place, name);
    } else if let Some(place) = scan::form_field("model", content_type, body) {
        body.edits.borrow_mut().replace(place, model);
    }
    let (principal, rest) = (
        target.call.principal.confined_to_model(model),
        target.call.rest,
    );
    let with_query = (!rest.query().is_empty()).then(|| with_model(rest, model));
    let call = EngineCall {
        principal: &principal,
        rest: with_query.as_deref().map_or(rest, Subpath::new),
        ..*target.call
    };
    let mut target = Target::new(target.dispatcher, &call);
    // The attempts on the models before it stay in its trace.
    let mut detours = (metrics.take().and_then(|mut it| it.detours.take())).unwrap_or_default();
    target.may_queue = may_queue;
    let outcome = dispatch(&target, metrics, deadline).await;
    if let Some(metrics) = metrics {
        detours.alias = Some(alias.to_owned());
        (detours.setbacks).extend(
            metrics
                .detours
                .take()
                .into_iter()
                .flat_map(|it| it.setbacks),
        );
        metrics.detours = Some(detours);
    }
    outcome
}

/// `rest` with this `model` in its query, if that has one.
fn with_model(rest: Subpath<'_>, model: &str) -> String {
    let pairs = rest
        .query()
        .split('&')
        .map(|pair| match pair.split_once('=') {
            Some((key, _)) if percent_decode_str(key).eq(*b"model") => {
                format!("model={}", utf8_percent_encode(model, NON_ALPHANUMERIC))
            }
            _ => pair.to_owned(),
        });
    format!("{}?{}", rest.path(), Vec::from_iter(pairs).join("&"))
}

#[cfg(test)]
mod tests {
    use otela_common::tenants;

    use super::*;

    #[test]
    fn targets_come_first_by_their_weights_and_each_model_comes_once() {
        let target = |(model, weight): (&str, u32)| tenants::Target {
            model: model.to_owned(),
            weight,
        };
        let mut rules = ModelTerms {
            targets: [("old", 9), ("new", 1), ("off", 0)].map(target).to_vec(),
            fallbacks: vec!["small".to_owned(), "old".to_owned()],
            teams: Vec::new(),
        };
        let canaries = (0..10_000_u64).filter(|session| {
            let random = fastrand::Rng::with_seed(stable_hash(&session.to_be_bytes()));
            let plan = order(&rules, "chat", random);
            assert!(plan == ["old", "new", "small"] || plan == ["new", "old", "small"]);
            plan[0] == "new"
        });
        assert!((900..1100).contains(&canaries.count()));
        rules.targets.clear();
        let plan = order(&rules, "chat", fastrand::Rng::with_seed(1));
        assert_eq!(plan, ["chat", "small", "old"]);
    }
}
