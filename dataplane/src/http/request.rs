//! Request heads.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::fields::{Hop, Kind, Known, UPGRADE_FIELDS, put_field, put_length};
use super::{Framing, HttpError, MAX_FIELDS};
use crate::buf::Buf;

/// A place in a head's text. Heads are far smaller than 4 GiB.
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

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RequestHead {
    text: Buf,
    method: Span,
    target: Span,
    /// The lines that are passed on as they came.
    passed: Span,
    known: [Span; Known::COUNT],
    /// `None` if the request declares no body.
    pub(crate) framing: Option<Framing>,
    pub(crate) http_11: bool,
    pub(crate) keep_alive: bool,
    pub(crate) has_one_host: bool,
    pub(crate) expects_continue: bool,
    pub(crate) is_websocket: bool,
    /// `Connection` named fields, which are therefore not passed on.
    pub(crate) hides_fields: bool,
}

impl RequestHead {
    /// Returns the head and its length, or `None` if it is not whole yet.
    pub(crate) fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, HttpError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let status = parsed.parse_with_uninit_headers(input, &mut headers)?;
        let (httparse::Status::Complete(length), Some(method), Some(target)) =
            (status, parsed.method, parsed.path)
        else {
            return Ok(None);
        };
        let headers = &*parsed.headers;
        let kinds = &mut [Kind::Other; MAX_FIELDS][..headers.len()];
        let hop = Hop::read(headers, kinds)?;
        let http_11 = parsed.version == Some(1);
        if !http_11 && hop.framing() == Some(Framing::Chunked) {
            return Err(HttpError::Malformed("HTTP/1.0 has no Transfer-Encoding"));
        }
        let fields = || headers.iter().zip(kinds.iter().copied());

        let mut text = Buf::with_capacity(length);
        let method_span = Span::of(&mut text, |text| text.put(method.as_bytes()));
        let target = Span::of(&mut text, |text| put_origin_form(text, target));
        let passed = Span::of(&mut text, |text| {
            for (header, kind) in fields() {
                if matches!(
                    kind,
                    Kind::Other | Kind::Date | Kind::Known(Known::ContentType | Known::SessionId)
                ) {
                    put_field(text, header.name, header.value);
                }
            }
        });

        let mut known = [Span::default(); Known::COUNT];
        let mut expects_continue = false;
        for (header, kind) in fields() {
            match kind {
                Kind::Expect => {
                    expects_continue |= header.value.eq_ignore_ascii_case(b"100-continue");
                }
                // These are lists, which may be spread over several lines.
                Kind::Known(name @ (Known::ForwardedFor | Known::ContentEncoding)) => {
                    if known[name as usize] != Span::default() {
                        continue;
                    }
                    let values = fields().filter(|(_, other)| *other == kind);
                    known[name as usize] = Span::of(&mut text, |text| {
                        for (index, (line, _)) in values.enumerate() {
                            text.put_all(&[if index == 0 { b"" } else { b", " }, line.value]);
                        }
                    });
                }
                // The last wins, so that a gateway's field overrides its client's.
                Kind::Known(name) => {
                    known[name as usize] = Span::of(&mut text, |text| text.put(header.value));
                }
                _ => {}
            }
        }

        let hosts = kinds
            .iter()
            .filter(|kind| **kind == Kind::Known(Known::Host));
        let has_body = !matches!(hop.framing(), None | Some(Framing::Length(0)));
        let head = Self {
            text,
            method: method_span,
            target,
            passed,
            known,
            framing: hop.framing(),
            http_11,
            keep_alive: hop.keeps_alive(http_11),
            has_one_host: hosts.count() == 1,
            hides_fields: hop.hides_fields(),
            expects_continue: expects_continue && http_11,
            is_websocket: hop.is_websocket() && http_11 && method == "GET" && !has_body,
        };
        Ok(Some((head, length)))
    }

    pub(crate) fn method(&self) -> &[u8] {
        &self.text[self.method.range()]
    }

    /// The path and query.
    pub(crate) fn target(&self) -> &str {
        // httparse admits only UTF-8 here.
        std::str::from_utf8(&self.text[self.target.range()]).unwrap_or_default()
    }

    pub(crate) fn field(&self, name: Known) -> Option<&[u8]> {
        let span = self.known[name as usize];
        (span != Span::default()).then(|| &self.text[span.range()])
    }

    /// Writes the head for the next hop, without its final blank line so that fields can be added.
    pub(crate) fn put_for_next_hop(&self, out: &mut Buf, target: &[&str], body_length: usize) {
        out.put_all(&[self.method(), b" "]);
        for part in target {
            out.put(part.as_bytes());
        }
        out.put_all(&[b" HTTP/1.1\r\n", &self.text[self.passed.range()]]);
        if self.framing.is_some() {
            put_length(out, body_length as u64);
        }
        if self.is_websocket {
            out.put(UPGRADE_FIELDS);
        }
    }
}

/// A client may name scheme and host in the target, as it would for a proxy.
fn put_origin_form(text: &mut Buf, target: &str) {
    let absolute = (!target.starts_with('/')).then(|| target.split_once("://"));
    let Some((_, rest)) = absolute.flatten() else {
        return text.put(target.as_bytes());
    };
    let path = &rest[rest.find(['/', '?']).unwrap_or(rest.len())..];
    if !path.starts_with('/') {
        text.put(b"/");
    }
    text.put(path.as_bytes());
}
