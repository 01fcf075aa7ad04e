//! Reads requests into their types, and names the field that does not fit.

use std::num::NonZeroU16;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use libp2p::PeerId;
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use utoipa::ToSchema;

use super::refusal::Refusal;

pub(super) const MAX_BODY_BYTES: usize = 1 << 20;
const USUAL_LIMIT: u32 = 100;
const LARGEST_LIMIT: u32 = 1000;

/// A JSON object, whatever `Content-Type` says: `curl -d` calls everything a form.
pub(super) struct Object(pub(super) Map<String, Value>);

/// A body in which a field that is null counts as missing.
pub(super) struct Body<T>(pub(super) T);

/// A query. Of a name that is repeated, the last holds.
pub(super) struct Parameters<T>(pub(super) T);

/// The variable of a route's path.
pub(super) struct Which(pub(super) String);

/// A number, or its digits as a record has them.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "write a port from 1 to 65535")]
pub(super) enum Port {
    Number(i64),
    Text(String),
}

impl<S: Send + Sync> FromRequest<S> for Object {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await.map_err(|cause| {
            let hint = format!("send at most {MAX_BODY_BYTES} bytes");
            Refusal::new(cause.status(), "cannot read the request body", hint)
        })?;
        let text = otela_common::decode_text(&bytes).map_err(invalid_body)?;
        serde_json::from_str(&text).map(Self).map_err(invalid_body)
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let Object(mut fields) = Object::from_request(request, state).await?;
        fields.retain(|_, value| !value.is_null());
        read(fields).map(Self)
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&parts.uri);
        let query = query.map_err(|cause| Refusal::invalid("invalid query", cause.body_text()));
        read(query?.0).map(Self)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Which {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        let path = path.map_err(|cause| Refusal::invalid("invalid path", cause.body_text()));
        Ok(Self(path?.0))
    }
}

/// The most entries that a caller wants of a list.
pub(super) fn limit(given: Option<u32>) -> Result<usize, Refusal> {
    let hint = format!("write a whole number from 1 to {LARGEST_LIMIT}");
    match given.unwrap_or(USUAL_LIMIT) {
        limit @ 1..=LARGEST_LIMIT => Ok(limit as usize),
        _ => Err(Refusal::invalid("invalid limit", hint)),
    }
}

impl Port {
    pub(super) fn get(&self) -> Option<NonZeroU16> {
        match self {
            Self::Number(number) => NonZeroU16::new((*number).try_into().ok()?),
            Self::Text(text) => text.trim().parse().ok(),
        }
    }
}

fn invalid_body(cause: impl std::error::Error) -> Refusal {
    let error = format!("invalid JSON body: {cause}");
    Refusal::invalid(error, "send one JSON object")
}

pub(super) fn read<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|cause| {
        let keys = cause.path().iter();
        let keys = keys.filter(|it| matches!(it, Segment::Map { .. }));
        let name = Vec::from_iter(keys.map(Segment::to_string)).join(".");
        let hint = remedy(&cause.inner().to_string());
        Refusal::invalid(format!("invalid {name:.200}"), format!("{hint:.200}"))
    })
}

/// serde's complaint without Rust's names, and without the value, which may be a secret.
fn remedy(complaint: &str) -> String {
    let Some((_, expected)) = complaint.rsplit_once(", expected ") else {
        return complaint.to_owned();
    };
    let kind = match expected {
        "a sequence" => "a list",
        "u8" | "u16" | "u32" | "u64" | "usize" | "i64" => "a whole number",
        "f64" => "a number",
        _ if expected == "a map" || expected.starts_with("struct ") => "an object",
        _ => expected,
    };
    format!("write {kind}")
}

/// For a field that is only ever written, whatever a sender has put there.
pub(super) fn ignored<'de, D: Deserializer<'de>, T: Default>(field: D) -> Result<T, D::Error> {
    IgnoredAny::deserialize(field).map(|_| T::default())
}

/// Numbers may be quoted, as in cfg.yaml.
pub(super) fn unquoted<T: DeserializeOwned>(value: &Value) -> Option<T> {
    let inner = || serde_json::from_str(value.as_str()?).ok();
    T::deserialize(value).ok().or_else(inner)
}

pub(super) fn whole<'de, D: Deserializer<'de>>(field: D) -> Result<Option<u32>, D::Error> {
    unquoted(&Value::deserialize(field)?).ok_or_else(|| Error::custom("write a whole number"))
}

pub(super) fn rate<'de, D: Deserializer<'de>>(field: D) -> Result<Option<f64>, D::Error> {
    unquoted(&Value::deserialize(field)?).ok_or_else(|| Error::custom("write requests a second"))
}

pub(super) fn peer_id(text: &str) -> Result<PeerId, Refusal> {
    // Decoding base58 takes quadratic time.
    let id = Some(text).filter(|text| text.len() <= 128);
    id.and_then(|text| text.parse().ok()).ok_or_else(|| {
        let error = format!("invalid peer id {:?}", format!("{text:.128}"));
        Refusal::invalid(error, "use the id of a record in /v1/dnt/table")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remedy_for<T: DeserializeOwned + std::fmt::Debug>(json: &str) -> String {
        let value: Value = serde_json::from_str(json).unwrap();
        remedy(&T::deserialize(value).unwrap_err().to_string())
    }

    #[test]
    fn a_wrong_type_is_told_in_plain_words_and_its_value_is_not_repeated() {
        assert_eq!(remedy_for::<String>("123456"), "write a string");
        assert_eq!(remedy_for::<Vec<u8>>("{}"), "write a list");
        assert_eq!(remedy_for::<u64>("1.5"), "write a whole number");
        assert_eq!(
            remedy_for::<crate::machine::Hardware>("3"),
            "write an object"
        );
    }
}
