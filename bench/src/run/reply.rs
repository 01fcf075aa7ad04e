//! Reads a completion, streamed or whole, from bytes that arrive in any pieces.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::outcome::{Cause, Failure, Outcome, Usage};
use super::workload::MAX_TOKENS;

const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    #[serde(default)]
    usage: Value,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    #[serde(default)]
    delta: Value,
    finish_reason: Option<String>,
}

impl Choice {
    /// An event that only announces a role is no token. Reasoning and tool calls are.
    fn has_content(&self) -> bool {
        let texts =
            ["content", "reasoning_content", "reasoning"].map(|field| self.delta[field].as_str());
        texts
            .into_iter()
            .chain([self.text.as_deref()])
            .flatten()
            .any(|text| !text.is_empty())
            || self.delta["tool_calls"].get(0).is_some()
    }
}

#[derive(Default)]
pub(super) struct Reader {
    streamed: bool,
    line: Vec<u8>,
    after_carriage_return: bool,
    /// The data of the event so far, or the whole of a plain reply.
    data: Vec<u8>,
    has_finish_reason: bool,
    has_done: bool,
}

impl Reader {
    pub(super) fn new(streamed: bool) -> Self {
        Self {
            streamed,
            ..Self::default()
        }
    }

    pub(super) fn handle_bytes(
        &mut self,
        mut bytes: &[u8],
        now: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        if self.line.len() + self.data.len() + bytes.len() > MAX_EVENT_BYTES
            || outcome.token_times.len() > MAX_TOKENS as usize
        {
            return Err(Failure::new(
                Cause::Malformed,
                "far longer than any completion",
            ));
        }
        if !self.streamed {
            self.data.extend_from_slice(bytes);
            return Ok(());
        }
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            self.line.extend_from_slice(&bytes[..end]);
            let rest_of_crlf =
                self.after_carriage_return && self.line.is_empty() && bytes[end] == b'\n';
            self.after_carriage_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            if !rest_of_crlf {
                self.handle_line(now, outcome)?;
            }
        }
        self.line.extend_from_slice(bytes);
        Ok(())
    }

    /// The body has ended as HTTP promised. A proxy can do that to half a stream, so the content must agree.
    pub(super) fn handle_end(mut self, outcome: &mut Outcome) -> Result<(), Failure> {
        if !self.streamed {
            let chunk = parse(&self.data, outcome)?;
            return chunk
                .choices
                .filter(|choices| !choices.is_empty())
                .map(drop)
                .ok_or_else(|| Failure::new(Cause::Malformed, &self.data));
        }
        self.data.append(&mut self.line);
        let has_done = self.has_done || self.data.trim_ascii().ends_with(b"[DONE]");
        if self.has_finish_reason || has_done && outcome.first_token().is_some() {
            return Ok(());
        }
        if has_done {
            return Err(Failure::new(
                Cause::Malformed,
                "the stream had no content and no finish_reason",
            ));
        }
        Err(Failure::new(
            Cause::Cut,
            "the stream ended with no finish_reason and no [DONE]",
        ))
    }

    fn handle_line(&mut self, now: Duration, outcome: &mut Outcome) -> Result<(), Failure> {
        if let Some(data) = self.line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(error) = self.line.strip_prefix(b"error:") {
            return Err(Failure::new(Cause::ErrorEvent, error));
        } else if self.line.is_empty() {
            self.handle_event(now, outcome)?;
            self.data.clear();
        }
        self.line.clear();
        Ok(())
    }

    fn handle_event(&mut self, now: Duration, outcome: &mut Outcome) -> Result<(), Failure> {
        match self.data.trim_ascii() {
            b"" => {}
            b"[DONE]" => self.has_done = true,
            data => {
                let choices = parse(data, outcome)?.choices.unwrap_or_default();
                if choices.iter().any(Choice::has_content) {
                    outcome.token_times.push(now);
                }
                for reason in choices
                    .iter()
                    .filter_map(|choice| choice.finish_reason.as_deref())
                {
                    if matches!(reason, "abort" | "error") {
                        return Err(Failure::new(
                            Cause::Cut,
                            format!("finish_reason was {reason}"),
                        ));
                    }
                    self.has_finish_reason |= !reason.is_empty();
                }
            }
        }
        Ok(())
    }
}

