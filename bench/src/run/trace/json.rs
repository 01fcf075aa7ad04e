//! Mooncake's format: JSON objects, one a line, or spread over lines, or in an array.

use serde_json::{Deserializer, Map, Value};

use super::{Field, Record, is_comment};
use crate::error::{Error, Result};

pub(super) fn records(mut text: &str) -> Result<Vec<Record>> {
    let (mut records, mut line) = (Vec::new(), 1);
    while let Some(first) = text.chars().next() {
        let length =
            if first.is_whitespace() || matches!(first, '[' | ',' | ']' | '\u{FEFF}' | '\x1a') {
                first.len_utf8()
            } else if is_comment(text) {
                text.find('\n').unwrap_or(text.len())
            } else {
                let mut objects = Deserializer::from_str(text).into_iter();
                let object = objects
                    .next()
                    .transpose()
                    .map_err(|error| refuse(line, &error))?;
                records.push(record(line, object.unwrap_or_default()));
                objects.byte_offset()
            };
        line += text[..length].matches('\n').count();
        text = &text[length..];
    }
    Ok(records)
}

fn record(line: usize, object: Map<String, Value>) -> Record {
    let text = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        // Six decimals, so that a fraction is never taken for a group of thousands.
        Value::Number(number) if number.is_f64() => {
            format!("{:.6}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    };
    let cell = |(name, value): (String, _)| (Field::named(&name), text(value));
    Record::new(line, object.into_iter().map(cell))
}

fn refuse(line: usize, error: &serde_json::Error) -> Error {
    // The parser's own position counts from the start of this object.
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(message.as_str(), |(cause, _)| cause);
    Error::new(format!(
        "line {line}: the request that starts here is not a JSON object: {cause}"
    ))
}
