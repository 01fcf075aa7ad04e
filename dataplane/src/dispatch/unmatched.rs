//! What a client is told when no worker is in its request's identity group.
//!
//! SDKs send a request again after a 503, and proxies take it for a head that is down. So on a root
//! route a 503 says that waiting, or another head, may help, and a mistake of the client gets a 4xx.

use std::time::Instant;

use otela_common::{SECOND, Service, Snapshot, Tier, ticks};

use super::choose::Chooser;
use super::target::Target;
use crate::auth::EngineCall;
use crate::message::scan::Value;
use crate::message::{LLM, Refusal, hints};

/// A model that has lost its last worker is expected back for this long, in which a large one can
/// be loaded again.
const EXPECTED_FOR: u64 = 15 * 60 * SECOND;
/// A larger body is not parsed to say what is wrong with it, since that would hold up the thread.
const MAX_PARSED_BYTES: usize = 256 << 10;

pub(super) fn refusal(target: &Target<'_>, chooser: &Chooser<'_>, snapshot: &Snapshot) -> Refusal {
    let (call, constraints) = (target.call, chooser.constraints);
    let (model, _) = call.scan(&["model".to_owned()]);
    let model = &model[0];
    if let Some(model) = model.as_str() {
        (target.dispatcher.state.control).note_unserved(call.service, model);
        let is_declared = call.service == LLM && snapshot.expected.declared.contains(model);
        if is_declared && constraints.allowed_peers.is_none() {
            return Refusal::starting(model);
        }
    }
    let service = snapshot.services.get(call.service);
    let withdrawn_at = chooser.withdrawn_at(target, snapshot);
    let is_expected = snapshot.catching_up
        || is_recent(withdrawn_at, ticks(Instant::now()))
        || (chooser.groups()).any(|group| snapshot.expected.group(call.service, &group));
    let names_nothing = model.as_str().is_none()
        && call.principal.named_group(&call.request.header).is_none()
        && (constraints.fallback == Tier::Exact || !is_expected);
    let is_at_root = call.request.is_at_root();
    let service = match service {
        _ if is_at_root && names_nothing => return without_model(call, model),
        // A head without workers cannot tell a wrong name from a right one.
        None if is_at_root => return Refusal::no_providers_now(),
        None => return Refusal::no_service(snapshot, call.service),
        Some(service) if is_at_root && !is_expected => return unknown(target, model, service),
        Some(service) => service,
    };
    let refusal = match call.principal.confined_to() {
        _ if constraints.allowed_peers.is_some() => Refusal::none_allowed(),
        Some(_) => Refusal::no_worker_now(),
        None if is_expected => {
            Refusal::no_match(format!("a worker is expected; {}", hints::groups(service)))
        }
        None => Refusal::no_match(hints::groups(service)),
    };
    match is_expected || withdrawn_at.is_some() {
        true => refusal.retry_after(1),
        false if snapshot.expected.is_joining => refusal,
        false => refusal.not_to_be_retried(),
    }
}

fn is_recent(withdrawn_at: Option<u64>, now: u64) -> bool {
    withdrawn_at.is_some_and(|at| now < at + EXPECTED_FOR)
}

/// For a private model: what its client would be told of one that does not exist.
pub(super) fn hidden(target: &Target<'_>, model: &str) -> Refusal {
    let snapshot = target.dispatcher.state.snapshot();
    match (
        snapshot.services.get(target.call.service),
        target.call.request.is_at_root(),
    ) {
        (Some(service), true) => unknown(target, &Value::text(model.as_bytes()), service),
        (Some(_), false) => Refusal::no_worker_now().not_to_be_retried(),
        (None, true) => Refusal::no_providers_now(),
        (None, false) => Refusal::no_service(&snapshot, target.call.service),
    }
}

fn unknown(target: &Target<'_>, model: &Value, service: &Service) -> Refusal {
    let Some(model) = model.as_str() else {
        return Refusal::unknown_group(hints::groups(service));
    };
    let (call, rules) = (target.call, target.dispatcher.auth.keys.models());
    let usable = call
        .principal
        .usable_models(Some(service), std::iter::empty(), rules.as_deref());
    let mut hint = hints::list("models", usable.into_keys().collect());
    if call.principal.confined_to().is_none() {
        hint += hints::fallback(service);
    }
    Refusal::unknown_model(model, hint)
}

fn without_model(call: &EngineCall<'_>, model: &Value) -> Refusal {
    let (header, body) = (&call.request.header, &call.request.body);
    if header.is_websocket && call.rest.after_responses().is_some() {
        return Refusal::no_websocket();
    }
    let is_form = body.starts_with(b"--");
    let parsed = (!is_form && body.len() <= MAX_PARSED_BYTES)
        .then(|| serde_json::from_slice::<serde_json::Value>(body));
    match parsed {
        _ if *model != Value::Absent => Refusal::no_model("the request's model is not a name"),
        _ if body.is_empty() => Refusal::no_model("the request has no body, and names no model"),
        Some(Err(error)) => Refusal::no_model(format!("the body is not valid JSON: {error}")),
        _ => Refusal::no_model("the request names no model"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_was_withdrawn_long_ago_is_no_longer_expected() {
        let after = |minutes: u64| is_recent(Some(1), 1 + minutes * 60 * SECOND);
        assert_eq!([0, 14, 15, 600].map(after), [true, true, false, false]);
    }
}
