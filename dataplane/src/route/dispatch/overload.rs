//! Tells an engine that is merely full from one that has failed.

use memchr::memmem;

use crate::http::ReplyHead;

/// What vLLM, SGLang, llama.cpp and the gateways in front of them say with a 503.
const PHRASES: [&str; 8] = [
    "queue",
    "overload",
    "busy",
    "at capacity",
    "too many",
    "slot",
    "concurren",
    "\nretry-after:",
];
const SEARCHED_BYTES: usize = 4 << 10;

/// `body` is the reply's first piece.
pub(super) fn is_overload(head: &ReplyHead, body: &[u8]) -> bool {
    let says_so = |text: &[u8]| {
        let text = text[..text.len().min(SEARCHED_BYTES)].to_ascii_lowercase();
        PHRASES
            .iter()
            .any(|phrase| memmem::find(&text, phrase.as_bytes()).is_some())
    };
    match head.status {
        429 | 529 => true,
        503 => says_so(body) || says_so(&head.text),
        _ => false,
    }
}
