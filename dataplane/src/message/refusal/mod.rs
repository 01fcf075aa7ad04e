//! Every error that the data plane answers with. Where OpenTela has the same error, the status and
//! the `error` text are those that its clients look for.

mod request;
mod routing;

use std::fmt::Display;
use std::sync::Arc;

use otela_common::api::{Problem, Refused};
use otela_common::dialect::{ErrorReply, Sdk};
use otela_common::tenants::Key;
use serde_json::json;

use super::fault::Fault;
use super::http::{ReplyHeader, put_field};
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
    /// Lines for the header.
    fields: String,
    /// The same request would get the same answer, or must not run twice. SDKs send it again after
    /// any 5xx, unless they are told not to.
    forbids_retry: bool,
    fault: Option<Fault>,
    request_id: Option<String>,
    /// The key whose limit was reached. Its request may have been given no principal.
    key: Option<Arc<Key>>,
}

/// The shape of an error's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// OpenTela's.
    Plain,
    Sdk(Sdk),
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
            fields: String::new(),
            forbids_retry: matches!(status, 400..=499 | 501) && !matches!(status, 408 | 429),
            fault: None,
            request_id: None,
            key: None,
        }))
    }

    pub(crate) fn retry_after(self, seconds: impl Display) -> Self {
        self.with_field("Retry-After", seconds)
    }

    pub(crate) fn with_field(mut self, name: &str, value: impl Display) -> Self {
        self.0.fields += &format!("{name}: {value}\r\n");
        self
    }

    /// Whether another model may be asked instead. After a 503, no engine has begun the request.
    pub(crate) fn allows_moving(&self, may_resend: bool) -> bool {
        !self.0.forbids_retry && (self.0.status == 503 || may_resend)
            || self.code() == "model_not_found"
    }

    pub(crate) fn is_unknown_model(&self) -> bool {
        self.0.status == 404 && self.code() == "model_not_found"
    }

    pub(crate) fn not_to_be_retried(mut self) -> Self {
        self.0.forbids_retry = true;
        self
    }

    pub(crate) fn of_request(mut self, id: Option<String>) -> Self {
        self.0.request_id = id;
        self
    }

    pub(crate) fn of_key(mut self, key: &Arc<Key>) -> Self {
        self.0.key = Some(Arc::clone(key));
        self
    }

    pub(crate) fn key(&self) -> Option<&Arc<Key>> {
        self.0.key.as_ref()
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

    pub(crate) fn explained(self) -> Refused {
        Refused {
            status: self.0.status,
            code: self.0.code.into(),
            error: self.0.error,
            hint: self.0.hint,
        }
    }

    pub(crate) fn into_parts(self, style: Style) -> (ReplyHeader, Buf) {
        let Details {
            status,
            code,
            error,
            hint,
            fields,
            forbids_retry,
            request_id,
            ..
        } = *self.0;
        let body = match style {
            Style::Plain => json!(Problem { error, hint }),
            Style::Sdk(sdk) => sdk.error(&ErrorReply {
                status,
                code,
                error: &error,
                hint: &hint,
                request_id: request_id.as_deref(),
            }),
        };
        let body = body.to_string();
        let mut header = ReplyHeader::new(status, Some(JSON), body.len());
        header.text.put(fields.as_bytes());
        let mut put = |name, value: &str| put_field(&mut header.text, name, value.as_bytes());
        if forbids_retry {
            put("X-Should-Retry", "false");
        }
        match status {
            401 => put("WWW-Authenticate", "Bearer"),
            405 => put("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"),
            415 => put("Accept-Encoding", "gzip, zstd"),
            426 => {
                put("Connection", "Upgrade");
                put("Upgrade", "HTTP/1.1");
            }
            _ => {}
        }
        (header, Buf::copy_of(body.as_bytes()))
    }
}
