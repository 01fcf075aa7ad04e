//! Every error that the data plane answers with. Where OpenTela has the same error, the status and
//! the `error` text are those that its clients look for.

use std::fmt::Display;

use otela_common::Snapshot;
use serde_json::{Value, json};

use super::body::BodyError;
use super::fault::{Denial, Fault};
use super::hints;
use super::http::{HttpError, ReplyHeader, put_field};
use crate::rt::Buf;

pub(crate) const JSON: &str = "application/json; charset=utf-8";

/// An error as a client is told it. It is boxed, because it is rare and travels in every result of
/// the request path.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Refusal(Box<Details>);

#[derive(Debug, PartialEq, Eq)]
struct Details {
    status: u16,
    code: &'static str,
    error: String,
    hint: String,
    retry_after: Option<String>,
    /// SDKs send a request again after any 5xx, unless they are told not to.
    forbids_retry: bool,
    fault: Option<Fault>,
}

/// The shape of an error's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    OpenAi,
}

impl Refusal {
    pub(crate) fn new(
        status: u16,
        code: &'static str,
        error: impl Display,
        hint: impl Display,
    ) -> Self {
        Self(Box::new(Details {
            status,
            code,
            error: error.to_string(),
            hint: hint.to_string(),
            retry_after: None,
            forbids_retry: false,
            fault: None,
        }))
    }

    pub(crate) fn retry_after(mut self, seconds: impl Display) -> Self {
        self.0.retry_after = Some(seconds.to_string());
        self
    }

    pub(crate) fn not_to_be_retried(mut self) -> Self {
        self.0.forbids_retry = true;
        self
    }

