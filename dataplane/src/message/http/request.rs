//! Request headers.

use std::cell::Cell;
use std::ops::Range;

use memchr::memmem::Finder;
use smallvec::SmallVec;

use super::credentials::is_credential;
use super::fields::{Copier, Hop, UPGRADE_FIELDS, put_length, put_lines, put_subprotocols};
use super::framing::Framing;
use super::lines::{Lines, Stop};
use super::names::{Kind, Known, after_any_case, is_for_router};
use super::{HttpError, MAX_FIELDS, MAX_FORWARDED_FIELDS};
use crate::rt::Buf;

/// Nearly every header is shorter.
const USUAL_BYTES: usize = 1 << 10;
/// A link's frames have room for little more than the header that was read.
const MAX_GROWTH: usize = 32 << 10;

/// A place in a header's text. Headers are far smaller than 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Span(u32, u32);

impl Span {
    fn of(text: &mut Buf, write: impl FnOnce(&mut Buf)) -> Self {
        let start = text.len() as u32;
        write(text);
        Self(start, text.len() as u32)
    }

    fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// A header's text, behind a table of the spans of its known fields. With the table there, a header
/// is small enough to change hands cheaply.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Text {
    bytes: Buf,
    /// A bit for each known field that it has.
    known: u32,
}

impl Text {
    const TABLE: [u8; 8 * Known::COUNT] = [0; _];

    #[inline]
    fn field(&self, name: Known) -> Option<&[u8]> {
        if self.known & 1 << name as u32 == 0 {
            return None;
        }
        let span = u64::from_le_bytes(self.bytes.as_chunks().0[name as usize]);
        Some(&self.bytes[Span(span as u32, (span >> 32) as u32).range()])
    }

    #[inline]
    fn set_field(&mut self, name: Known, write: impl FnOnce(&mut Buf)) {
        let Span(start, end) = Span::of(&mut self.bytes, write);
        let span = u64::from(start) | u64::from(end) << 32;
        self.bytes.as_chunks_mut().0[name as usize] = span.to_le_bytes();
        self.known |= 1 << name as u32;
    }

