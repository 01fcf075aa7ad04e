//! Header fields: those about a connection, and the ones that we write.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use super::HttpError;
use super::framing::Framing;
use super::lines::Field;
use super::names::{Kind, kind_of};
use crate::rt::{self, Buf};

/// What a message says about its own hop: its framing and its connection.
#[derive(Default)]
pub(super) struct Hop<'a> {
    pub(super) length: Option<u64>,
    chunked: bool,
    close: bool,
    keep_alive: bool,
    asks_upgrade: bool,
    names_websocket: bool,
    /// Fields that `Connection` names, and which therefore stop here.
    nominated: Vec<&'a [u8]>,
}

impl<'a> Hop<'a> {
    /// Takes in a field, and returns its kind.
    #[inline(always)]
    pub(super) fn see(&mut self, field: &Field<'a>, http_11: bool) -> Result<Kind, HttpError> {
        let kind = kind_of(field.name);
        match kind {
            Kind::ContentLength => self.read_length(field.value)?,
            Kind::TransferEncoding => self.read_coding(field.value, http_11)?,
            Kind::Connection => self.read_options(field.value)?,
            Kind::Upgrade => {
                let mut protocols = list(field.value);
                self.names_websocket |= protocols.any(|p| p.eq_ignore_ascii_case(b"websocket"));
            }
            _ => {}
        }
        Ok(kind)
    }

    /// To be called after the last field. The lines that are passed on are in `text`, from `start`.
    #[inline]
    pub(super) fn finish(&self, text: &mut Buf, start: usize) -> Result<(), HttpError> {
        if self.chunked && self.length.is_some() {
            let both = "both Content-Length and Transfer-Encoding are set";
            return Err(HttpError::Malformed(both));
        }
        if !self.nominated.is_empty() {
            self.remove_nominated(text, start);
        }
        Ok(())
    }

    #[cold]
    fn remove_nominated(&self, text: &mut Buf, start: usize) {
        let mut kept = Buf::copy_of(&text[..start]);
        put_lines(&mut kept, &text[start..], |line| {
            let name = line.split(|byte| *byte == b':').next().unwrap_or(line);
            let is_named = (self.nominated.iter()).any(|it| it.eq_ignore_ascii_case(name));
            // A client cannot use this to remove a field that we act on.
            !is_named || kind_of(name) != Kind::Other
        });
        *text = kept;
    }

    fn read_coding(&mut self, value: &[u8], http_11: bool) -> Result<(), HttpError> {
        if !http_11 {
            return Err(HttpError::Malformed("HTTP/1.0 has no Transfer-Encoding"));
        }
        if self.chunked || !value.eq_ignore_ascii_case(b"chunked") {
            return Err(coding_error(value));
        }
        self.chunked = true;
        Ok(())
    }

    fn read_length(&mut self, value: &[u8]) -> Result<(), HttpError> {
        let length = number(value);
        if length.is_none() || (self.length.is_some() && self.length != length) {
            return Err(HttpError::Malformed("Content-Length must be one number"));
        }
        self.length = length;
        Ok(())
    }

    fn read_options(&mut self, value: &'a [u8]) -> Result<(), HttpError> {
        for option in list(value) {
            if option.eq_ignore_ascii_case(b"close") {
                self.close = true;
            } else if option.eq_ignore_ascii_case(b"keep-alive") {
                self.keep_alive = true;
            } else if option.eq_ignore_ascii_case(b"upgrade") {
                self.asks_upgrade = true;
            } else if self.nominated.len() < super::MAX_FIELDS {
                self.nominated.push(option);
            } else {
                return Err(HttpError::HeaderTooLarge);
            }
        }
        Ok(())
    }

    pub(super) fn framing(&self) -> Option<Framing> {
        let chunked = self.chunked.then_some(Framing::Chunked);
        chunked.or(self.length.map(Framing::Length))
    }

    pub(super) fn keeps_alive(&self, http_11: bool) -> bool {
        !self.close && (http_11 || self.keep_alive)
    }

    pub(super) fn is_websocket(&self) -> bool {
        self.asks_upgrade && self.names_websocket
    }
}

/// Writes the fields of one header that are passed on. Lines that stand together, and are as we
/// would write them, are copied together.
pub(super) struct Copier<'a> {
    input: &'a [u8],
    unwritten: Range<usize>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        let unwritten = 0..0;
        Self { input, unwritten }
    }

    #[inline(always)]
    pub(super) fn pass(&mut self, Field { name, value, line }: &Field<'_>, out: &mut Buf) {
        let is_as_ours = line.len() == name.len() + value.len() + 4
            && matches!(
                self.input[line.start + name.len()..line.end],
                [b':', b' ', .., b'\r', _]
            );
        if !is_as_ours {
            self.flush(out);
            return put_any_field(out, name, value);
        }
        if line.start != self.unwritten.end {
            self.flush(out);
            self.unwritten.start = line.start;
        }
        self.unwritten.end = line.end;
    }

    #[inline(always)]
    pub(super) fn flush(&mut self, out: &mut Buf) {
        if !self.unwritten.is_empty() {
            out.put(&self.input[std::mem::take(&mut self.unwritten)]);
        }
    }
}

