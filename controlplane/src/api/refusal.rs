//! Errors as `{"error", "hint"}`, and the reading of request bodies, where most of them begin.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use libp2p::PeerId;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::table::RecordTooLarge;

/// A request that changed nothing.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) error: String,
    hint: String,
}

impl Refusal {
    pub(super) fn new(
        status: StatusCode,
        error: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self {
            status,
            error: error.into(),
            hint: hint.into(),
        }
    }

    pub(super) fn invalid(error: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error, hint)
    }

    pub(crate) fn forbidden(error: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, error, hint)
    }
}

impl From<RecordTooLarge> for Refusal {
    fn from(cause: RecordTooLarge) -> Self {
        Self::invalid("record too large", cause.to_string())
    }
}

impl From<PathRejection> for Refusal {
    fn from(cause: PathRejection) -> Self {
        Self::invalid("invalid path", cause.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": self.error, "hint": self.hint}));
        let mut response = (self.status, body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            let headers = response.headers_mut();
            headers.insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}

/// A JSON object, whatever `Content-Type` says: `curl -d` calls everything a form.
pub(super) struct Object(pub(super) Map<String, Value>);

impl<S: Send + Sync> FromRequest<S> for Object {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await.map_err(|cause| {
            let hint = format!("send at most {} bytes", super::MAX_BODY_BYTES);
            Refusal::new(cause.status(), "cannot read the request body", hint)
        })?;
        let text = otela_common::decode_text(&bytes).map_err(invalid_body)?;
        serde_json::from_str(&text).map(Self).map_err(invalid_body)
    }
}

fn invalid_body(cause: impl std::error::Error) -> Refusal {
    let error = format!("invalid JSON body: {cause}");
    Refusal::invalid(error, "send one JSON object")
}

/// Reads the value of field `name`. `expected` describes it to someone who got it wrong.
pub(super) fn field<T: DeserializeOwned>(
    name: &str,
    value: &Value,
    expected: &str,
) -> Result<T, Refusal> {
    // Numbers and switches may be quoted, as in cfg.yaml and in a record's ports.
    let unquoted = || serde_json::from_str(value.as_str()?).ok();
    let read = T::deserialize(value).ok().or_else(unquoted);
    read.ok_or_else(|| Refusal::invalid(format!("invalid {name}"), format!("write {expected}")))
}

pub(super) fn peer_id(text: &str) -> Result<PeerId, Refusal> {
    // Decoding base58 takes quadratic time.
    let id = Some(text).filter(|text| text.len() <= 128);
    id.and_then(|text| text.parse().ok()).ok_or_else(|| {
        let error = format!("invalid peer id {:?}", format!("{text:.128}"));
        Refusal::invalid(error, "use the id of a record in /v1/dnt/table")
    })
}
