//! Follows a reply as it passes, and says what it has come to: content, a whole answer or a failure,
//! and its token counts. The verdict does not depend on where the pieces end.

mod body;
#[cfg(test)]
pub(crate) mod fuzz;
mod inflate;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::LazyLock;

pub(crate) use body::WHOLE_BYTES;
use body::{BodyWatch, Keeping};
use inflate::Inflater;
use memchr::memmem::Finder;
use otela_common::Usage;
use otela_common::dialect::{Api, Cause, Failure, Meaning, UsageReader};

use super::events::{Event, Reader};
use super::http::{Framing, ReplyHeader};
use super::members::Members;

static USAGE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\"usage\""));
/// A line that no blank line has followed yet is judged if it is no longer than this.
const LOOSE_LINE_BYTES: usize = 4 << 10;

/// How far a reply has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Silent,
    /// It has had a preamble.
    Announced,
    Answering,
    Done,
}

/// Follows one reply, which may be a stream of events or any other body.
#[derive(Default)]
pub(crate) struct ReplyWatch {
    /// `None` for a service whose words we do not know. Only its status can then be a failure.
    api: Option<Api>,
    /// The header's; zero until there is one.
    status: u16,
    says_retry_after: bool,
    /// Its request asked for an answer as a stream.
    is_for_stream: bool,
    stage: Stage,
    /// It is in the words of one of the APIs, which all mark their end.
    owes_an_end: bool,
    is_in_long_event: bool,
    /// The piece that is being read has had content.
    has_advanced: bool,
    content_events: u32,
    failure: Option<Failure>,
    reader: Reader,
    usage: UsageReader,
    /// Set within a response object that may have usage.
    members: Option<Box<Members>>,
    /// Under an error status, it only keeps the error.
    body: BodyWatch,
    inflater: Option<Box<Inflater>>,
}

impl ReplyWatch {
    /// For the reply to a request for `api`.
    pub(crate) fn new(api: Option<Api>) -> Self {
        Self {
            api,
            usage: UsageReader::new(api),
            ..Self::default()
        }
    }

    /// Call it before the first piece. `streams` is whether the request asked for a stream.
    pub(crate) fn begin(&mut self, header: &ReplyHeader, streams: bool) {
        self.status = header.status;
        let is_one_value = !streams || matches!(header.framing, Framing::Length(_));
        self.body.keeping = match self.api {
            Some(api) if api.generates() && is_one_value => Keeping::Whole,
            Some(api) if api.uses_tokens() => Keeping::Opening,
            _ => Keeping::Nothing,
        };
        self.body.lacks_length = !matches!(header.framing, Framing::Length(_));
        self.is_for_stream = !is_one_value;
        self.says_retry_after = header.status == 503 && header.value_of("retry-after").is_some();
        if header.is_encoded {
            self.inflater = Inflater::of(header.value_of("content-encoding").unwrap_or_default());
        }
    }

    /// Returns whether the piece has brought the answer forward.
    pub(crate) fn feed(&mut self, piece: &[u8], is_last: bool) -> bool {
        match self.inflater.as_mut().map(|it| it.inflate(piece)) {
            None => self.read(piece, is_last),
            Some(Some(plain)) => self.read(&plain, is_last),
            // Of what we cannot read, only the status says anything.
            Some(None) if self.status >= 400 => self.judge_error(b""),
            Some(None) => {
                self.let_pass();
                self.advance(Stage::Answering);
            }
        }
        mem::take(&mut self.has_advanced)
    }

    fn read(&mut self, piece: &[u8], is_last: bool) {
        match self.status {
            200..300 => {}
            400.. => return self.read_error(piece, is_last),
            _ => return,
        }
        let (mut reader, mut rest) = (mem::take(&mut self.reader), piece);
        while let Some(event) = reader.next(&mut rest) {
            self.see(event);
        }
        if reader.is_other_format() {
            self.read_body(piece, is_last);
        } else if let Some(event) = reader.unfinished() {
            self.see_unfinished(event, is_last || piece.ends_with(b"\n"));
            if is_last {
                self.count_event(event.data, true);
            }
        }
        if is_last
            && (reader.is_stream() || (self.is_for_stream && !reader.is_other_format()))
            && (self.stage == Stage::Silent || self.owes_an_end)
            && self.api.is_some_and(Api::generates)
        {
            self.take(Meaning::Error(Failure::ABORTED));
        }
        self.reader = reader;
    }

    fn see(&mut self, event: Event<'_>) {
        self.count_event(event.data, event.is_last);
        let is_later_part = mem::replace(&mut self.is_in_long_event, !event.is_last);
        if !is_later_part {
            let meaning = self.judge(event.name, event.data);
            let is_content = matches!(meaning, Meaning::Content);
            self.content_events = self.content_events.wrapping_add(is_content.into());
        }
    }

    #[inline]
    fn count_event(&mut self, data: &[u8], is_last: bool) {
        match self.api {
            Some(Api::Responses) => self.count_response(b"data:", data, is_last),
            _ => self.usage.feed_event(data, is_last),
        }
    }

    /// A response repeats its client's tools and metadata, before its usage or after it. `start` is
    /// what has come before the first part of this JSON.
    #[inline(never)]
    fn count_response(&mut self, mut start: &[u8], mut part: &[u8], is_last: bool) {
        if self.members.is_none() && is_last && USAGE.find(part).is_none() {
            return;
        }
        let members = self.members.get_or_insert_with(|| {
            let mut members = Box::<Members>::default();
            members.next(&mut start);
            members
        });
        while let Some(member) = members.next(&mut part) {
            (member.json("usage")).inspect(|usage| self.usage.feed(usage, true));
        }
        self.members.take_if(|_| is_last);
    }

