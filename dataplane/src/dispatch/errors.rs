//! What a client is told when its dispatch has failed.

use super::choose::Chooser;
use super::target::Target;
use crate::message::{Fault, NoWorker, Refusal, Retry, hints};

/// `was_begun` is whether an engine may have acted on the request.
pub(super) fn refusal(
    target: &Target<'_>,
    chooser: &Chooser<'_>,
    fault: Fault,
    was_begun: bool,
) -> Refusal {
    let service = target.call.service;
    let must_not_repeat =
        fault.retry() == Retry::Never || (was_begun && !target.call.is_repeatable());
    if must_not_repeat {
        return Refusal::exhausted(service, fault).not_to_be_retried();
    }
    match fault {
        Fault::Shed => Refusal::shed(),
        Fault::QueueFull | Fault::QueueTimeout => Refusal::all_busy(service, fault),
        Fault::NoWorker(reason) => no_worker(target, chooser, reason),
        Fault::Denied(denial) => Refusal::denied(denial),
        _ if chooser.constraints.owner.is_some()
            && (fault.retry() == Retry::Elsewhere || fault == Fault::LinkLost) =>
        {
            Refusal::owner_away()
        }
        Fault::Draining | Fault::NoService => Refusal::no_providers_now(),
        _ => Refusal::exhausted(service, fault),
    }
}

fn no_worker(target: &Target<'_>, chooser: &Chooser<'_>, reason: NoWorker) -> Refusal {
    let (dispatcher, call, constraints) = (target.dispatcher, target.call, chooser.constraints);
    let snapshot = &dispatcher.state.snapshot();
    match reason {
        NoWorker::NotAllowed => return Refusal::none_allowed(),
        NoWorker::Untrusted => return Refusal::untrusted(constraints.trust),
        _ if constraints.owner.is_some() && chooser.owner_may_return(snapshot) => {
            return Refusal::owner_away();
        }
        _ if constraints.owner.is_some() => return Refusal::owner_gone(),
        NoWorker::Tried | NoWorker::Connecting => {
            return Refusal::exhausted(target.call.service, Fault::Unreachable);
        }
        NoWorker::NoService | NoWorker::NoMatch => {}
    }
    let (model, _) = call.scan(&["model".to_owned()]);
    if let Some(model) = model[0].as_str() {
        dispatcher
            .state
            .control
            .note_unserved(target.call.service, model);
    }
    let was_offered = chooser.withdrawn_at(target, snapshot).is_some();
    let refusal = match snapshot.services.get(target.call.service) {
        None => return Refusal::no_service(snapshot, target.call.service),
        Some(_) if constraints.allowed_peers.is_some() => Refusal::none_allowed(),
        Some(_) if call.principal.confined_to().is_some() => {
            Refusal::no_match("no worker serves this model now".to_owned())
        }
        Some(service) => Refusal::no_match(hints::groups(service)),
    };
    match was_offered {
        true => refusal.retry_after(1),
        false => refusal,
    }
}