#[cold]
fn put_any_field(out: &mut Buf, name: &[u8], value: &[u8]) {
    out.put_all(&[name, b": ", value, b"\r\n"]);
}

/// A value that is all digits.
pub(crate) fn number(value: &[u8]) -> Option<u64> {
    let mut digits = value.iter().map(|byte| byte.wrapping_sub(b'0'));
    let number = digits.try_fold(0_u64, |sum, digit| {
        (sum.checked_mul(10).filter(|_| digit < 10)?).checked_add(digit.into())
    });
    number.filter(|_| !value.is_empty())
}

/// Only codings that end with a single `chunked` say where the body ends.
fn coding_error(codings: &[u8]) -> HttpError {
    let is_chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
    match list(codings).position(is_chunked) {
        Some(at @ 1..) if at + 1 == list(codings).count() => HttpError::UnknownTransferCoding,
        _ => HttpError::Malformed("Transfer-Encoding must be chunked"),
    }
}

/// A browser's WebSocket can set no field, so OpenAI's client offers its key as a subprotocol.
const KEY_SUBPROTOCOL: &[u8] = b"openai-insecure-api-key.";

pub(crate) fn key_in_subprotocols(offered: &[u8]) -> Option<&[u8]> {
    list(offered).find_map(|name| name.strip_prefix(KEY_SUBPROTOCOL))
}

/// What to tell a browser that sent a key and whose engine chose no subprotocol, since it would
/// close such a connection.
pub(crate) fn fallback_subprotocol(offered: &[u8]) -> Option<&[u8]> {
    let key = list(offered).find(|name| name.starts_with(KEY_SUBPROTOCOL))?;
    Some(keyless(offered).next().unwrap_or(key))
}

fn keyless(offered: &[u8]) -> impl Iterator<Item = &[u8]> {
    list(offered).filter(|name| !name.is_empty() && !name.starts_with(KEY_SUBPROTOCOL))
}

/// Writes the field without any key, unless that leaves nothing. It must not grow, since a link
/// takes headers only a little longer than a client may send.
pub(super) fn put_subprotocols(out: &mut Buf, field: &Field<'_>) {
    let kept: Vec<_> = keyless(field.value).collect();
    if !kept.is_empty() {
        put_any_field(out, field.name, &kept.join(&b','));
    }
}

fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub(super) const UPGRADE_FIELDS: &[u8] = b"Connection: Upgrade\r\nUpgrade: websocket\r\n";

/// Writes the lines of `text` that `keeps` is true of.
pub(crate) fn put_lines(out: &mut Buf, text: &[u8], keeps: impl Fn(&[u8]) -> bool) {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    (lines.filter(|line| keeps(line))).for_each(|line| out.put(line));
}

/// `value` must hold no line break.
#[inline]
pub(crate) fn put_field(out: &mut Buf, name: &str, value: &[u8]) {
    out.put_all(&[name.as_bytes(), b": ", value, b"\r\n"]);
}

/// A whole header with one more field.
#[cold]
pub(crate) fn with_field(header: &[u8], name: &str, value: impl Display) -> Buf {
    let mut out = Buf::copy_of(header.strip_suffix(b"\r\n").unwrap_or(header));
    out.put(format!("{name}: {value}\r\n\r\n").as_bytes());
    out
}

#[inline]
pub(crate) fn put_length(out: &mut Buf, length: u64) {
    let mut digits = itoa::Buffer::new();
    out.put_all(&[
        b"Content-Length: ",
        digits.format(length).as_bytes(),
        b"\r\n",
    ]);
}

pub(crate) fn put_date(out: &mut Buf) {
    thread_local! {
        static LATEST: RefCell<(u64, Vec<u8>)> = RefCell::default();
    }
    let second = rt::unix_time().as_secs();
    LATEST.with_borrow_mut(|(formatted_for, line)| {
        if *formatted_for != second {
            *formatted_for = second;
            line.clear();
            let _ = write!(
                line,
                "Date: {}\r\n",
                httpdate::HttpDate::from(UNIX_EPOCH + Duration::from_secs(second))
            );
        }
        out.put(line);
    });
}

/// The fields of every reply, ending in the middle of the last so that a preflight can extend it.
pub(crate) fn standing_fields(commit: &str) -> Vec<u8> {
    let commit: String = commit.chars().filter(char::is_ascii_graphic).collect();
    let fields = format!(
        "ocf-version: {commit}\r\n\
         Access-Control-Allow-Origin: *\r\n\
         Access-Control-Allow-Credentials: true\r\n\
         Access-Control-Expose-Headers: X-Request-Id, Request-Id, X-Otela-Request-Id, \
         Retry-After, X-Should-Retry, X-Computing-Node\r\n\
         Access-Control-Allow-Methods: GET,POST,PUT,PATCH,DELETE,OPTIONS\r\n\
         Access-Control-Allow-Headers: authorization, origin, content-type, accept, \
         X-Otela-Fallback, X-Otela-Trust"
    );
    fields.into_bytes()
}