    /// Some engines leave out the blank line after an event. Judging one twice changes nothing.
    fn see_unfinished(&mut self, event: Event<'_>, has_whole_line: bool) {
        let tail = &event.data[event.data.len().saturating_sub(LOOSE_LINE_BYTES)..];
        let line = tail.rsplit(|byte| *byte == b'\n').next().unwrap_or(tail);
        let is_json = || serde_json::from_slice::<serde_json::Value>(line).is_ok();
        let can_be_judged = match event.data.trim_ascii_start() {
            [] => false,
            _ if line == b"[DONE]" => true,
            [b'{' | b'[', ..] => has_whole_line && line.starts_with(b"{") && is_json(),
            _ => event.name.is_empty() || has_whole_line,
        };
        if can_be_judged && !self.is_in_long_event {
            self.judge(event.name, line);
        }
    }

    fn judge(&mut self, name: &[u8], data: &[u8]) -> Meaning {
        let is_unanswered = |api: Api| !self.has_content() && api.ends_unanswered(data);
        let meaning = match Meaning::of(name, data) {
            Meaning::End if self.api.is_some_and(is_unanswered) => Meaning::Error(Failure::ABORTED),
            Meaning::Content if self.stage != Stage::Answering => {
                self.owes_an_end |= self.api.is_some_and(|api| api.promises_an_end(data));
                Meaning::Content
            }
            meaning => meaning,
        };
        self.take(meaning);
        meaning
    }

    fn take(&mut self, meaning: Meaning) {
        match meaning {
            Meaning::Ping | Meaning::Usage => {}
            Meaning::Preamble if self.stage == Stage::Silent => {
                (self.stage, self.owes_an_end) = (Stage::Announced, true);
            }
            Meaning::Preamble => {}
            Meaning::Content => self.advance(Stage::Answering),
            Meaning::End => {
                self.owes_an_end = false;
                self.advance(Stage::Done);
            }
            // A stored response that is read again may well have failed, but the reading has not.
            Meaning::Error(_) if matches!(self.api, None | Some(Api::Stored)) => {
                self.advance(Stage::Done);
            }
            Meaning::Error(failure) => _ = self.failure.get_or_insert(failure),
        }
    }

    fn advance(&mut self, stage: Stage) {
        if self.failure.is_none() {
            (self.stage, self.has_advanced) = (stage, true);
        }
    }

    fn read_body(&mut self, piece: &[u8], is_last: bool) {
        match self.api {
            Some(Api::Responses) => self.count_response(b"", piece, is_last),
            _ => self.usage.feed(piece, is_last),
        }
        let failure = self.api.and_then(|api| self.body.feed(api, piece, is_last));
        self.failure = self.failure.or(failure);
        if !self.body.is_undecided() {
            self.advance(Stage::Answering);
        }
    }

    fn read_error(&mut self, piece: &[u8], is_last: bool) {
        if self.failure.is_some() {
            return;
        }
        let room = Failure::READ_BYTES - self.body.kept.len();
        self.body.kept.put(&piece[..piece.len().min(room)]);
        // Another service's reply is not held back, so its first piece must do.
        if is_last || piece.len() >= room || self.api.is_none() {
            let body = mem::take(&mut self.body.kept);
            self.judge_error(&body);
        }
    }

    fn judge_error(&mut self, body: &[u8]) {
        let mut failure = Failure::of(self.status, body);
        if self.says_retry_after && failure.cause == Cause::Engine {
            failure.cause = Cause::Overload;
        }
        self.failure.get_or_insert(failure);
    }

    /// The reply is being passed on, so no more of it is kept to be judged whole.
    pub(crate) fn let_pass(&mut self) {
        if self.status >= 400 {
            self.read_error(b"", true);
        }
        self.body.let_pass();
    }

    /// What it holds of the reply.
    pub(crate) fn kept_bytes(&self) -> usize {
        self.body.kept.len()
    }

    pub(crate) fn api(&self) -> Option<Api> {
        self.api
    }

    /// What the engine meant by the reply, whatever its header said; zero until it has begun.
    pub(crate) fn status(&self) -> u16 {
        self.failure.map_or(self.status, |failure| failure.status)
    }

    /// The first that the reply has shown.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Whether the answer has begun. In a body that we do not know, any byte is content.
    pub(crate) fn has_content(&self) -> bool {
        matches!(self.stage, Stage::Answering | Stage::Done)
    }

    /// Engines send about one token in each.
    pub(crate) fn content_events(&self) -> u32 {
        self.content_events
    }

    /// Whether it is a stream of events.
    pub(crate) fn is_stream(&self) -> bool {
        self.reader.is_stream()
    }

    /// Whether it has had a preamble, and nothing more.
    pub(crate) fn is_only_announced(&self) -> bool {
        self.stage == Stage::Announced
    }

    /// Whether it may yet turn out to be a failure that another engine could make good.
    pub(crate) fn is_undecided(&self) -> bool {
        self.api.is_some()
            && self.failure.is_none()
            && !self.has_content()
            && matches!(self.status, 200..300 | 400..)
    }

    /// Whether the client has all that it will get, and may hang up: the last event, or an error.
    pub(crate) fn is_done(&self) -> bool {
        self.stage == Stage::Done || self.failure.is_some()
    }

    /// The tokens that the reply has reported so far, if they were used for its request.
    pub(crate) fn usage(&self) -> Option<Usage> {
        self.usage.usage().filter(|_| self.uses_tokens())
    }

    /// Whether its content is an engine's work. A count of tokens or a stored response can come
    /// from an engine whose core hangs.
    pub(crate) fn uses_tokens(&self) -> bool {
        self.api.is_none_or(Api::uses_tokens)
    }
}
