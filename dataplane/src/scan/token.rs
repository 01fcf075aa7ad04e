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

/// The Responses API sends four events before its first token. More mean a format that we do not know.
const MOST_PIECES_WITHOUT_TOKEN: u8 = 6;

/// Looks for the first token of a streamed reply. What it cannot read counts as one.
#[derive(Debug, Default)]
pub(crate) struct TokenWatch {
    pieces: u8,
}

impl TokenWatch {
    pub(crate) fn is_token(&mut self, piece: &[u8]) -> bool {
        let piece = piece.trim_ascii_start();
        let has_data = memmem::find(piece, b"data:").is_some();
        // An engine that has hung may still send comments to keep the connection open.
        if piece.is_empty() || (piece.starts_with(b":") && !has_data) {
            return false;
        }
        let is_unknown = self.pieces == 0 && !has_data && !piece.starts_with(b"event:");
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
