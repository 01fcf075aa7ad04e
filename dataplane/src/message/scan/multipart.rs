//! Reads the fields of a `multipart/form-data` body (RFC 7578).

use memchr::memmem;

use super::found::{Found, Value};
use crate::message::http::after_any_case;

/// A part's headers are looked for only this far.
const MAX_PART_HEADER_BYTES: usize = 16 << 10;

/// The boundary, if this content type is a multipart form.
pub(super) fn boundary(content_type: &[u8]) -> Option<&[u8]> {
    let rest = after_any_case(content_type, "multipart/form-data")?;
    parameter(rest, "boundary").filter(|boundary| !boundary.is_empty())
}

pub(super) fn scan(body: &[u8], boundary: &[u8], found: &mut Found<'_>) {
    each_field(body, boundary, |name, value| {
        if let Some(slot) = found.slot(name) {
            *slot = value.map_or(Value::Other, Value::text);
        }
    });
}

/// Gives each field's name, and its value unless that is a file.
pub(super) fn each_field(body: &[u8], boundary: &[u8], mut take: impl FnMut(&[u8], Option<&[u8]>)) {
    let delimiter = [b"\r\n--", boundary].concat();
    // The first delimiter needs no line break before it.
    let opens = body.starts_with(&delimiter[2..]);
    let first = opens.then_some((0, delimiter.len() - 2));
    let skipped = first.map_or(0, |(_, after)| after);
    let others = memmem::find_iter(&body[skipped..], &delimiter).map(|at| skipped + at);
    let mut start = None;
    for (at, after) in first
        .into_iter()
        .chain(others.map(|at| (at, at + delimiter.len())))
    {
        let is_last = body[after..].starts_with(b"--");
        if !is_last && !matches!(body.get(after), Some(b'\r' | b' ' | b'\t')) {
            continue;
        }
        if let Some(part) = start.and_then(|start| body.get(start..at)) {
            read_part(part).inspect(|(name, value)| take(name, *value));
        }
        if is_last {
            return;
        }
        start = Some(after);
    }
}

fn read_part(part: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let searched = &part[..part.len().min(MAX_PART_HEADER_BYTES)];
    let (header, rest) = part.split_at(memmem::find(searched, b"\r\n\r\n")?);
    let mut lines = header.split(|byte| *byte == b'\n');
    let disposition = lines.find_map(|l| after_any_case(l, "content-disposition:"))?;
    let is_text = parameter(disposition, "filename").is_none();
    Some((parameter(disposition, "name")?, is_text.then(|| &rest[4..])))
}

/// The value of `; name=value` or `; name="value"` in a header.
fn parameter<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let mut items = header.split(move |byte| {
        let is_literal = std::mem::take(&mut escaped);
        escaped = quoted && !is_literal && *byte == b'\\';
        quoted ^= !is_literal && *byte == b'"';
        !quoted && *byte == b';'
    });
    items.find_map(|item| {
        let rest = after_any_case(item.trim_ascii(), name)?;
        Some(match rest.trim_ascii().strip_prefix(b"=")?.trim_ascii() {
            [b'"', inside @ .., b'"'] => inside,
            bare => bare,
        })
    })
}
