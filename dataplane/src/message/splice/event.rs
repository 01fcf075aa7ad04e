//! One whole event, with the bytes that it came in.

use memchr::memchr2_iter;
use otela_common::dialect::resume::{Kind, Obstacle, Reading};
use otela_common::dialect::{Api, Failure, Meaning};
use serde_json::Value;

use crate::rt::Buf;

/// It bounds how often the start of a long event is searched for its end.
const MAX_LINES: usize = 16;
const DONE: &[u8] = b"[DONE]";

/// An event of at most one line of data, which is all that engines send.
#[derive(Default)]
pub(super) struct Event {
    pub(super) raw: Vec<u8>,
    /// It has an `event` field.
    is_named: bool,
    /// Null unless its data is a JSON object.
    pub(super) json: Value,
    /// Set if its JSON does not tell.
    kind: Option<Kind>,
    pub(super) failure: Option<Failure>,
}

impl Event {
    /// Takes the event that `input` starts with, if that is whole.
    pub(super) fn take(input: &mut &[u8]) -> Result<Option<Self>, Obstacle> {
        let (mut name, mut data, mut start, mut lines) = (&[][..], None, 0, 0);
        for end in memchr2_iter(b'\n', b'\r', input) {
            if input[end] == b'\r' {
                match input.get(end + 1) {
                    Some(b'\n') | None => continue,
                    Some(_) => return Err(Obstacle::Format),
                }
            }
            let line = input[start..end].trim_ascii_end();
            (start, lines) = (end + 1, lines + 1);
            if line.is_empty() {
                let (raw, rest) = input.split_at(start);
                *input = rest;
                return Ok(Some(Self::new(raw, name, data)));
            }
            if let Some(value) = line.strip_prefix(b"event:") {
                name = value.trim_ascii_start();
            } else if let Some(value) = line.strip_prefix(b"data:") {
                if data.replace(value.trim_ascii_start()).is_some() {
                    return Err(Obstacle::Format);
                }
            } else if !matches!(line, [b':', ..] | [b'i', b'd', ..] | [b'r', b'e', ..]) {
                return Err(Obstacle::Format);
            }
            if lines == MAX_LINES {
                return Err(Obstacle::Format);
            }
        }
        Ok(None)
    }

    fn new(raw: &[u8], name: &[u8], data: Option<&[u8]>) -> Self {
        let data = data.unwrap_or_default();
        let (meaning, json) = (Meaning::of(name, data), serde_json::from_slice(data).ok());
        let json = json.filter(Value::is_object).unwrap_or_default();
        Self {
            raw: raw.to_vec(),
            is_named: !name.is_empty(),
            kind: match meaning {
                _ if data == DONE => Some(Kind::Last),
                Meaning::Ping if json["type"].is_null() => Some(Kind::Ping),
                _ if json.is_null() => Some(Kind::Foreign(Obstacle::Format)),
                _ => None,
            },
            json,
            failure: match meaning {
                Meaning::Error(failure) => Some(failure),
                _ => None,
            },
        }
    }

    /// An event of our own, for an API that names its events.
    pub(super) fn named(json: Value) -> Self {
        Self {
            is_named: true,
            json,
            ..Self::default()
        }
    }

    pub(super) fn read(&self, api: Api) -> Reading<'_> {
        (self.kind).map_or_else(|| Reading::of(api, &self.json), Reading::only)
    }

    /// Makes `raw` say what `json` does now.
    pub(super) fn write(&mut self) {
        if !self.json.is_null() {
            let name = self.json["type"].as_str().filter(|_| self.is_named);
            let name = name.filter(|name| !name.contains(['\n', '\r']));
            let name = name.map(|name| format!("event: {name}\n"));
            self.raw = format!("{}data: {}\n\n", name.unwrap_or_default(), self.json).into();
        }
    }
}

/// Writes the event that follows the one that says why an answer has ended.
pub(super) fn put_last(api: Api, out: &mut Buf) {
    out.put(match api {
        Api::Messages => b"event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
        _ => b"data: [DONE]\n\n",
    });
}
