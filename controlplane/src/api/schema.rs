//! The JSON Schemas with which an [`Operation`](super::operation::Operation) is described.

use serde_json::{Map, Value, json};

use crate::Role;
use crate::net::Path;

pub(super) fn text() -> Value {
    json!({"type": "string"})
}

/// A whole number that is not negative.
pub(super) fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

pub(super) fn integer() -> Value {
    json!({"type": "integer"})
}

pub(super) fn number() -> Value {
    json!({"type": "number"})
}

pub(super) fn flag() -> Value {
    json!({"type": "boolean"})
}

pub(super) fn any() -> Value {
    json!({})
}

/// One of these texts.
pub(super) fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Value {
    json!({"type": "string", "enum": Vec::from_iter(words)})
}

pub(super) fn list(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

/// An object with any keys.
pub(super) fn map(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

pub(super) fn nullable(schema: Value) -> Value {
    json!({"anyOf": [schema, {"type": "null"}]})
}

/// A field whose name ends in `?` may be missing.
pub(super) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, schema) in fields {
        let optional = name.strip_suffix('?');
        required.extend(optional.is_none().then_some(name));
        properties.insert(optional.unwrap_or(name).to_owned(), schema);
    }
    let mut object = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        object["required"] = json!(required);
    }
    object
}

/// Adds keywords, such as a `description` or a `maximum`.
pub(super) fn with(mut schema: Value, keywords: Value) -> Value {
    for (keyword, value) in keywords.as_object().into_iter().flatten() {
        schema[keyword] = value.clone();
    }
    schema
}

/// The document holds it once under this name, which generated clients give to its type.
pub(super) fn named(name: &str, schema: Value) -> Value {
    with(schema, json!({"title": name}))
}

/// One that a request names.
pub(super) fn peer_id() -> Value {
    let base58 = json!({"pattern": "^[1-9A-HJ-NP-Za-km-z]{46,128}$"});
    named("PeerId", with(text(), base58))
}

pub(super) fn role() -> Value {
    words(Role::ALL.map(Role::name))
}

/// The way from this node to one that it is connected to, or to itself.
pub(super) fn path() -> Value {
    words(Path::NAMES.into_iter().chain(["self"]))
}

/// The body of a [`Refusal`](super::refusal::Refusal).
pub(super) fn refusal() -> Value {
    named("Error", object([("error", text()), ("hint", text())]))
}
