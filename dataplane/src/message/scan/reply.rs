//! What a successful reply's body shows as it passes: an error in place of its first event, its
//! first token, its token counts, and its last event.

use otela_common::Usage;
use serde_json::Value;

use super::token::{TokenWatch, has_output};
use super::usage::{UsageWatch, mentions_tokens};
use crate::message::events::Reader;

/// OpenAI's clients hang up when they have read this event, without waiting for the body's end.
const LAST_EVENT: &[u8] = b"[DONE]";
const ERROR_START: &[u8] = br#"{"error""#;
/// A stream's start is looked at this far for an error.
const OPENING_BYTES: usize = 4 << 10;
/// Longer than a key of output with the start of its value.
const KEY_BYTES: usize = 32;

/// Follows one reply, which may be a stream of events or any other body.
#[derive(Debug, Default)]
pub(crate) struct ReplyWatch {
    reader: Reader,
    tokens: TokenWatch,
    usage: UsageWatch,
    is_done: bool,
}

impl ReplyWatch {
    pub(crate) fn feed(&mut self, piece: &[u8], is_last: bool) {
        let is_plain_output = self.tokens.has_token
            && !self.reader.is_other_format()
            && !piece.trim_ascii_end().ends_with(LAST_EVENT)
            && !mentions_tokens(piece);
        if is_plain_output && !self.is_done && self.reader.skip(piece) {
            return;
        }
        let mut rest = piece;
        while let Some(event) = self.reader.next(&mut rest) {
            self.tokens.see(event);
            self.usage.feed(event.data, event.is_last);
            self.is_done = event.data == LAST_EVENT;
        }
        if self.reader.is_other_format() {
            self.tokens.has_token = true;
            self.usage.feed(piece, is_last);
        } else if let Some(data) = self.reader.unfinished() {
            // Some engines leave out the blank line after an event.
            let new = &data[data.len().saturating_sub(piece.len() + KEY_BYTES)..];
            self.tokens.has_token = self.tokens.has_token || has_output(new);
            if is_last {
                self.usage.feed(data, true);
            }
        }
    }

    /// Whether output has begun. In a body that is no stream of events, any byte is output.
    pub(crate) fn has_token(&self) -> bool {
        self.tokens.has_token
    }

    /// What the reply has reported so far.
    pub(crate) fn usage(&self) -> Option<Usage> {
        Some(self.usage.usage).filter(|usage| *usage != Usage::default())
    }

    /// Whether the latest event says that the stream is complete.
    pub(crate) fn is_done(&self) -> bool {
        self.is_done
    }
}

/// How a reply with status 200 begins. An engine may send that before it has looked at the
/// request, and then gives its refusal as the first event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// With an error that has this status.
    Error(u16),
    /// With a part of an event that may yet be such an error.
    Undecided,
    Other,
}

impl Opening {
    /// `start` is all that has come of the body.
    pub(crate) fn of(start: &[u8]) -> Self {
        if let [b'{', ..] = start {
            return Self::Other;
        }
        let (mut reader, mut rest) = (Reader::default(), &start[..start.len().min(OPENING_BYTES)]);
        if let Some(event) = reader.next(&mut rest) {
            return error_status(event.data).map_or(Self::Other, Self::Error);
        }
        let Some(data) = reader.unfinished() else {
            return Self::Other;
        };
        let may_be_error = data
            .trim_ascii_start()
            .iter()
            .zip(ERROR_START)
            .all(|(a, b)| a == b);
        match error_status(data) {
            Some(status) => Self::Error(status),
            None if may_be_error && start.len() < OPENING_BYTES => Self::Undecided,
            None => Self::Other,
        }
    }
}

