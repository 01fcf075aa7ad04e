//! Tells an event with a token from those that engines send before they have one.

use memchr::memmem;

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

/// Whether one of those keys has a string that is not empty. A token that straddles two pieces is
/// missed, and the next one counts.
pub(crate) fn has_token(events: &[u8]) -> bool {
    memmem::find_iter(events, b"\":").any(|at| {
        let value = events[at + 2..].trim_ascii_start();
        matches!(value, [b'"', first, ..] if *first != b'"')
            && OUTPUT_KEYS.iter().any(|key| events[..at].ends_with(key))
    })
}