    /// Takes all the known fields of a header. Returns whether it names its host once and validly,
    /// if it names one.
    #[inline]
    fn set_fields(&mut self, fields: &[(Known, &[u8])]) -> Result<Option<bool>, HttpError> {
        let mut is_host_valid = None;
        for &(name, value) in fields {
            let earlier = self.field(name);
            match name {
                // These are lists, which may be spread over several lines.
                Known::ForwardedFor
                | Known::ContentEncoding
                | Known::Trust
                | Known::Subprotocols => {
                    if earlier.is_none() {
                        let lines = fields.iter().filter(|(other, _)| *other == name);
                        self.set_field(name, |text| {
                            for (index, (_, value)) in lines.enumerate() {
                                text.put_all(&[if index == 0 { b"" } else { b", " }, value]);
                            }
                        });
                    }
                    continue;
                }
                // We and the engine might each read the body by another one.
                Known::ContentType if earlier.is_some_and(|earlier| earlier != value) => {
                    return Err(HttpError::Malformed("there must be one Content-Type"));
                }
                Known::Host => is_host_valid = Some(earlier.is_none() && is_host(value)),
                _ => {}
            }
            // The last wins, so that a gateway's field overrides its client's.
            self.set_field(name, |text| text.put(value));
        }
        Ok(is_host_valid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequestHeader {
    text: Text,
    method: Span,
    target: Span,
    /// The lines that are passed on as they came.
    passed: Span,
    /// `None` if the request declares no body.
    pub(crate) framing: Option<Framing>,
    pub(crate) http_11: bool,
    /// It came on an HTTP/2 stream, whose end may be all that frames its body.
    pub(crate) http_2: bool,
    pub(crate) keep_alive: bool,
    /// It names its host once and validly, or is HTTP/1.0 and names none.
    pub(crate) has_valid_host: bool,
    pub(crate) expects_continue: bool,
    pub(crate) is_websocket: bool,
    /// The next hop is asked not to compress its reply, whatever the client accepts.
    pub(crate) wants_plain_reply: Cell<bool>,
}

impl RequestHeader {
    /// Returns the header and its length, or `None` if it is not whole yet.
    pub(crate) fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, HttpError> {
        Stop::settle(Self::read(input, MAX_FIELDS))
    }

    /// The same for a header that a dispatcher has added its fields to.
    pub(crate) fn parse_dispatched(input: &[u8]) -> Result<Option<(Self, usize)>, HttpError> {
        Stop::settle(Self::read(input, MAX_FORWARDED_FIELDS))
    }

    fn read(input: &[u8], max_fields: usize) -> Result<(Self, usize), Stop> {
        let mut lines = Lines::new(input, max_fields);
        let (method, target, http_11) = lines.request_line()?;
        let mut text = Text {
            bytes: Buf::with_capacity(Text::TABLE.len() + input.len().min(USUAL_BYTES)),
            known: 0,
        };
        text.bytes.put(&Text::TABLE);
        let method_span = Span::of(&mut text.bytes, |text| text.put(method));
        let (authority, slash, path) = split_target(target);
        let target = Span::of(&mut text.bytes, |text| put_target(text, slash, path));

        let (mut hop, mut copier) = (Hop::default(), Copier::new(input));
        let (mut known, mut expects_continue) = (SmallVec::<[(Known, &[u8]); 8]>::new(), false);
        while let Some(field) = lines.field()? {
            let is_passed = match hop.see(&field, http_11)? {
                Kind::Other if is_for_router(field.name) => {
                    known.push((Known::ForRouter, field.name));
                    true
                }
                Kind::Other => !is_credential(field.name),
                Kind::Date | Kind::SdkRequestId => true,
                Kind::Known(name) => {
                    known.push((name, field.value));
                    if name == Known::Subprotocols {
                        copier.flush(&mut text.bytes);
                        put_subprotocols(&mut text.bytes, &field);
                    }
                    matches!(
                        name,
                        Known::ContentType | Known::SessionId | Known::AgentSession
                    )
                }
                Kind::Expect => {
                    expects_continue |= field.value.eq_ignore_ascii_case(b"100-continue");
                    false
                }
                _ => false,
            };
            if is_passed {
                copier.pass(&field, &mut text.bytes);
            }
        }
        copier.flush(&mut text.bytes);
        hop.finish(&mut text.bytes, target.range().end)?;
        let passed = Span(target.1, text.bytes.len() as u32);
        if target.range().len() > lines.at + MAX_GROWTH {
            return Err(HttpError::LineTooLong.into());
        }

        let mut has_valid_host = text.set_fields(&known)?.unwrap_or(!http_11);
        // The target's host outranks the field (RFC 9112, 3.2.2).
        if let Some(host) = authority {
            has_valid_host &= !host.is_empty() && is_host(host);
            text.set_field(Known::Host, |text| text.put(host));
        }
        let has_body = !matches!(hop.framing(), None | Some(Framing::Length(0)));
        let header = Self {
            text,
            method: method_span,
            target,
            passed,
            framing: hop.framing(),
            http_11,
            http_2: false,
            keep_alive: hop.keeps_alive(http_11),
            has_valid_host,
            expects_continue: expects_continue && http_11,
            is_websocket: hop.is_websocket() && http_11 && method == b"GET" && !has_body,
            wants_plain_reply: Cell::new(false),
        };
        Ok((header, lines.at))
    }

    /// The bytes that it holds.
    pub(crate) fn size(&self) -> usize {
        self.text.bytes.len()
    }

    pub(crate) fn method(&self) -> &[u8] {
        &self.text.bytes[self.method.range()]
    }

    /// The path and query.
    pub(crate) fn target(&self) -> &str {
        // It is ASCII.
        std::str::from_utf8(&self.text.bytes[self.target.range()]).unwrap_or_default()
    }

    pub(crate) fn has_query(&self) -> bool {
        memchr::memchr(b'?', &self.text.bytes[self.target.range()]).is_some()
    }

    #[inline]
    pub(crate) fn field(&self, name: Known) -> Option<&[u8]> {
        self.text.field(name)
    }

    /// The first value of a field that is passed on, and has this name in any case.
    pub(crate) fn passed(&self, name: &str) -> Option<&[u8]> {
        let mut rest = &self.text.bytes[self.passed.range()];
        loop {
            let line;
            (line, rest) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            if let Some([b':', value @ ..]) = after_any_case(line, name) {
                return Some(value.trim_ascii());
            }
        }
    }

    pub(crate) fn set_target(&mut self, target: &str) {
        self.target = Span::of(&mut self.text.bytes, |text| text.put(target.as_bytes()));
    }

    /// Keeps every line that holds `secret` from the next hop.
    pub(crate) fn withhold(&mut self, secret: &Finder<'_>) {
        if secret.find(&self.text.bytes[self.passed.range()]).is_none() {
            return;
        }
        let passed = self.text.bytes[self.passed.range()].to_vec();
        let is_harmless = |line: &[u8]| secret.find(line).is_none();
        self.passed = Span::of(&mut self.text.bytes, |text| {
            put_lines(text, &passed, is_harmless)
        });
    }

    /// Writes the header for the next hop, without its final blank line so that fields can be
    /// added.
    pub(crate) fn put_for_next_hop(&self, out: &mut Buf, target: &[&str], body_length: usize) {
        out.reserve(self.passed.range().len() + 256);
        out.put_all(&[self.method(), b" "]);
        for part in target.iter().filter(|part| !part.is_empty()) {
            out.put(part.as_bytes());
        }
        match self.wants_plain_reply.get() {
            false => out.put_all(&[b" HTTP/1.1\r\n", &self.text.bytes[self.passed.range()]]),
            true => self.put_without_codings(out),
        }
        if self.framing.is_some() {
            put_length(out, body_length as u64);
        }
        if self.is_websocket {
            out.put(UPGRADE_FIELDS);
        }
    }

    #[cold]
    fn put_without_codings(&self, out: &mut Buf) {
        out.put(b" HTTP/1.1\r\nAccept-Encoding: identity\r\n");
        let is_other = |line: &[u8]| after_any_case(line, "accept-encoding:").is_none();
        put_lines(out, &self.text.bytes[self.passed.range()], is_other);
    }
}

/// A client may name scheme and host in the target, as it would for a proxy. Returns that host, the
/// slash that the path may then lack, and the path with its query.
fn split_target(target: &[u8]) -> (Option<&[u8]>, &[u8], &[u8]) {
    let absolute = || after_any_case(target, "http://").or(after_any_case(target, "https://"));
    let Some(rest) = (!target.starts_with(b"/")).then(absolute).flatten() else {
        return (None, b"", target);
    };
    let end = memchr::memchr2(b'/', b'?', rest);
    let (host, path) = rest.split_at(end.unwrap_or(rest.len()));
    let slash: &[u8] = if path.starts_with(b"/") { b"" } else { b"/" };
    (Some(host), slash, path)
}

/// Whether it has only what a host and its port are written with (RFC 3986, 3.2.2).
fn is_host(text: &[u8]) -> bool {
    const IS_ALLOWED: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric()
                || matches!(
                    byte,
                    b'!' | b'$'..=b'.' | b':' | b';' | b'=' | b'[' | b']' | b'_' | b'~'
                );
            byte += 1;
        }
        table
    };
    text.iter().all(|byte| IS_ALLOWED[usize::from(*byte)])
}

/// A URL is ASCII. Some clients send other text as it is, and servers disagree on how to read that.
fn put_target(text: &mut Buf, slash: &[u8], path: &[u8]) {
    if !slash.is_empty() {
        text.put(slash);
    }
    if path.is_ascii() {
        return text.put(path);
    }
    percent_encoding::percent_encode(path, percent_encoding::CONTROLS)
        .for_each(|part| text.put(part.as_bytes()));
}
