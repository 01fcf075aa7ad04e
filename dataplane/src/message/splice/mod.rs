//! Makes one stream out of several legs, each of which is a reply from another engine. It does no
//! I/O and reads no clock.
//!
//! A [`Splice`] passes on whole events, and notes what they say. When a leg breaks, it gives the
//! [`Cut`], from which the next request is made. If that leg's [`Opening`] is right it is joined,
//! and its events are rewritten. The first leg's bytes are never changed.

mod cut;
mod event;
mod opening;
mod pattern;
mod seam;
mod sent;
#[cfg(test)]
pub(crate) mod tests;

use std::mem;

pub(crate) use cut::Cut;
use event::Event;
pub(crate) use opening::Opening;
use otela_common::dialect::resume::{Kind, Obstacle, Resumable};
use otela_common::dialect::{Api, Cause, Failure};
use pattern::Pattern;
use seam::Seam;
pub(crate) use sent::Transcript;
use sent::{REASONING, Sent, Stage, TEXT, ends_blank};

use super::Piece;
use crate::rt::Buf;

/// The last event of a response has its whole text, and its request's tools.
const MAX_HELD_BYTES: usize = 4 << 20;
const MAX_HELD_EVENTS: usize = 4;
/// White space waits for a word through so many events at most.
const MAX_LOOKAHEAD: usize = 8;

/// One stream to a client.
pub(crate) struct Splice {
    api: Api,
    sent: Sent,
    leg: Leg,
    /// Counts the events that were no pings.
    progress: u64,
}

/// The reply that is being read.
#[derive(Default)]
struct Leg {
    /// `None` in the first.
    seam: Option<Box<Seam>>,
    usual: Option<Usual>,
    /// The start of an event, and before it any that [wait for a word](Splice::waits_for_word).
    /// After a failure, that event and all behind it.
    unread: Vec<u8>,
    /// Events that end the answer. They wait until it is known that the engine has not given up,
    /// and that the token counts will come.
    held: Vec<Event>,
    failure: Option<Failure>,
    has_ended: bool,
    /// Its bytes cannot be taken apart into events.
    is_unreadable: bool,
}

/// What the leg's events of plain text look like.
struct Usual {
    pattern: Pattern,
    /// What they look like for the client, if that is different.
    rewritten: Option<Pattern>,
    field: usize,
}

/// What is to follow a leg that has broken.
pub(crate) enum Sequel {
    /// The answer is whole, and these bytes end its stream.
    End(Buf),
    Leg(Box<Cut>),
}

impl Splice {
    /// `api` must be one that generates.
    pub(crate) fn new(api: Api) -> Self {
        Self {
            api,
            sent: Sent::default(),
            leg: Leg::default(),
            progress: 0,
        }
    }

    /// Takes the leg's next piece, and returns what the client is to get now, which may be nothing.
    /// It must not be called while there is a [`failure`](Self::failure).
    #[inline]
    pub(crate) fn feed(&mut self, piece: Piece, transcript: &mut Transcript) -> Buf {
        let (mut rest, leg) = (&piece.data[..], &self.leg);
        if leg.seam.is_none() && leg.unread.is_empty() && leg.held.is_empty() {
            while let Some((field, text, after)) = self.usual_in(rest)
                && !(ends_blank(text) && self.may_wait(field, transcript))
            {
                self.note_usual(field, text, transcript);
                rest = after;
            }
            if (rest.is_empty() && !piece.end) || self.sent.obstacle.is_some() {
                self.leg.has_ended = piece.end;
                return piece.data;
            }
        }
        let mut out = Buf::copy_of(&piece.data[..piece.data.len() - rest.len()]);
        self.leg.unread.extend_from_slice(rest);
        self.leg.has_ended = piece.end;
        let may_end_event = memchr::memchr2(b'\n', b'\r', rest).is_some();
        if may_end_event || piece.end || self.held_bytes() > MAX_HELD_BYTES {
            self.read(transcript, &mut out);
        }
        out
    }

