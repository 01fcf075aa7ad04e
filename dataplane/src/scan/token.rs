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

/// How the lines of an event stream begin that carry no event: comments, and hints for reconnecting.
const IDLE_LINES: [&[u8]; 3] = [b":", b"id:", b"retry:"];

/// The Responses API sends four events before its first token. More mean a format that we do not know.
const MOST_PIECES_WITHOUT_TOKEN: u8 = 6;

/// Looks for the first token of a streamed reply. What it cannot read counts as one.
#[derive(Debug, Default)]
pub(crate) struct TokenWatch {
    pieces: u8,
}

impl TokenWatch {
    pub(crate) fn is_token(&mut self, piece: &[u8]) -> bool {
        let piece = piece.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(piece);
        let lines = || {
            let lines = piece.split(|byte| matches!(byte, b'\r' | b'\n'));
            lines
                .map(<[u8]>::trim_ascii_start)
                .filter(|line| !line.is_empty())
        };
        // An engine that has hung may still send these to keep the connection open.
        if lines().all(|line| IDLE_LINES.iter().any(|start| line.starts_with(start))) {
            return false;
        }
        let is_event = |line: &[u8]| line.starts_with(b"data:") || line.starts_with(b"event:");
        let is_unknown = self.pieces == 0 && !lines().any(is_event);
        self.pieces = self.pieces.saturating_add(1);
        is_unknown || self.pieces > MOST_PIECES_WITHOUT_TOKEN || has_token(piece)
    }
}

/// Whether one of those keys has a string that is not empty. A token that straddles two pieces is
/// missed, and the next one counts.
fn has_token(events: &[u8]) -> bool {
    memmem::find_iter(events, b"\":").any(|at| {
        let value = events[at + 2..].trim_ascii_start();
        matches!(value, [b'"', first, ..] if *first != b'"')
            && OUTPUT_KEYS.iter().any(|key| events[..at].ends_with(key))
    })
}
