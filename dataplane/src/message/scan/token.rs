//! Tells an event with a token from those that engines send before they have one.

use memchr::memmem;

use crate::message::events::Event;

/// The keys that carry output in chat, completion, Responses and Anthropic streams.
const OUTPUT_KEYS: [&[u8]; 8] = [
    b"\"content",
    b"\"text",
    b"\"delta",
    b"\"reasoning_content",
    b"\"reasoning",
    b"\"thinking",
    b"\"arguments",
    b"\"partial_json",
];

/// The Responses API sends four events before its first token. More mean a format that we do not
/// know.
const MOST_EVENTS_WITHOUT_TOKEN: u8 = 6;

/// Looks for the first token of a streamed reply. What it cannot read counts as one.
#[derive(Debug, Default)]
pub(super) struct TokenWatch {
    events: u8,
    pub(super) has_token: bool,
}

impl TokenWatch {
    pub(super) fn see(&mut self, event: Event<'_>) {
        // An engine that has hung may still send these to keep the connection open.
        if !self.has_token && event.name != b"ping" {
            self.events += u8::from(event.is_last);
            self.has_token = self.events > MOST_EVENTS_WITHOUT_TOKEN || has_output(event.data);
        }
    }
}

/// Whether one of those keys has a string that is not empty.
pub(super) fn has_output(data: &[u8]) -> bool {
    memmem::find_iter(data, b"\":").any(|at| {
        let value = data[at + 2..].trim_ascii_start();
        matches!(value, [b'"', first, ..] if *first != b'"')
            && OUTPUT_KEYS.iter().any(|key| data[..at].ends_with(key))
    })
}
