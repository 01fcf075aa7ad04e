//! Tells an engine that is merely full from one that has failed.

use memchr::memmem;

use crate::message::http::ReplyHeader;
use crate::message::scan::Opening;

/// What vLLM, SGLang, llama.cpp and the gateways in front of them say with a 503.
const PHRASES: [&str; 11] = [
    "queue",
    "overload",
    "busy",
    "backlog",
    "waiting timeout",
    "higher priority",
    "at capacity",
    "too many",
    "slot",
    "concurren",
    "\nretry-after:",
];
const SEARCHED_BYTES: usize = 4 << 10;

/// The status that the engine means. It may send a stream's 200 before it has looked at the
/// request, and then gives its refusal as the first event. `body` is the reply's first piece.
pub(super) fn meant_status(header: &ReplyHeader, body: &[u8]) -> u16 {
    match (header.status == 200).then(|| Opening::of(body)) {
        Some(Opening::Error(status)) => status,
        _ => header.status,
    }
}

/// `status` is the one that is [meant](meant_status).
pub(super) fn is_overload(status: u16, header: &ReplyHeader, body: &[u8]) -> bool {
    let says_so = |text: &[u8]| {
        let text = searched(text).to_ascii_lowercase();
        PHRASES
            .iter()
            .any(|phrase| memmem::find(&text, phrase.as_bytes()).is_some())
    };
    match status {
        429 | 529 => true,
        503 => says_so(body) || says_so(&header.text),
        _ => false,
    }
}

fn searched(text: &[u8]) -> &[u8] {
    &text[..text.len().min(SEARCHED_BYTES)]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(status: u16, body: &str) -> (u16, bool) {
        let header = ReplyHeader::new(status, None, 0);
        let status = meant_status(&header, body.as_bytes());
        (status, is_overload(status, &header, body.as_bytes()))
    }

    #[test]
    fn engines_words_mean_the_same_in_a_reply_and_in_a_first_event() {
        for (code, message, is_busy) in [
            // vLLM
            (503, "The engine is currently busy and cannot accept", true),
            (503, "reached its prefill token backlog limit.", true),
            (500, "EngineCore encountered an issue.", false),
            // SGLang
            (503, "The request queue is full.", true),
            (503, "Request waiting timeout reached.", true),
            (503, "aborted by a higher priority request.", true),
            (503, "Request running timeout reached.", false),
            (503, "Using priority is disabled for this server.", false),
            // llama.cpp
            (503, "no slot available", true),
            (503, "Loading model", false),
            (400, "too many tokens", false),
        ] {
            let error = json!({"error": {"message": message, "code": code}});
            let stream = format!("data: {error}\n\ndata: [DONE]\n\n");
            assert_eq!(judge(code, &error.to_string()), (code, is_busy), "{error}");
            assert_eq!(judge(200, &stream), (code, is_busy), "{error}");
        }
    }

    #[test]
    fn only_an_error_with_a_status_overrules_a_200() {
        for body in [
            r#"data: {"text":"busy","error":{"code":503}}"#,
            r#"data: {"error":null,"text":"busy"}"#,
            r#"data: {"error":{"code":"busy"}}"#,
            r#"data: {"error":{"code":101}}"#,
            r#"data: {"error":{"code":503"#,
        ] {
            assert_eq!(judge(200, body), (200, false), "{body}");
        }
    }
}
