//! Finds a request's routing keys as its engine would read them: at the top level only, with
//! escapes decoded, the last duplicate winning. The body is scanned once and never validated.

#[cfg(test)]
pub(crate) mod fuzz;
mod json;
mod multipart;
#[cfg(test)]
mod tests;
mod token;
mod traits;
mod usage;

use otela_common::MAX_GROUP_BYTES;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;
pub(crate) use token::TokenWatch;
pub(crate) use traits::Traits;
pub(crate) use usage::UsageWatch;

/// Holds a usual model name without allocating.
pub(crate) type Text = SmallVec<[u8; 64]>;

/// What a request has under one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Value {
    #[default]
    Absent,
    /// Not a string, or too long to equal any group's.
    Other,
    Text(Text),
}

impl Value {
    pub(crate) fn text(bytes: &[u8]) -> Self {
        if bytes.len() > MAX_GROUP_BYTES {
            Self::Other
        } else {
            Self::Text(bytes.into())
        }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

/// One value for each key, in the same order.
pub(crate) type Values = SmallVec<[Value; 1]>;

/// Looks for `keys`, which are sorted, in the body, and for the missing ones in the query string.
pub(crate) fn find<'a>(
    keys: &[String],
    content_type: &[u8],
    body: &'a [u8],
    query: &str,
) -> (Values, Traits<'a>) {
    let (mut found, mut traits) = (Found::new(keys), Traits::default());
    match multipart::boundary(content_type) {
        Some(boundary) => multipart::scan(body, boundary, &mut found),
        None => json::scan(body, &mut found, &mut traits),
    }
    // From the end, so that the last duplicate wins here too.
    for pair in query.rsplit('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some(slot @ Value::Absent) = found.slot(&form_decode(key)) {
            *slot = Value::text(&form_decode(value));
        }
    }
    (found.values, traits)
}

/// The values of a request that has only `key`, set to `value`.
pub(crate) fn only(keys: &[String], key: &[u8], value: &[u8]) -> Values {
    let mut found = Found::new(keys);
    if let Some(slot) = found.slot(key) {
        *slot = Value::text(value);
    }
    found.values
}

fn form_decode(text: &str) -> Text {
    percent_decode_str(&text.replace('+', " ")).collect()
}

struct Found<'a> {
    keys: &'a [String],
    values: Values,
}

impl<'a> Found<'a> {
    fn new(keys: &'a [String]) -> Self {
        let values = keys.iter().map(|_| Value::Absent).collect();
        Self { keys, values }
    }

    fn slot(&mut self, key: &[u8]) -> Option<&mut Value> {
        let index = self.keys.binary_search_by(|k| k.as_bytes().cmp(key));
        Some(&mut self.values[index.ok()?])
    }
}