fn parse(data: &[u8], outcome: &mut Outcome) -> Result<Chunk, Failure> {
    let chunk: Chunk =
        serde_json::from_slice(data).map_err(|_| Failure::new(Cause::Malformed, data))?;
    if let Some(error) = &chunk.error {
        return Err(Failure::new(Cause::ErrorEvent, error.to_string()));
    }
    if chunk.usage.is_object() {
        let count = |path| u32::try_from(chunk.usage.pointer(path)?.as_u64()?).ok();
        outcome.usage = Usage {
            prompt: count("/prompt_tokens"),
            cached: count("/prompt_tokens_details/cached_tokens"),
            output: count("/completion_tokens"),
        };
    }
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLE: &str =
        "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
    const TOKEN: &str =
        "data: {\"choices\":[{\"delta\":{\"content\":\"é\"},\ndata: \"finish_reason\":null}]}\n\n";
    const FINISH: &str =
        "data:{\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}],\"usage\":null}\n\n";
    const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":5,\
                         \"prompt_tokens_details\":{\"cached_tokens\":4}}}\n\n";

    /// Piece `n` arrives after `n` seconds.
    fn read<T: AsRef<[u8]>>(
        streamed: bool,
        pieces: impl IntoIterator<Item = T>,
    ) -> Result<Outcome, Cause> {
        let (mut reader, mut outcome) = (Reader::new(streamed), Outcome::default());
        for (piece, second) in pieces.into_iter().zip(0..) {
            let now = Duration::from_secs(second);
            reader
                .handle_bytes(piece.as_ref(), now, &mut outcome)
                .map_err(|failure| failure.cause)?;
        }
        reader
            .handle_end(&mut outcome)
            .map_err(|failure| failure.cause)?;
        Ok(outcome)
    }

    #[test]
    fn the_first_token_is_the_first_event_with_content() {
        let outcome = read(true, [": ping\n\n", ROLE, TOKEN, "", TOKEN, FINISH, USAGE]).unwrap();
        assert_eq!(outcome.first_token(), Some(Duration::from_secs(2)));
        assert_eq!(outcome.per_token(), Some(Duration::from_millis(500)));
        assert_eq!(
            outcome.usage,
            Usage {
                prompt: Some(9),
                cached: Some(4),
                output: Some(5)
            }
        );
    }

    #[test]
    fn line_endings_and_splits_make_no_difference() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = [ROLE, TOKEN, TOKEN, USAGE, "data: [DONE]\n"]
                .concat()
                .replace('\n', ending);
            for size in 1..=stream.len() {
                let outcome = read(true, stream.as_bytes().chunks(size)).unwrap();
                assert_eq!(
                    (outcome.token_times.len(), outcome.usage.output),
                    (2, Some(5))
                );
            }
        }
    }

    #[test]
    fn a_stream_that_stops_anywhere_before_its_finish_is_cut() {
        let stream = [ROLE, TOKEN, FINISH].concat();
        for length in 0..stream.len() {
            assert_eq!(
                read(true, [&stream.as_bytes()[..length]]).unwrap_err(),
                Cause::Cut
            );
        }
    }

    #[test]
    fn errors_under_status_200_are_errors() {
        let done = "data: [DONE]\n\n";
        assert_eq!(
            read(
                true,
                [TOKEN, "data: {\"error\":{\"message\":\"x\"}}\n\n", done]
            )
            .unwrap_err(),
            Cause::ErrorEvent
        );
        assert_eq!(
            read(true, [TOKEN, &FINISH.replace("stop", "abort"), done]).unwrap_err(),
            Cause::Cut
        );
        assert_eq!(
            read(true, ["data: <html>\n\n", done]).unwrap_err(),
            Cause::Malformed
        );
        assert_eq!(read(false, ["{}"]).unwrap_err(), Cause::Malformed);
        let whole = USAGE.replace("[]", r#"[{"text":"x"}]"#);
        assert_eq!(
            read(false, [&whole[5..20], &whole[20..]])
                .unwrap()
                .output_tokens(),
            5
        );
    }

    #[test]
    fn a_reply_with_no_content_and_no_finish_reason_is_malformed() {
        for done in ["data: [DONE]\n\n", "data: [DONE]"] {
            for before in ["", ROLE, USAGE] {
                assert_eq!(read(true, [before, done]).unwrap_err(), Cause::Malformed);
            }
            assert_eq!(read(true, [FINISH, done]).unwrap().first_token(), None);
        }
        assert_eq!(read(false, [&USAGE[5..]]).unwrap_err(), Cause::Malformed);
    }
}
