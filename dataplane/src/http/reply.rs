//! Reply heads.

use std::mem::MaybeUninit;

use super::fields::{Hop, Kind, UPGRADE_FIELDS, put_field};
use super::{Framing, HttpError, MAX_FIELDS};
use crate::buf::Buf;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ReplyHead {
    pub(crate) status: u16,
    /// The status line and the fields that are passed on. Framing and the blank line are left out.
    pub(crate) text: Buf,
    pub(crate) framing: Framing,
    pub(crate) keep_alive: bool,
    pub(crate) has_date: bool,
}

impl ReplyHead {
    /// A reply's head may be this long.
    pub(crate) const MAX_BYTES: usize = 256 << 10;

    /// The head of a reply of our own.
    pub(crate) fn new(status: u16, content_type: Option<&str>, length: usize) -> Self {
        let mut text = Buf::default();
        put_status_line(&mut text, status, reason_for(status));
        if let Some(content_type) = content_type {
            put_field(&mut text, "Content-Type", content_type.as_bytes());
        }
        Self {
            status,
            text,
            framing: Framing::Length(length as u64),
            keep_alive: true,
            has_date: false,
        }
    }

    /// Returns the head and its length, or `None` if it is not whole yet.
    pub(crate) fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, HttpError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let progress = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut parsed,
            input,
            &mut headers,
        )?;
        let (httparse::Status::Complete(length), Some(status)) = (progress, parsed.code) else {
            return Ok(None);
        };
        if status < 100 {
            return Err(httparse::Error::Status.into());
        }
        let kinds = &mut [Kind::Other; MAX_FIELDS][..parsed.headers.len()];
        let hop = Hop::read(parsed.headers, kinds)?;

        let mut text = Buf::with_capacity(length);
        put_status_line(&mut text, status, parsed.reason.unwrap_or_default());
        for (header, kind) in parsed.headers.iter().zip(kinds.iter()) {
            if matches!(kind, Kind::Other | Kind::Date | Kind::Known(_)) {
                put_field(&mut text, header.name, header.value);
            }
        }
        if status == 101 {
            text.put(UPGRADE_FIELDS);
        }
        let declared = hop.framing().filter(|_| !matches!(status, ..200 | 204));
        let head = Self {
            status,
            text,
            framing: declared.unwrap_or(Framing::UntilClose),
            keep_alive: hop.keeps_alive(parsed.version == Some(1)),
            has_date: kinds.contains(&Kind::Date),
        };
        Ok(Some((head, length)))
    }

    /// Such as `100 Continue`: the real reply is still to come.
    pub(crate) fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    /// Whether bytes follow this head, whatever its framing says.
    pub(crate) fn has_body(&self, answers_head: bool) -> bool {
        !answers_head && !matches!(self.status, 204 | 304)
    }
}

fn put_status_line(text: &mut Buf, status: u16, reason: &str) {
    let mut digits = itoa::Buffer::new();
    let status = digits.format(status).as_bytes();
    text.put_all(&[b"HTTP/1.1 ", status, b" ", reason.as_bytes(), b"\r\n"]);
}

fn reason_for(status: u16) -> &'static str {
    match status {
        200 => "OK",
        400 => "Bad Request",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        408 => "Request Timeout",
        413 => "Content Too Large",
        415 => "Unsupported Media Type",
        431 => "Request Header Fields Too Large",
        502 => "Bad Gateway",
        503 => "Service Unavailable",
        504 => "Gateway Timeout",
        _ => "",
    }
}
