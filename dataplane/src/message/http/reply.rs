//! Reply headers.

use http::StatusCode;

use super::fields::{Copier, Hop, UPGRADE_FIELDS, number, put_field};
use super::framing::Framing;
use super::lines::{Field, Lines, Stop};
use super::names::{Kind, Known, after_any_case};
use super::{HttpError, MAX_FIELDS};
use crate::rt::Buf;

pub(crate) const EVENT_STREAM: &str = "text/event-stream";
/// Nearly every header is shorter.
const USUAL_BYTES: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ReplyHeader {
    pub(crate) status: u16,
    /// The status line and the fields that are passed on. Framing and the blank line are left out.
    pub(crate) text: Buf,
    pub(crate) framing: Framing,
    pub(crate) keep_alive: bool,
    pub(crate) has_date: bool,
    /// It has a `Content-Encoding`.
    pub(crate) is_encoded: bool,
    /// How long a worker says that it had the request before this left, in microseconds.
    pub(crate) held_micros: Option<u32>,
}

impl ReplyHeader {
    /// A reply's header may be this long.
    pub(crate) const MAX_BYTES: usize = 256 << 10;

    /// The header of a reply of our own.
    pub(crate) fn new(status: u16, content_type: Option<&str>, length: usize) -> Self {
        let mut text = Buf::default();
        let reason = (StatusCode::from_u16(status).ok()).and_then(|it| it.canonical_reason());
        put_status_line(&mut text, status, reason.unwrap_or_default().as_bytes());
        if let Some(content_type) = content_type {
            put_field(&mut text, "Content-Type", content_type.as_bytes());
        }
        Self {
            status,
            text,
            framing: Framing::Length(length as u64),
            keep_alive: true,
            has_date: false,
            is_encoded: false,
            held_micros: None,
        }
    }

    /// Whether its body is events, as they are.
    pub(crate) fn is_plain_stream(&self) -> bool {
        let (kind, coding) = (
            self.value_of("content-type"),
            self.value_of("content-encoding"),
        );
        self.status == 200
            && kind.is_some_and(|it| after_any_case(it, EVENT_STREAM).is_some())
            && coding.is_none_or(|it| it.eq_ignore_ascii_case(b"identity"))
    }

    /// Returns the header and its length, or `None` if it is not whole yet.
    pub(crate) fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, HttpError> {
        Self::parse_within(input, MAX_FIELDS, |_, _| true)
    }

    /// The same with another limit. Of the fields that would be passed on, it keeps the ones that
    /// `keeps` is true of, given the status.
    pub(crate) fn parse_within(
        input: &[u8],
        max_fields: usize,
        keeps: impl FnMut(u16, &Field<'_>) -> bool,
    ) -> Result<Option<(Self, usize)>, HttpError> {
        Stop::settle(Self::read(input, max_fields, keeps))
    }

    fn read(
        input: &[u8],
        max_fields: usize,
        mut keeps: impl FnMut(u16, &Field<'_>) -> bool,
    ) -> Result<(Self, usize), Stop> {
        let mut lines = Lines::new(input, max_fields);
        let (http_11, status, reason) = lines.status_line()?;
        let mut text = Buf::with_capacity(USUAL_BYTES);
        put_status_line(&mut text, status, reason);
        let (mut hop, mut copier, start) = (Hop::default(), Copier::new(input), text.len());
        let (mut is_encoded, mut has_date, mut held) = (false, false, None);
        while let Some(field) = lines.field()? {
            match hop.see(&field, http_11)? {
                Kind::Known(Known::RequestId | Known::ClientWallet) => continue,
                Kind::Known(Known::ContentEncoding) => is_encoded = true,
                Kind::Date => has_date = true,
                Kind::Other | Kind::Known(_) => {}
                Kind::Held => {
                    held = held.or_else(|| number(field.value));
                    continue;
                }
                _ => continue,
            }
            if keeps(status, &field) {
                copier.pass(&field, &mut text);
            }
        }
        copier.flush(&mut text);
        hop.finish(&mut text, start)?;
        if status == 101 {
            text.put(UPGRADE_FIELDS);
        }
        let declared = hop.framing().filter(|_| !matches!(status, ..200 | 204));
        let header = Self {
            held_micros: held.and_then(|micros| micros.try_into().ok()),
            status,
            text,
            framing: declared.unwrap_or(Framing::UntilClose),
            keep_alive: hop.keeps_alive(http_11),
            has_date,
            is_encoded,
        };
        Ok((header, lines.at))
    }

    /// The last value of the field that has this name in any case.
    pub(crate) fn value_of(&self, name: &str) -> Option<&[u8]> {
        let mut lines = self.text.rsplit(|byte| *byte == b'\n');
        lines.find_map(|line| Some(after_any_case(line, name)?.strip_prefix(b":")?.trim_ascii()))
    }

    pub(crate) fn names_a_subprotocol(&self) -> bool {
        self.value_of("sec-websocket-protocol").is_some()
    }

    /// Changes where a redirect leads, if `change` gives another place.
    pub(crate) fn redirect(&mut self, change: impl Fn(&str) -> Option<String>) {
        let mut text = Buf::with_capacity(self.text.len());
        for line in self.text.split_inclusive(|byte| *byte == b'\n') {
            let location = after_any_case(line, "location:").and_then(|it| str::from_utf8(it).ok());
            match location.and_then(|it| change(it.trim_ascii())) {
                Some(changed) => put_field(&mut text, "Location", changed.as_bytes()),
                None => text.put(line),
            }
        }
        self.text = text;
    }

    pub(crate) fn is_redirect(&self) -> bool {
        matches!(self.status, 300..400)
    }

    /// Such as `100 Continue`: the real reply is still to come.
    pub(crate) fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    /// Whether bytes follow this header, whatever its framing says.
    pub(crate) fn has_body(&self, is_head_method: bool) -> bool {
        !is_head_method && !matches!(self.status, 204 | 304)
    }
}

#[inline]
fn put_status_line(text: &mut Buf, status: u16, reason: &[u8]) {
    if (status, reason) == (200, b"OK") {
        return text.put(b"HTTP/1.1 200 OK\r\n");
    }
    let mut digits = itoa::Buffer::new();
    let status = digits.format(status).as_bytes();
    text.put_all(&[b"HTTP/1.1 ", status, b" ", reason, b"\r\n"]);
}
