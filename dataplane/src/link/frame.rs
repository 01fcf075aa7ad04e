//! The frames of `otela-link/1`.
//!
//! Each has a header of ten bytes: kind, flags, stream and payload length, the last two as
//! big-endian `u32`. Unknown kinds and flags are ignored, so that later versions can add some.

use crate::buf::Buf;
use crate::config::Limits;
use crate::fault::Fault;

const HEADER_BYTES: usize = 10;
/// Rewriting a head can lengthen it a little. Data frames are not held, and so have no limit.
const MAX_HELD_BYTES: usize = Limits::MAX_HEADER_BYTES + (64 << 10);

const OPEN: u8 = 1;
const REPLY: u8 = 2;
const DATA: u8 = 3;
const CREDIT: u8 = 4;
const RESET: u8 = 5;
const PING: u8 = 6;
const PONG: u8 = 7;
const GO_AWAY: u8 = 8;

/// How the other end broke the protocol. The link is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("protocol error: {0}")]
pub(super) struct Violation(pub(super) &'static str);

/// What a worker is told about a request, besides its head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms<'a> {
    /// The identity group that the request matched; empty if the dispatcher did not choose.
    pub(crate) group: &'a [u8],
    /// The request must not reach an engine twice.
    pub(crate) at_most_once: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    /// A request's head. Its `Content-Length` says how much data is its body.
    Open {
        terms: Terms<'a>,
        head: &'a [u8],
    },
    Reply {
        head: &'a [u8],
    },
    Data {
        bytes: &'a [u8],
        end: bool,
    },
    /// So many more bytes of data may be sent on the stream.
    Credit(u32),
    Reset(Fault),
    Ping,
    Pong,
    /// No more streams are to be opened. Those that are open go on.
    GoAway,
}

impl<'a> Frame<'a> {
    pub(super) fn put(self, stream: u32, out: &mut Buf) {
        let mut put = |kind, flag: bool, payload: [&[u8]; 3]| {
            let length = payload.iter().map(|part| part.len() as u32).sum::<u32>();
            let mut header = [kind, flag.into(), 0, 0, 0, 0, 0, 0, 0, 0];
            header[2..6].copy_from_slice(&stream.to_be_bytes());
            header[6..].copy_from_slice(&length.to_be_bytes());
            out.put_all(&[&header, payload[0], payload[1], payload[2]]);
        };
        let only = |payload| [payload, &[][..], &[]];
        match self {
            Self::Open { terms, head } => {
                let group_length = (terms.group.len() as u16).to_be_bytes();
                put(OPEN, terms.at_most_once, [&group_length, terms.group, head]);
            }
            Self::Reply { head } => put(REPLY, false, only(head)),
            Self::Data { bytes, end } => put(DATA, end, only(bytes)),
            Self::Credit(bytes) => put(CREDIT, false, [&bytes.to_be_bytes(), &[], &[]]),
            Self::Reset(fault) => put(RESET, false, [&[fault as u8], &[], &[]]),
            Self::Ping => put(PING, false, only(&[])),
            Self::Pong => put(PONG, false, only(&[])),
            Self::GoAway => put(GO_AWAY, false, only(&[])),
        }
    }

    fn parse(header: Header, payload: &'a [u8]) -> Result<Option<Self>, Violation> {
        let short = Violation("a frame is too short");
        Ok(Some(match header.kind {
            OPEN => {
                let (length, rest) = payload.split_first_chunk().ok_or(short)?;
                let length = u16::from_be_bytes(*length).into();
                let (group, head) = rest.split_at_checked(length).ok_or(short)?;
                let terms = Terms {
                    group,
                    at_most_once: header.flag,
                };
                Self::Open { terms, head }
            }
            REPLY => Self::Reply { head: payload },
            CREDIT => Self::Credit(u32::from_be_bytes(*payload.first_chunk().ok_or(short)?)),
            RESET => Self::Reset(Fault::from_code(*payload.first().ok_or(short)?)),
            PING => Self::Ping,
            PONG => Self::Pong,
            GO_AWAY => Self::GoAway,
            _ => return Ok(None),
        }))
    }
}

#[derive(Clone, Copy, Debug)]
struct Header {
    kind: u8,
    flag: bool,
    stream: u32,
    length: usize,
}

impl Header {
    fn parse(bytes: &[u8]) -> Self {
        let number = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|index| bytes[at + index]));
        Self {
            kind: bytes[0],
            flag: bytes[1] & 1 == 1,
            stream: number(2),
            length: number(6) as usize,
        }
    }
}

/// Finds frames in bytes that arrive in any pieces. A data frame is passed on in those pieces.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// The frame being read; for a data frame, with the length that is left.
    header: Option<Header>,
    held: Buf,
}

impl Decoder {
    pub(super) fn feed(
        &mut self,
        mut input: &[u8],
        mut deliver: impl FnMut(u32, Frame<'_>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        loop {
            let header = match &mut self.header {
                Some(header) => header,
                None => match gather(&mut self.held, &mut input, HEADER_BYTES, Header::parse) {
                    Some(header) => self.header.insert(header),
                    None => return Ok(()),
                },
            };
            if header.kind == DATA {
                let bytes;
                (bytes, input) = input.split_at(header.length.min(input.len()));
                header.length -= bytes.len();
                let end = header.flag && header.length == 0;
                if end || !bytes.is_empty() {
                    deliver(header.stream, Frame::Data { bytes, end })?;
                }
                if header.length > 0 {
                    return Ok(());
                }
            } else if header.length > MAX_HELD_BYTES {
                return Err(Violation("a frame is too long"));
            } else {
                let finish = |payload: &[u8]| match Frame::parse(*header, payload)? {
                    Some(frame) => deliver(header.stream, frame),
                    None => Ok(()),
                };
                match gather(&mut self.held, &mut input, header.length, finish) {
                    Some(delivered) => delivered?,
                    None => return Ok(()),
                }
            }
            self.header = None;
        }
    }
}

/// Calls `finish` with the next `count` bytes, once they are all there. They are copied only if they
/// came in pieces.
fn gather<T>(
    held: &mut Buf,
    input: &mut &[u8],
    count: usize,
    finish: impl FnOnce(&[u8]) -> T,
) -> Option<T> {
    let taken;
    (taken, *input) = input.split_at((count - held.len()).min(input.len()));
    if taken.len() == count {
        return Some(finish(taken));
    }
    held.put(taken);
    (held.len() == count).then(|| finish(&std::mem::take(held)))
}
