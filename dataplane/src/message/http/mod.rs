//! HTTP/1.1 messages, without I/O.
//!
//! A header is parsed once and written afresh, with its own framing and without hop-by-hop fields.
//! What we send therefore never depends on how the next reader would parse what we received.

mod credentials;
mod fields;
mod framing;
#[cfg(test)]
pub(crate) mod fuzz;
mod lines;
mod names;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub(crate) use fields::{
    fallback_subprotocol, key_in_subprotocols, number, put_date, put_field, put_length, put_lines,
    standing_fields, with_field,
};
pub(crate) use framing::{BodyDecoder, Framing, put_chunk};
pub(crate) use lines::Field;
pub(crate) use names::{Known, Starts, after_any_case};
pub(crate) use reply::{EVENT_STREAM, ReplyHeader};
pub(crate) use request::RequestHeader;

/// More fields than this are refused, whatever their size.
pub(crate) const MAX_FIELDS: usize = 256;
/// A node has room for the fields that the one before it added, or it would fail a valid message.
pub(crate) const MAX_FORWARDED_FIELDS: usize = MAX_FIELDS + 16;

/// Why a message was refused. The connection cannot be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpError {
    Malformed(&'static str),
    HeaderTooLarge,
    /// The first line alone is beyond the limit.
    LineTooLong,
    /// The body is chunked, with another transfer coding inside.
    UnknownTransferCoding,
}

/// Parses a header as it arrives. A peer that sends one byte at a time costs linear work, because a
/// new attempt is made only when a blank line has come.
#[derive(Debug, Default)]
pub(crate) struct HeaderReader {
    seen: usize,
}

impl HeaderReader {
    /// `input` is all that has arrived. Returns the header and its length, once it is whole.
    #[inline]
    pub(crate) fn read<T>(
        &mut self,
        input: &[u8],
        limit: usize,
        parse: impl FnOnce(&[u8]) -> Result<Option<(T, usize)>, HttpError>,
    ) -> Result<Option<(T, usize)>, HttpError> {
        let allowed = &input[..input.len().min(limit)];
        let fresh = &allowed[self.seen.saturating_sub(2).min(allowed.len())..];
        let ends_header = |at: usize| matches!(fresh[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]);
        let worth_trying = self.seen == 0 || memchr::memchr_iter(b'\n', fresh).any(ends_header);
        self.seen = allowed.len();
        if worth_trying && let Some(parsed) = parse(allowed)? {
            self.seen = 0;
            return Ok(Some(parsed));
        }
        if input.len() >= limit {
            return Err(match allowed.contains(&b'\n') {
                true => HttpError::HeaderTooLarge,
                false => HttpError::LineTooLong,
            });
        }
        Ok(None)
    }
}
