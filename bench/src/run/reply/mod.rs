//! Reads a reply of any API, streamed or whole, from bytes that arrive in any pieces.

mod chat;
mod embeddings;
mod events;
mod messages;
mod piece;
mod responses;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::api::Api;
use super::outcome::{Cause, Failure, Outcome};
use super::shape::MAX_TOKENS;
use events::{Event, Events};
use piece::Piece;

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_EMBEDDINGS_BYTES: usize = 256 << 20;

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
        let most = match outcome.asked.api {
            Api::Embeddings => MAX_EMBEDDINGS_BYTES,
            _ => MAX_EVENT_BYTES,
        };
        if outcome.answer.len().max(buffered + bytes.len()) > most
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
            let is_whole = parse(&self.plain, false, outcome)?.ends;
            let malformed = || Failure::new(Cause::Malformed, &self.plain);
            return is_whole.then_some(()).ok_or_else(malformed);
        };
        let last = events.unfinished();
        if last.name == b"error" {
            return Err(Failure::new(Cause::ErrorEvent, &last.data));
        }
        let is_chat = matches!(outcome.asked.api, Api::Chat | Api::Completions);
        let has_done = is_chat && (self.has_done || last.data.trim_ascii() == b"[DONE]");
        if self.has_finish_reason || has_done && outcome.first_token().is_some() {
            return Ok(());
        }
        if has_done {
            return Err(Failure::new(
                Cause::Malformed,
                "the stream had no content and no finish_reason",
            ));
        }
        let detail = match outcome.asked.api {
            Api::Messages => "the stream ended with no stop_reason",
            Api::Responses => "the stream ended with no response.completed",
            _ => "the stream ended with no finish_reason and no [DONE]",
        };
        Err(Failure::new(Cause::Cut, detail))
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
                let piece = parse(data, true, outcome)?;
                if piece.size > 0 {
                    if outcome.token_times.is_empty() {
                        outcome.first_size = piece.size;
                    }
                    outcome.size += piece.size;
                    outcome.token_times.push(now);
                }
                outcome.showed_reasoning |= piece.has_reasoning;
                self.has_finish_reason |= piece.ends;
            }
        }
        Ok(())
    }
}

/// An event or a plain reply, unless it reports a failure. Its usage and its answer go into `outcome`.
fn parse(data: &[u8], is_event: bool, outcome: &mut Outcome) -> Result<Piece, Failure> {
    let usage = &mut outcome.usage;
    let piece = match outcome.asked.api {
        Api::Chat | Api::Completions => chat::read(data, is_event, usage),
        Api::Messages => messages::read(data, usage),
        Api::Responses => responses::read(data, usage),
        Api::Embeddings => embeddings::read(data, usage),
    }?;
    outcome.answer += &piece.answer;
    Ok(piece)
}
