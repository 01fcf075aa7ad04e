//! The errors for a request that no worker has answered.

use std::fmt::Display;

use otela_common::{Snapshot, Unresolved};

use super::Refusal;
use crate::message::fault::{Denial, Fault};
use crate::message::hints;

const NO_MATCH: &str = "No provider found for the requested service.";

impl Refusal {
    pub(crate) fn peer_unreachable(id: &str, hint: impl Display) -> Self {
        let error = format!("peer {id} is unreachable");
        Self::new(502, "peer_unreachable", error, hint)
    }

    /// Nobody offers the service. That is the client's mistake only if nobody ever has.
    pub(crate) fn no_service(snapshot: &Snapshot, service: &str) -> Self {
        if snapshot.withdrawn.service(service).is_some() {
            return Self::no_providers_now();
        }
        let hint = hints::services(snapshot);
        Self::new(400, "no_providers", "no providers found", hint)
    }

    pub(crate) fn no_providers_now() -> Self {
        let hint = "the service has no worker now";
        Self::new(503, "no_providers", "no providers found", hint).retry_after("1")
    }

    pub(crate) fn no_match(hint: String) -> Self {
        Self::new(503, "model_not_found", NO_MATCH, hint)
    }

    /// For a client that is not told what else is served.
    pub(crate) fn no_worker_now() -> Self {
        Self::no_match("no worker serves this model now".to_owned())
    }

    pub(crate) fn unknown_group(hint: String) -> Self {
        Self::new(404, "model_not_found", NO_MATCH, hint)
    }

    pub(crate) fn unknown_model(id: &str, hint: String) -> Self {
        Self::new(
            404,
            "model_not_found",
            format!("model \"{id}\" is not served"),
            hint,
        )
    }

    pub(crate) fn starting(model: &str) -> Self {
        let error = format!("model \"{model}\" is starting");
        let hint = "it has no worker now, and its fleet starts one when it is asked for";
        Self::new(503, "model_starting", error, hint).retry_after(15)
    }

    pub(crate) fn none_allowed() -> Self {
        let error = "no billing-affordable provider for the requested service.";
        let hint = "no peer in X-Otela-Allowed-Peers serves this request";
        Self::new(503, "no_allowed_provider", error, hint)
    }

    /// That list has only names, of which `text` is the first, and none singles out a worker.
    pub(crate) fn none_named(text: &str) -> Self {
        let mut refusal = Self::none_allowed();
        refusal.0.hint = format!(
            "{} in X-Otela-Allowed-Peers",
            Unresolved::Unknown.error(text)
        );
        refusal
    }

    pub(crate) fn untrusted(level: impl Display) -> Self {
        let error = format!("No provider meets the requested trust level ({level}).");
        Self::new(
            503,
            "no_trusted_provider",
            error,
            "lower X-Otela-Trust, or leave it out",
        )
    }

    pub(crate) fn denied(denial: Denial) -> Self {
        let hint = "the worker's security.access_control.policy refuses the wallet of this client or its head";
        Self::new(403, "access_denied", denial, hint)
    }

    pub(crate) fn shed() -> Self {
        let hint = "fewer workers are available than scalability.expected_workers";
        Self::new(503, "degraded", "Service degraded, try again later", hint).retry_after("5")
    }

    pub(crate) fn ambiguous_service() -> Self {
        let hint = "several engines have this name, and the request matches none of their groups";
        Self::new(
            403,
            "duplicate_service",
            "duplicate local service name",
            hint,
        )
    }

    pub(crate) fn all_busy(service: &str, cause: Fault) -> Self {
        let error = format!("all workers are busy for service {service}");
        Self::new(503, "busy", error, cause).retry_after("1")
    }

    pub(crate) fn unknown_response() -> Self {
        let hint = "no connected worker made it; send the whole conversation instead";
        Self::new(404, "response_not_found", "response not found", hint)
    }

    pub(crate) fn owner_gone() -> Self {
        let hint = "the worker that made it is gone; send the whole conversation instead";
        Self::new(404, "response_not_found", "response not found", hint)
    }

    pub(crate) fn owner_away() -> Self {
        let error = "the response cannot be reached now";
        let hint = "a worker that may have it is out of reach, and may return";
        Self::new(503, "response_unavailable", error, hint).retry_after("5")
    }

    /// A dispatcher is told a reason that promises that no engine saw the request.
    pub(crate) fn unchecked_name() -> Self {
        let error = "the request_id cannot be checked now";
        let hint = "the engine did not say whether it is taken, and was not sent the request";
        let mut refusal = Self::new(503, "response_unavailable", error, hint).retry_after("1");
        refusal.0.fault = Some(Fault::NoService);
        refusal
    }

    pub(crate) fn too_many_searches() -> Self {
        let hint = "this head has been sent too many response IDs that it does not know";
        Self::new(503, "busy", "the response cannot be looked for now", hint).retry_after("1")
    }

    pub(crate) fn not_a_stream() -> Self {
        let error = "the engine did not answer with a plain event stream";
        let hint = "routing.stream_keep_alive had begun one; send the request without stream";
        Self::new(502, "not_a_stream", error, hint)
    }

    /// Attempts or candidates have run out.
    pub(crate) fn exhausted(service: &str, last: Fault) -> Self {
        let hint = match last {
            Fault::Stalled | Fault::OutOfFiles | Fault::Paused => return last.into(),
            Fault::Failed | Fault::Dropped => {
                return Self::new(502, "engine_failed", "no engine gave a whole answer", last);
            }
            Fault::CrashesEngines => last.to_string(),
            _ => format!("the last attempt failed because {last}"),
        };
        let error = format!("all workers unreachable for service {service}");
        Self::new(502, "workers_unreachable", error, hint)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let mut refusal = match fault {
            Fault::Busy => {
                let hint = "it has reached service.max_concurrency, routing.max_buffered_bytes or its limit of open files";
                Self::new(503, "busy", "the node is busy, try again later", hint).retry_after("1")
            }
            Fault::OutOfFiles | Fault::Paused => {
                Self::new(503, "busy", "the node is busy, try again later", fault).retry_after("1")
            }
            Fault::Denied(denial) => Self::denied(denial),
            Fault::Draining => {
                let hint = "send the request again, on a new connection";
                Self::new(503, "draining", "the node is shutting down", hint).retry_after("1")
            }
            Fault::NoService => {
                let hint = "the node has no healthy engine of this name";
                Self::new(403, "no_local_service", "local service not found", hint)
            }
            Fault::Stalled => {
                let hint = "the limit is routing.first_byte_timeout";
                Self::new(504, "timeout", "the reply did not begin in time", hint)
            }
            _ => Self::new(
                502,
                "engine_unreachable",
                "the engine did not answer",
                fault,
            ),
        };
        refusal.0.fault = Some(fault);
        refusal
    }
}
