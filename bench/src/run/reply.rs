//! Reads a completion, streamed or whole, from bytes that arrive in any pieces.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::events::{Event, Events};
use super::outcome::{Cause, Failure, Outcome, Usage};
use super::workload::MAX_TOKENS;

const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
struct Chunk {
    #[serde(default)]
    object: Value,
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
    /// An event that only announces a role is no token. Reasoning, refusals and tool calls are.
    fn has_content(&self) -> bool {
        self.text.as_ref().is_some_and(|text| !text.is_empty())
            || self.has_text_in(["content", "refusal"])
            || self.has_reasoning()
            || self.delta["tool_calls"].get(0).is_some()
            || self.delta["function_call"].is_object()
    }

    fn has_reasoning(&self) -> bool {
        self.has_text_in(["reasoning_content", "reasoning"])
    }

    fn has_text_in(&self, fields: [&str; 2]) -> bool {
        let mut texts = fields.iter().filter_map(|field| self.delta[field].as_str());
        texts.any(|text| !text.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Reader {
    /// Absent for a plain reply.
    events: Option<Events>,
    plain: Vec<u8>,
    has_finish_reason: bool,
    has_done: bool,
}

impl Reader {
    pub(super) fn new(streamed: bool) -> Self {
        Self {
            events: streamed.then(Events::default),
            ..Self::default()
        }
    }

    pub(super) fn handle_bytes(
        &mut self,
        mut bytes: &[u8],
        now: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        let buffered = self.plain.len() + self.events.as_ref().map_or(0, Events::buffered_bytes);
        if buffered + bytes.len() > MAX_EVENT_BYTES
            || outcome.token_times.len() > MAX_TOKENS as usize
        {
            return Err(Failure::new(
                Cause::Malformed,
                "far longer than any completion",
            ));
        }
        while let Some(event) = self.events.as_mut().and_then(|it| it.next(&mut bytes)) {
            self.handle_event(&event, now, outcome)?;
        }
        self.plain.extend_from_slice(bytes);
        Ok(())
    }

    /// The body has ended as HTTP promised. A proxy can do that to half a stream, so the content must agree.
    pub(super) fn handle_end(self, outcome: &mut Outcome) -> Result<(), Failure> {
        let Some(events) = self.events else {
            return match parse(&self.plain, outcome)?[..] {
                [] => Err(Failure::new(Cause::Malformed, &self.plain)),
                _ => Ok(()),
            };
        };
        let last = events.unfinished();
        if last.name == b"error" {
            return Err(Failure::new(Cause::ErrorEvent, &last.data));
        }
        let has_done = self.has_done || last.data.trim_ascii() == b"[DONE]";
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

    fn handle_event(
        &mut self,
        event: &Event,
        now: Duration,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        match (&event.name[..], event.data.trim_ascii()) {
            (b"error", data) => return Err(Failure::new(Cause::ErrorEvent, data)),
            (b"ping", _) | (_, b"") => {}
            (_, b"[DONE]") => self.has_done = true,
            (_, data) => {
                let choices = parse(data, outcome)?;
                if choices.iter().any(Choice::has_content) {
                    outcome.token_times.push(now);
                }
                outcome.showed_reasoning |= choices.iter().any(Choice::has_reasoning);
                self.has_finish_reason |= finish_reasons(&choices).any(|it| !it.is_empty());
            }
        }
        Ok(())
    }
}

fn finish_reasons(choices: &[Choice]) -> impl Iterator<Item = &str> {
    choices.iter().filter_map(|it| it.finish_reason.as_deref())
}

/// The choices of an event or a plain reply, unless it reports a failure. Its usage goes into `outcome`.
fn parse(data: &[u8], outcome: &mut Outcome) -> Result<Vec<Choice>, Failure> {
    let chunk: Chunk =
        serde_json::from_slice(data).map_err(|_| Failure::new(Cause::Malformed, data))?;
    // SGLang, and vLLM in older releases, write an error's fields at the top.
    if chunk.object == "error" {
        return Err(Failure::new(Cause::ErrorEvent, data));
    }
    if let Some(error) = &chunk.error {
        return Err(Failure::new(Cause::ErrorEvent, error.to_string()));
    }
    if chunk.usage.is_object() {
        let count = |path| u32::try_from(chunk.usage.pointer(path)?.as_u64()?).ok();
        outcome.usage = Usage {
            prompt: count("/prompt_tokens"),
            cached: count("/prompt_tokens_details/cached_tokens"),
            output: count("/completion_tokens"),
            reasoning: count("/completion_tokens_details/reasoning_tokens"),
        };
    }
    let choices = chunk.choices.unwrap_or_default();
    if let Some(reason) = finish_reasons(&choices).find(|it| matches!(*it, "abort" | "error")) {
        let detail = format!("finish_reason was {reason}");
        return Err(Failure::new(Cause::Cut, detail));
    }
    Ok(choices)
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
    ) -> Result<Outcome, Failure> {
        let (mut reader, mut outcome) = (Reader::new(streamed), Outcome::default());
        for (piece, second) in pieces.into_iter().zip(0..) {
            let now = Duration::from_secs(second);
            reader.handle_bytes(piece.as_ref(), now, &mut outcome)?;
        }
        reader.handle_end(&mut outcome)?;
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
                output: Some(5),
                reasoning: None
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
                read(true, [&stream.as_bytes()[..length]])
                    .unwrap_err()
                    .cause,
                Cause::Cut
            );
        }
    }

    #[test]
    fn under_status_200_only_a_completion_succeeds() {
        let aborted = FINISH.replace("stop", "abort");
        for done in ["data: [DONE]\n\n", "data: [DONE]"] {
            for (before, cause) in [
                (&*(TOKEN.to_owned() + &aborted), Cause::Cut),
                ("data: <html>\n\n", Cause::Malformed),
                ("", Cause::Malformed),
                (ROLE, Cause::Malformed),
                (USAGE, Cause::Malformed),
            ] {
                assert_eq!(read(true, [before, done]).unwrap_err().cause, cause);
            }
            assert_eq!(read(true, [FINISH, done]).unwrap().first_token(), None);
        }
        for (reply, cause) in [
            ("{}", Cause::Malformed),
            (&USAGE[5..], Cause::Malformed),
            (&aborted[5..], Cause::Cut),
        ] {
            assert_eq!(read(false, [reply]).unwrap_err().cause, cause);
        }
        let whole = USAGE.replace("[]", r#"[{"text":"x"}]"#);
        let outcome = read(false, [&whole[5..20], &whole[20..]]).unwrap();
        assert_eq!(outcome.output_tokens(), 5);
    }

    #[test]
    fn each_engines_way_of_failing_is_an_error_with_its_message() {
        for (streamed, reply) in [
            (true, "error: {\"code\":500,\"message\":\"full\"}\n\n"),
            (true, "error: {\"code\":500,\"message\":\"full\"}"),
            (true, "data: {\"error\":{\"message\":\"full\"}}\n\n"),
            (true, "event: error\ndata: {\"message\":\"full\"}\n\n"),
            (
                true,
                "data: {\"object\":\"error\",\"message\":\"full\"}\n\n",
            ),
            (false, r#"{"object":"error","message":"full"}"#),
        ] {
            let failure = read(streamed, [reply]).unwrap_err();
            assert_eq!(failure.cause, Cause::ErrorEvent, "{reply}");
            assert!(failure.detail.contains("full"), "{reply}");
        }
    }

    #[test]
    fn a_byte_order_mark_and_pings_make_no_difference() {
        let ping = "event: ping\ndata: 2023-04-16 12:00:00\n\n:\n\n";
        let stream = ["\u{FEFF}", TOKEN, ping, TOKEN, FINISH].concat();
        let outcome = read(true, stream.as_bytes().chunks(2)).unwrap();
        assert_eq!(outcome.token_times.len(), 2);
    }

    fn event(delta: &str) -> String {
        format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n")
    }

    #[test]
    fn whatever_the_model_wrote_is_content() {
        for (delta, tokens) in [
            (r#"{"reasoning":"x"}"#, 1),
            (r#"{"reasoning_content":"x","content":null}"#, 1),
            (r#"{"refusal":"x"}"#, 1),
            (r#"{"tool_calls":[{"index":0}]}"#, 1),
            (r#"{"function_call":{"arguments":"x"}}"#, 1),
            (r#"{"content":null,"refusal":null,"tool_calls":[]}"#, 0),
        ] {
            let outcome = read(true, [&event(delta), FINISH]).unwrap();
            assert_eq!(outcome.token_times.len(), tokens, "{delta}");
        }
    }

    #[test]
    fn reasoning_that_was_not_sent_does_not_speed_up_the_tokens_that_were() {
        let usage = "data: {\"usage\":{\"completion_tokens\":11,\
                     \"completion_tokens_details\":{\"reasoning_tokens\":8}}}\n\n";
        for (first, millis) in [(r#"{"content":"x"}"#, 500), (r#"{"reasoning":"x"}"#, 100)] {
            let outcome = read(true, [&event(first), TOKEN, FINISH, usage]).unwrap();
            assert_eq!(outcome.per_token(), Some(Duration::from_millis(millis)));
            assert_eq!(outcome.output_tokens(), 11);
        }
    }
}