    /// Why the engine has ended the leg, if another might do better. The client has not been told.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.leg.failure
    }

    /// Why no further leg can follow, whatever the request.
    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        self.sent.obstacle
    }

    /// Whether the leg has ended, and nothing of it is held back.
    pub(crate) fn has_ended(&self) -> bool {
        self.leg.has_ended && self.leg.failure.is_none() && !self.is_stuck()
    }

    /// Whether the leg can neither be rewritten nor passed on as it is. The stream must be cut.
    pub(crate) fn is_stuck(&self) -> bool {
        self.leg.is_unreadable && self.leg.seam.is_some()
    }

    /// Whether the client has had any text or reasoning.
    pub(crate) fn has_begun(&self) -> bool {
        self.sent.events != [0, 0]
    }

    /// Changes whenever the answer goes forward.
    pub(crate) fn progress(&self) -> u64 {
        self.progress
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        let held: usize = self.leg.held.iter().map(|event| event.raw.len()).sum();
        held + self.leg.unread.len() + self.leg.seam.as_ref().map_or(0, |it| it.held_bytes())
    }

    /// What is to follow if the leg ends here. `request` is the one that the first leg answered.
    pub(crate) fn sequel(
        &mut self,
        request: &Resumable<'_>,
        transcript: &mut Transcript,
    ) -> Result<Sequel, Obstacle> {
        if let Some(obstacle) = self.sent.obstacle {
            return Err(obstacle);
        }
        let mut out = Buf::default();
        if !request.wants_usage() {
            self.release(transcript, &mut out);
        }
        match self.sent.stage {
            Stage::Answering => {
                let cut = Cut::new(self.api, &self.sent, transcript, request)?;
                return Ok(Sequel::Leg(Box::new(cut)));
            }
            Stage::Finished => event::put_last(self.api, &mut out),
            Stage::Done => {}
        }
        Ok(Sequel::End(out))
    }

    /// Drops what is left of the leg. The next piece is the first of the one that goes on from `cut`.
    pub(crate) fn join(&mut self, cut: Cut) {
        let counted = self.sent.events[REASONING] + self.sent.events[TEXT];
        self.sent.events[TEXT] += (cut.used() + cut.blank_tokens).saturating_sub(counted);
        self.leg = Leg {
            seam: Some(Box::new(Seam::new(cut, &self.sent))),
            ..Leg::default()
        };
    }

    /// No further leg will follow, so the client gets this one as it is, with any error. Returns
    /// what has been held back.
    pub(crate) fn give_up(&mut self, obstacle: Obstacle) -> Buf {
        self.sent.obstacle.get_or_insert(obstacle);
        (self.leg.failure, self.leg.usual) = (None, None);
        let (mut out, transcript) = (Buf::default(), &mut Transcript::default());
        self.release(transcript, &mut out);
        self.read(transcript, &mut out);
        out
    }

    /// If `input` starts with an event of plain text: its field, its text with the escapes, and what
    /// follows it.
    #[inline]
    fn usual_in<'a>(&self, input: &'a [u8]) -> Option<(usize, &'a [u8], &'a [u8])> {
        let usual = self.leg.usual.as_ref().filter(|_| !input.is_empty())?;
        let (text, rest) = usual.pattern.take(input)?;
        Some((usual.field, text, rest))
    }

    #[inline]
    fn note_usual(&mut self, field: usize, text: &[u8], transcript: &mut Transcript) {
        self.sent.add(field, text, transcript);
        if let Some(number) = &mut self.sent.next_sequence_number {
            *number = number.saturating_add(1);
        }
        self.progress += 1;
    }

    /// No first token waits, and nothing does once the client's `field` ends in white space.
    #[inline]
    fn may_wait(&self, field: usize, transcript: &Transcript) -> bool {
        (self.api != Api::Completions && self.sent.obstacle.is_none())
            && self.has_begun()
            && !ends_blank(&transcript[field])
    }

    /// Whether an event that ends in white space must wait, given the bytes `after` it. Templates
    /// trim the answer so far, and the next engine may choose other white space, or need the rest of
    /// the token. So a client gets it only together with the next word, or the answer's end.
    fn waits_for_word(&mut self, field: usize, mut after: &[u8], transcript: &Transcript) -> bool {
        if !self.may_wait(field, transcript) || after.len() > MAX_HELD_BYTES {
            return false;
        }
        for _ in 0..MAX_LOOKAHEAD {
            if let Some((_, text, rest)) = self.usual_in(after) {
                match ends_blank(text) {
                    true => after = rest,
                    false => return false,
                }
                continue;
            }
            match Event::take(&mut after) {
                Ok(None) => return !self.leg.has_ended,
                Ok(Some(event)) if is_curable(&event) => {
                    self.leg.failure = event.failure;
                    return true;
                }
                Ok(Some(event))
                    if blank_ended(self.api, &event).is_some()
                        || may_be_undone(self.api, &event, event.read(self.api).kind) => {}
                _ => return false,
            }
        }
        false
    }

    /// Whether bytes pass as they come.
    fn is_passing(&self) -> bool {
        self.sent.obstacle.is_some() && self.leg.seam.is_none()
    }

    fn read(&mut self, transcript: &mut Transcript, out: &mut Buf) {
        let mut unread = mem::take(&mut self.leg.unread);
        let mut rest = &unread[..];
        while self.leg.failure.is_none() && !self.is_passing() && !self.leg.is_unreadable {
            if let Some((field, text, after)) = self.usual_in(rest) {
                if ends_blank(text) && self.waits_for_word(field, after, transcript) {
                    break;
                }
                self.note_usual(field, text, transcript);
                match self.leg.usual.as_ref().and_then(|it| it.rewritten.as_ref()) {
                    Some(pattern) => out.put_all(&[&pattern.before, text, &pattern.after]),
                    None => out.put(&rest[..rest.len() - after.len()]),
                }
                rest = after;
                continue;
            }
            let mut after = rest;
            match Event::take(&mut after) {
                Ok(Some(event)) => match blank_ended(self.api, &event) {
                    Some(field) if self.waits_for_word(field, after, transcript) => break,
                    _ => self.see(event, transcript, out),
                },
                Ok(None) if self.leg.has_ended => {
                    self.see_end(&mut rest, transcript, out);
                    break;
                }
                Ok(None) if rest.len() + self.held_bytes() <= MAX_HELD_BYTES => break,
                Ok(None) | Err(_) => self.leg.is_unreadable = true,
            }
            if self.leg.failure.is_none() {
                rest = after;
            }
        }
        if self.leg.is_unreadable {
            self.sent.obstacle.get_or_insert(Obstacle::Format);
        }
        if self.is_passing() {
            self.leg.usual = None;
            self.release(transcript, out);
            out.put(mem::take(&mut rest));
        }
        if !rest.is_empty() {
            let used = unread.len() - rest.len();
            unread.drain(..used);
            self.leg.unread = unread;
        }
    }

    fn see(&mut self, event: Event, transcript: &mut Transcript, out: &mut Buf) {
        let may_move = self.sent.obstacle.is_none();
        if may_move && is_curable(&event) {
            self.leg.failure = event.failure;
            return;
        }
        let kind = event.read(self.api).kind;
        if kind == Kind::Ping {
            return out.put(&event.raw);
        }
        (self.leg.usual, self.progress) = (None, self.progress + 1);
        let has_room = self.leg.held.len() < MAX_HELD_EVENTS;
        if may_move && has_room && may_be_undone(self.api, &event, kind) {
            return self.leg.held.push(event);
        }
        self.release(transcript, out);
        self.pass(event, transcript, out);
    }

    /// The body has ended after `rest`, which is no whole event.
    fn see_end(&mut self, rest: &mut &[u8], transcript: &mut Transcript, out: &mut Buf) {
        // Some engines leave out the blank line after their last event.
        let closed = [*rest, b"\n\n"].concat();
        if let Ok(Some(mut event)) = Event::take(&mut &closed[..])
            && matches!(event.read(self.api).kind, Kind::Finish | Kind::Last)
        {
            event.raw = rest.to_vec();
            self.see(event, transcript, out);
            if self.leg.failure.is_some() {
                return;
            }
            *rest = &[];
        }
        let is_finish = |event: &Event| event.read(self.api).kind == Kind::Finish;
        let is_whole = self.sent.stage != Stage::Answering || self.leg.held.iter().any(is_finish);
        if is_whole || !self.sent.owes_an_end || self.sent.obstacle.is_some() {
            self.release(transcript, out);
            if self.leg.seam.is_none() {
                out.put(rest);
            }
            *rest = &[];
        } else {
            self.leg.failure = Some(Failure::ABORTED);
        }
    }

    fn release(&mut self, transcript: &mut Transcript, out: &mut Buf) {
        for event in mem::take(&mut self.leg.held) {
            self.pass(event, transcript, out);
        }
    }

    fn pass(&mut self, event: Event, transcript: &mut Transcript, out: &mut Buf) {
        let plain = plain_text(self.api, &event);
        let mut usual = plain.and_then(|(field, text)| {
            let is_alike = |seam: &Seam| seam.is_settled(field) && event.json["usage"].is_null();
            self.leg
                .seam
                .as_deref()
                .is_none_or(is_alike)
                .then_some(())?;
            Some(Usual {
                pattern: Pattern::of(&event.raw, text)?,
                rewritten: None,
                field,
            })
        });
        let Some(seam) = &mut self.leg.seam else {
            self.sent.note(self.api, &event, transcript);
            self.leg.usual = usual;
            return out.put(&event.raw);
        };
        let mut rewritten = None;
        for mut event in seam.rewrite(event, &self.sent) {
            if let (Some(number), true) = (self.sent.next_sequence_number, event.json.is_object()) {
                event.json["sequence_number"] = number.into();
            }
            event.write();
            self.sent.note(self.api, &event, transcript);
            out.put(&event.raw);
            // Only the first event with a role keeps it.
            let plain = plain_text(self.api, &event).filter(|_| event.read(self.api).opens == 0);
            rewritten = plain.and_then(|(_, text)| Pattern::of(&event.raw, text));
        }
        self.leg.is_unreadable |= self.held_bytes() > MAX_HELD_BYTES;
        usual.take_if(|_| rewritten.is_none());
        self.leg.usual = usual.map(|usual| Usual { rewritten, ..usual });
    }
}

/// Whether it is a failure that another engine might not have.
fn is_curable(event: &Event) -> bool {
    (event.failure).is_some_and(|it| it.may_be_the_engines() || it.cause == Cause::Overload)
}

/// Whether an event of this `kind` ends the answer, and a further leg may yet be needed.
fn may_be_undone(api: Api, event: &Event, kind: Kind) -> bool {
    let awaits_usage = matches!(api, Api::Chat | Api::Completions) && event.json["usage"].is_null();
    kind == Kind::Closer || (kind == Kind::Finish && awaits_usage)
}

/// The field that an event leaves with white space at its end.
fn blank_ended(api: Api, event: &Event) -> Option<usize> {
    let (field, text) = plain_text(api, event)?;
    text.ends_with(char::is_whitespace).then_some(field)
}

/// The field and the text of an event that only adds to one of them.
fn plain_text(api: Api, event: &Event) -> Option<(usize, &str)> {
    let reading = event.read(api);
    match (reading.reasoning, reading.text) {
        _ if reading.kind != Kind::Body || event.failure.is_some() => None,
        ("", "") => None,
        (reasoning, "") => Some((REASONING, reasoning)),
        ("", text) => Some((TEXT, text)),
        _ => None,
    }
}