fn error_status(data: &[u8]) -> Option<u16> {
    let data = Some(data.trim_ascii_start()).filter(|data| data.starts_with(ERROR_START))?;
    let mut values = serde_json::Deserializer::from_slice(data).into_iter::<Value>();
    let code = values.next()?.ok()?["error"]["code"].as_u64()?;
    (400..600).contains(&code).then_some(code as u16)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::splits;

    const USAGE: Usage = Usage {
        prompt: 120,
        completion: 34,
        cached: 64,
    };

    fn watched<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> ReplyWatch {
        let mut watch = ReplyWatch::default();
        pieces
            .into_iter()
            .for_each(|piece| watch.feed(piece, false));
        watch
    }

    #[test]
    fn counts_are_found_wherever_the_reply_is_split_and_not_in_its_text() {
        let chat = r#"{"choices":[{"text":"\"prompt_tokens\":9,"}],"usage":{"prompt_tokens": 120,
            "completion_tokens":34,"total_tokens":154,"prompt_tokens_details":{"cached_tokens":64}}}"#;
        let messages = "data: {\"text\":\"a\"}\n\ndata: {\"usage\":{\"input_tokens\":120,\"output_tokens\":1,\
            \"cache_read_input_tokens\":64}}\n\ndata: {\"max_output_tokens\":7,\"output_tokens\":34}\n\n\
            : \"output_tokens\":1,\n\n";
        let responses = "data: {\"response\":{\"max_output_tokens\":7,\"usage\":{\"input_tokens\":\ndata: 120,\
            \"input_tokens_details\":{\"cached_tokens\":64,\"cache_write_tokens\":5},\"output_tokens\":34,\
            \"output_tokens_details\":{\"reasoning_tokens\":8},\"total_tokens\":154}}}";
        for body in [chat, messages, responses] {
            for end in ["\n", "\r\n", "\r"] {
                for pieces in splits(body.replace('\n', end).as_bytes()) {
                    let mut watch = watched(pieces.clone());
                    watch.feed(b"", true);
                    assert_eq!(watch.usage(), Some(USAGE), "{pieces:?}");
                }
            }
        }
    }

    #[test]
    fn counts_are_found_between_the_parts_of_a_long_event() {
        let counts = r#""input_tokens":120,"output_tokens":34,"cached_tokens":64}"#;
        for short in 0..counts.len() {
            let padding = " ".repeat(crate::message::events::PART_BYTES - short);
            let event = format!("data: {padding}{counts}\n\n");
            assert_eq!(watched([event.as_bytes()]).usage(), Some(USAGE), "{short}");
        }
    }

    #[test]
    fn the_first_token_and_the_last_event_do_not_depend_on_the_pieces() {
        let preamble = "data: {\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}\n\n".to_owned()
            + &"event: ping\ndata: {}\n\n".repeat(8);
        let token = format!("{preamble}data: {{\"delta\":{{\"content\":\"a\"}}}}\n\n");
        let done = format!("{token}data: [DONE]\n\n");
        for (body, expected) in [
            (preamble, (false, false)),
            (token, (true, false)),
            (done, (true, true)),
        ] {
            for end in ["\n", "\r\n", "\r"] {
                for pieces in splits(body.replace('\n', end).as_bytes()) {
                    let watch = watched(pieces.clone());
                    assert_eq!((watch.has_token(), watch.is_done()), expected, "{pieces:?}");
                }
            }
        }
    }

    #[test]
    fn an_opening_error_is_waited_for_and_nothing_else_is() {
        let error = "data:{\"error\":{\"code\":503}}";
        for before in ["", "\u{feff}", ": hello\r\n\r\n", "event: error\r"] {
            let body = format!("{before}{error}");
            for length in before.len() + 1..body.len() {
                assert_eq!(Opening::of(&body.as_bytes()[..length]), Opening::Undecided);
            }
            assert_eq!(Opening::of(body.as_bytes()), Opening::Error(503));
        }
        let endless = format!("data: {{\"error\":\"{}", "a".repeat(OPENING_BYTES));
        for start in [
            "",
            ": ping\n\n",
            ": pi",
            "data: {\"id",
            "data: {}\n\n",
            "{\"error\"",
            &endless,
        ] {
            assert_eq!(Opening::of(start.as_bytes()), Opening::Other, "{start}");
        }
    }
}
