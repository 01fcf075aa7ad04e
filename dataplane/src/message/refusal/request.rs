//! The errors for a request that is at fault itself.

use std::fmt::Display;

use otela_common::Unresolved;

use super::Refusal;
use crate::message::body::BodyError;
use crate::message::fault::Fault;
use crate::message::http::HttpError;

impl Refusal {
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

    pub(crate) fn unresolved_peer(text: &str, why: &Unresolved) -> Self {
        Self::new(400, "invalid_peer", why.error(text), why.hint())
    }

    /// For a client that is not told which workers there are.
    pub(crate) fn unknown_worker(text: &str) -> Self {
        let hint = "it does not single out a worker that serves you; give the worker's whole ID";
        Self::new(400, "invalid_peer", Unresolved::Unknown.error(text), hint)
    }

    pub(crate) fn too_many_names(most: usize) -> Self {
        let hint = format!("give at most {most} names, and the other workers by their whole IDs");
        Self::new(400, "invalid_peer", "invalid X-Otela-Allowed-Peers", hint)
    }

    pub(crate) fn invalid_race() -> Self {
        let hint = "send a whole number, how many workers are to start at once";
        Self::new(400, "invalid_race", "invalid X-Otela-Race", hint)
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

    /// `cause` is why no model was found in it.
    pub(crate) fn no_model(cause: impl Display) -> Self {
        let hint =
            "name the model in a JSON body or a form, or as ?model=; GET /v1/models lists them";
        Self::new(400, "missing_model", cause, hint)
    }

    /// Codex, which tries a WebSocket first, falls back to HTTP on this status alone.
    pub(crate) fn no_websocket() -> Self {
        let error = "this request for responses cannot use a WebSocket";
        Self::new(426, "http_required", error, "send it as a POST")
    }

    pub(crate) fn invalid_limit() -> Self {
        let hint = "send a whole number above zero";
        Self::new(400, "invalid_limit", "invalid limit", hint)
    }
}

impl From<HttpError> for Refusal {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Malformed(cause) => {
                let error = format!("malformed request: {cause}");
                Self::new(
                    400,
                    "malformed_request",
                    error,
                    "this port speaks HTTP/1.1 and HTTP/2",
                )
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