    /// Set if another worker might do better.
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    /// The cause, for counters and the log.
    pub(crate) fn code(&self) -> &'static str {
        self.0.code
    }

    pub(crate) fn error(&self) -> &str {
        &self.0.error
    }

    pub(crate) fn to_json(&self) -> Value {
        let Details {
            status,
            code,
            error,
            hint,
            ..
        } = &*self.0;
        json!({ "status": status, "code": code, "error": error, "hint": hint })
    }

    pub(crate) fn into_parts(self, style: Style) -> (ReplyHeader, Buf) {
        let Details {
            status,
            code,
            error,
            hint,
            retry_after,
            forbids_retry,
            ..
        } = *self.0;
        let body = match style {
            Style::Plain => json!({ "error": error, "hint": hint }),
            Style::OpenAi => json!({ "error": {
                "message": error,
                "type": if status < 500 { "invalid_request_error" } else { "server_error" },
                "param": null,
                "code": code,
                "hint": hint,
            }}),
        };
        let body = body.to_string();
        let mut header = ReplyHeader::new(status, Some(JSON), body.len());
        if let Some(seconds) = retry_after {
            put_field(&mut header.text, "Retry-After", seconds.as_bytes());
        }
        let mut put = |name, value: &str| put_field(&mut header.text, name, value.as_bytes());
        if forbids_retry {
            put("X-Should-Retry", "false");
        }
        match status {
            401 => put("WWW-Authenticate", "Bearer"),
            405 => put("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"),
            415 => put("Accept-Encoding", "gzip, zstd"),
            _ => {}
        }
        (header, Buf::copy_of(body.as_bytes()))
    }

    pub(crate) fn too_slow(part: &str, setting: &str) -> Self {
        let error = format!("the request's {part} came too slowly");
        Self::new(
            408,
            "request_timeout",
            error,
            format!("the limit is {setting}"),
        )
    }

    pub(crate) fn method_not_allowed() -> Self {
        let hint = "CONNECT and TRACE are not forwarded";
        Self::new(405, "method_not_allowed", "method not allowed", hint)
    }

    pub(crate) fn invalid_path() -> Self {
        let hint = "a path starts with / and has no .. segment";
        Self::new(400, "invalid_path", "invalid path", hint)
    }

    pub(crate) fn invalid_service(name: &str) -> Self {
        let error = format!("invalid service name \"{name}\"");
        let hint =
            "a name is 1 to 80 letters, digits, '.', '_' or '-', and starts with a letter or digit";
        Self::new(400, "invalid_service", error, hint)
    }

    pub(crate) fn invalid_trust() -> Self {
        let hint = "send a whole number, the lowest trust level that is acceptable";
        Self::new(400, "invalid_trust", "invalid X-Otela-Trust", hint)
    }

    pub(crate) fn invalid_peer(id: &str) -> Self {
        let hint = "GET /v1/dnt/table lists the peers";
        Self::new(
            400,
            "invalid_peer",
            format!("invalid peer id \"{id}\""),
            hint,
        )
    }

    pub(crate) fn peer_unreachable(id: &str, hint: impl Display) -> Self {
        let error = format!("peer {id} is unreachable");
        Self::new(502, "peer_unreachable", error, hint)
    }

    pub(crate) fn forwarded_twice() -> Self {
        let error = "a request from the mesh is not forwarded again";
        Self::new(
            403,
            "forwarded_twice",
            error,
            "send it to a head's HTTP port",
        )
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
        let hint = "the service's workers are gone for now";
        Self::new(503, "no_providers", "no providers found", hint).retry_after("1")
    }

    pub(crate) fn no_match(hint: String) -> Self {
        let error = "No provider found for the requested service.";
        Self::new(503, "model_not_found", error, hint)
    }

    pub(crate) fn unknown_model(id: &str, hint: String) -> Self {
        Self::new(
            404,
            "model_not_found",
            format!("model \"{id}\" is not served"),
            hint,
        )
    }

    pub(crate) fn none_allowed() -> Self {
        let error = "no billing-affordable provider for the requested service.";
        let hint = "no peer in X-Otela-Allowed-Peers serves this request";
        Self::new(503, "no_allowed_provider", error, hint)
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

    pub(crate) fn invalid_race() -> Self {
        let hint = "send a whole number, how many workers are to start at once";
        Self::new(400, "invalid_race", "invalid X-Otela-Race", hint)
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

    pub(crate) fn too_many_searches() -> Self {
        let hint = "this head has been sent too many response IDs that it does not know";
        Self::new(503, "busy", "the response cannot be looked for now", hint).retry_after("1")
    }

    /// Attempts or candidates have run out.
    pub(crate) fn exhausted(service: &str, last: Fault) -> Self {
        let hint = match last {
            Fault::Stalled | Fault::OutOfFiles | Fault::Paused => return last.into(),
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

impl From<HttpError> for Refusal {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Malformed(cause) => {
                let error = format!("malformed request: {cause}");
                Self::new(400, "malformed_request", error, "this port speaks HTTP/1.1")
            }
            HttpError::LineTooLong => {
                let hint = "the limit is routing.max_header_bytes";
                Self::new(414, "uri_too_long", "the request's URL is too long", hint)
            }
            HttpError::UnknownTransferCoding => {
                let hint = "use chunked alone, and Content-Encoding to compress";
                Self::new(
                    501,
                    "unsupported_encoding",
                    "unsupported Transfer-Encoding",
                    hint,
                )
            }
            HttpError::HeaderTooLarge => {
                let hint = "the limits are routing.max_header_bytes and 256 fields";
                Self::new(
                    431,
                    "headers_too_large",
                    "the request's headers are too large",
                    hint,
                )
            }
        }
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::OverBudget => Fault::Busy.into(),
            BodyError::TooLarge { limit } => {
                let error =
                    format!("the request body exceeds routing.max_request_bytes ({limit} bytes)");
                Self::new(
                    413,
                    "request_too_large",
                    error,
                    "the limit also applies after decoding",
                )
            }
            BodyError::UnknownCoding(coding) => {
                let error = format!("unsupported Content-Encoding \"{coding}\"");
                Self::new(415, "unsupported_encoding", error, "use gzip, zstd or none")
            }
            BodyError::Corrupt(cause) => {
                let error = format!("the request body cannot be decoded: {cause}");
                Self::new(400, "invalid_encoding", error, "check Content-Encoding")
            }
        }
    }
}
