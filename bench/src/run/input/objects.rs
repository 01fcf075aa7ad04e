//! JSON objects, one a line, or spread over lines, or in an array.

use std::fmt;
use std::io::{self, BufRead};

use serde_json::{Map, Value};

use super::{MAX_RECORD_BYTES, Text, line_breaks, not_utf8, too_long};
use crate::error::{Context, Error, Result};
use crate::table::printable;

type Object = Map<String, Value>;

/// Where a record starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) line: usize,
    /// Its number in the file, if an earlier one starts on the same line.
    pub(crate) record: Option<usize>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        self.record.map_or(Ok(()), |it| write!(f, ", record {it}"))
    }
}

/// Nothing sensible follows an error.
pub(crate) struct Objects {
    bytes: Box<dyn BufRead>,
    line: usize,
    last_start: usize,
    records: usize,
}

impl Objects {
    pub(crate) fn new(text: Text) -> Self {
        Self {
            bytes: text.bytes,
            line: 1,
            last_start: 0,
            records: 0,
        }
    }

    /// The next object, and its length in the file.
    pub(crate) fn next(&mut self) -> Result<Option<(Place, Object, usize)>> {
        let Some(first) = self.skip_between().context("cannot read")? else {
            return Ok(None);
        };
        self.records += 1;
        let place = Place {
            line: self.line,
            record: (self.line == self.last_start).then_some(self.records),
        };
        self.last_start = self.line;
        if first != b'{' {
            let message = format!("{place}: expected a JSON object, which begins with {{");
            return Err(Error::new(message));
        }
        let bytes = self.take_object().context("cannot read")?;
        self.line += line_breaks(&bytes);
        match serde_json::from_slice(&bytes) {
            Ok(object) => Ok(Some((place, object, bytes.len()))),
            Err(error) => Err(refuse(place, &bytes, &error)),
        }
    }

    /// Passes what may stand between objects, and returns the byte after it.
    fn skip_between(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.bytes.fill_buf()?.first().copied() {
                Some(b'\n' | b'#' | b'/' | b'`') => {
                    self.bytes.skip_until(b'\n')?;
                    self.line += 1;
                }
                // Files that were joined each bring a byte order mark, and DOS ends one with Ctrl-Z.
                Some(b' ' | b'\t' | b'[' | b',' | b']' | 0xEF | 0xBB | 0xBF | 0x1A) => {
                    self.bytes.consume(1);
                }
                other => return Ok(other),
            }
        }
    }

    /// Up to the brace that closes the first. The parser judges whether it is JSON.
    fn take_object(&mut self) -> io::Result<Vec<u8>> {
        let (mut object, mut at, mut depth, mut in_string) = (Vec::new(), 0, 0, false);
        loop {
            let piece = self.bytes.fill_buf()?;
            if piece.is_empty() || object.len() > MAX_RECORD_BYTES {
                return Ok(object);
            }
            while let Some(rest) = piece.get(at..) {
                let found = match in_string {
                    true => memchr::memchr2(b'"', b'\\', rest),
                    false => memchr::memchr3(b'"', b'{', b'}', rest),
                };
                let Some(found) = found else { break };
                at += found + 1;
                match rest[found] {
                    b'"' => in_string = !in_string,
                    b'\\' => at += 1,
                    b'{' => depth += 1,
                    _ => depth -= 1,
                }
                if depth == 0 {
                    object.extend_from_slice(&piece[..at]);
                    self.bytes.consume(at);
                    return Ok(object);
                }
            }
            let length = piece.len();
            object.extend_from_slice(piece);
            self.bytes.consume(length);
            // An escaped byte may lie in the next piece.
            at = at.saturating_sub(length);
        }
    }
}

fn refuse(place: Place, bytes: &[u8], error: &serde_json::Error) -> Error {
    if error.is_eof() && bytes.len() > MAX_RECORD_BYTES {
        return too_long(place.line);
    }
    if let Err(damage) = str::from_utf8(bytes)
        && damage.error_len().is_some()
    {
        return not_utf8(place.line + line_breaks(&bytes[..damage.valid_up_to()]));
    }
    // The parser's own position counts from the start of this object.
    let message = error.to_string();
    let mut cause = message.split(" at line ").next().unwrap_or("").to_owned();
    if let Some(line) = bytes
        .split(|byte| *byte == b'\n')
        .nth(error.line().saturating_sub(1))
        && !error.is_eof()
    {
        let near = &line[error.column().saturating_sub(20).min(line.len())..];
        cause += &format!(", near `{}`", printable(&near[..near.len().min(30)]));
    }
    Error::new(format!(
        "{place}: the request that starts here is not a JSON object: {cause}"
    ))
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Cursor};

    use super::*;

    #[test]
    fn objects_are_found_however_the_reads_fall() {
        let text = r#"[{"a":"}\\"}, {"a":"\"{"},
            // a note
            {"a":{"b":"é"}}]"#;
        for size in 1..text.len() {
            let mut objects = Objects::new(Text {
                is_json: true,
                bytes: Box::new(BufReader::with_capacity(size, Cursor::new(text))),
            });
            let all = std::iter::from_fn(|| objects.next().unwrap());
            assert_eq!(
                Vec::from_iter(all.map(|(place, it, _)| format!("{place}: {}", it["a"]))),
                [
                    r#"line 1: "}\\""#,
                    r#"line 1, record 2: "\"{""#,
                    r#"line 3: {"b":"é"}"#
                ]
            );
        }
    }
}
