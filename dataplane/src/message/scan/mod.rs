//! Finds a request's routing keys as its engine would read them: at the top level only, with
//! escapes decoded, the last duplicate winning. The body is scanned once and never validated.

mod found;
#[cfg(test)]
pub(crate) mod fuzz;
mod json;
mod multipart;
#[cfg(test)]
mod tests;
mod traits;

use std::ops::Range;

use found::Found;
pub(crate) use found::{Text, Value, Values};
pub(crate) use json::{Object, locate, member, object};
use percent_encoding::percent_decode_str;
pub(crate) use traits::Traits;

/// What a request has under each of some keys, and what else its body says. It is large, and so is
/// filled in where it will stay.
pub(crate) type Findings<'a> = (Values, Traits<'a>);

/// Looks for `keys`, which are sorted, in the body, and for the missing ones in the query string.
pub(crate) fn find<'a>(
    keys: &[String],
    content_type: &[u8],
    body: &'a [u8],
    query: &str,
) -> Findings<'a> {
    let mut findings = Findings::default();
    find_into(&mut findings, keys, content_type, body, query);
    findings
}

/// The same, into findings that are empty.
pub(crate) fn find_into<'a>(
    (values, traits): &mut Findings<'a>,
    keys: &[String],
    content_type: &[u8],
    body: &'a [u8],
    query: &str,
) {
    scan(
        &mut Found::new(keys, values),
        traits,
        content_type,
        body,
        query,
    );
}

/// What a request has under `key`, if every parser would agree: `Other` if it is named twice, in
/// another case, or where the content type and the body disagree.
pub(crate) fn sole(key: &str, content_type: &[u8], body: &[u8], query: &str) -> Value {
    let (keys, mut values) = ([key.to_owned()], Values::new());
    let mut found = Found::new(&keys, &mut values);
    found.mentions = Some(0);
    // curl sends JSON under this type, unless it is told otherwise.
    let kind = content_type.to_ascii_lowercase();
    let as_form = kind.starts_with(b"application/x-www-form-urlencoded");
    let form = as_form.then(|| String::from_utf8_lossy(body));
    scan(
        &mut found,
        &mut Traits::default(),
        content_type,
        body,
        form.as_deref().unwrap_or(query),
    );
    let has_preamble =
        multipart::boundary(content_type).is_some() && !body.trim_ascii_start().starts_with(b"--");
    match (found.values.pop().unwrap_or_default(), found.mentions) {
        (Value::Absent, Some(0)) => Value::Absent,
        (value @ Value::Text(_), Some(1)) if !has_preamble => value,
        _ => Value::Other,
    }
}

/// The values of a request that has only `key`, set to `value`.
pub(crate) fn only(keys: &[String], key: &[u8], value: &[u8]) -> Values {
    let mut values = Values::new();
    if let Some(slot) = Found::new(keys, &mut values).slot(key) {
        *slot = Value::text(value);
    }
    values
}

/// Whether a JSON parser that detects encodings would read the body as we do.
pub(crate) fn is_utf_8(body: &[u8]) -> bool {
    !body.iter().take(4).any(|byte| *byte == 0)
}

fn form_decode(text: &str) -> Text {
    percent_decode_str(&text.replace('+', " ")).collect()
}

fn scan<'b>(
    found: &mut Found<'_>,
    traits: &mut Traits<'b>,
    content_type: &[u8],
    body: &'b [u8],
    query: &str,
) {
    match multipart::boundary(content_type) {
        Some(boundary) => multipart::scan(body, boundary, found),
        None => json::scan(body, found, traits),
    }
    if query.is_empty() {
        return;
    }
    // From the end, so that the last duplicate wins here too.
    for pair in query.rsplit('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some(slot @ Value::Absent) = found.slot(&form_decode(key)) {
            *slot = Value::text(&form_decode(value));
        }
    }
}

/// Where a multipart form has the value of its last field `name`.
pub(crate) fn form_field(name: &str, content_type: &[u8], body: &[u8]) -> Option<Range<usize>> {
    let mut place = None;
    multipart::each_field(body, multipart::boundary(content_type)?, |field, value| {
        if let Some(value) = value.filter(|_| field == name.as_bytes()) {
            let start = value.as_ptr().addr() - body.as_ptr().addr();
            place = Some(start..start + value.len());
        }
    });
    place
}

pub(crate) fn is_multipart(content_type: &[u8]) -> bool {
    multipart::boundary(content_type).is_some()
}
