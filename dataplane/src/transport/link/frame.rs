//! The frames of `otela-link/1`.
//!
//! Each has a header of ten bytes: kind, flags, stream and payload length, the last two as
//! big-endian `u32`. Unknown kinds and flags are ignored, so that later versions can add some.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{PeerLoad, RankReport, Report};

use super::patch::Patch;
use crate::message::Fault;
use crate::message::marks::SeenPrompt;
use crate::rt::Buf;
use crate::state::Limits;

const HEADER_BYTES: usize = 10;
/// Rewriting a header can lengthen it a little. Data frames are not held, and so have no limit.
const MAX_HELD_BYTES: usize = Limits::MAX_HEADER_BYTES + (64 << 10);

const OPEN: u8 = 1;
const REPLY: u8 = 2;
const DATA: u8 = 3;
const CREDIT: u8 = 4;
const RESET: u8 = 5;
const PING: u8 = 6;
const PONG: u8 = 7;
const GO_AWAY: u8 = 8;
const LOAD: u8 = 9;
const REFUSAL: u8 = 10;
const INVITATION: u8 = 11;
const PATCH: u8 = 12;
const HAND_BACK: u8 = 13;
const FOLLOW: u8 = 20;
const PROMPT: u8 = 21;
const RANKS: u8 = 22;

/// Flags of a data frame, and of an open frame.
const END: u8 = 1;
const AT_MOST_ONCE: u8 = 1;
const STREAMS: u8 = 2;
const SUSPECT: u8 = 4;
const KNOWS_DENIALS: u8 = 8;
const EAGER: u8 = 16;
const TAKES_PATCHES: u8 = 32;
const HAS_RANK: u8 = 64;
const CONFINED: u8 = 128;
/// Further flags of an open frame. Their byte has the first one set, so no header ends with it.
const MORE_FLAGS: u8 = 128;
const HAS_TALLY: u8 = 1;
const MAY_COUNT: u8 = 2;
/// The flag of a prompt frame.
const RETRACTED: u8 = 1;

/// How the other end broke the protocol. The link is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("protocol error: {0}")]
pub(super) struct Violation(pub(super) &'static str);

/// Why a worker does not take a link. It is a number, so that no peer's text reaches a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RefusalReason {
    #[error("it gave a reason that this version does not know")]
    Unknown = 0,
    #[error(
        "it has no connection to this node in the mesh; if that lasts, check mesh.secret and security.require_signed_binary"
    )]
    NotAMember = 1,
    #[error("it is at security.max_connections or security.max_connections_per_address")]
    TooManyConnections = 2,
}

/// What a worker is told about a request, besides its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SendOptions {
    /// The request must not reach an engine twice.
    pub(crate) at_most_once: bool,
    /// It may have crashed an engine, so it must not run beside another such request.
    pub(crate) is_suspect: bool,
    /// If the access policy refuses it, the dispatcher wants a reset with the reason, not a 403.
    pub(crate) knows_denials: bool,
    /// Its reply is streamed, so its first token shows when its prompt has been read.
    pub(crate) streams: bool,
    /// Its body follows without waiting for credit, as the worker has invited.
    pub(crate) is_eager: bool,
    /// The pieces of its reply may come as patches.
    pub(crate) takes_patches: bool,
    /// Its client has kept it from some workers, so only trusted dispatchers may hear of its prompt.
    pub(crate) is_confined: bool,
    /// Its dispatcher has ended its body with a [`Tally`](otela_common::dialect::resume::Tally).
    pub(crate) has_tally: bool,
    /// The engine is known to count tokens, and is to count those of that tally.
    pub(crate) may_count: bool,
    /// The bytes of its prompt that the engine has not cached, if the dispatcher has a guess.
    pub(crate) cost: Option<NonZeroU32>,
    /// With a longer backlog than this, in microseconds, the dispatcher would rather choose again.
    pub(crate) backlog_limit: Option<NonZeroU32>,
    /// Which of the ranks that the worker has reported is to have it.
    pub(crate) rank: Option<u8>,
}

/// What a dispatcher that follows a worker's caches asks for, besides the load of its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wish {
    /// The position in the worker's journal from which on it is to be told of prompts.
    pub(crate) next: u64,
    /// The most hashes that it is to be told at once; zero for no prompts at all.
    pub(crate) most_hashes: u32,
}

impl Wish {
    /// They take 512 KiB.
    pub(crate) const MOST_HASHES: u32 = 1 << 16;

    pub(crate) fn of(worker: &PeerLoad, most_hashes: u32) -> Self {
        let next = worker.following.next.load(Relaxed);
        Self { next, most_hashes }
    }
}

/// A [`RankReport`] as it travels.
pub(crate) type RankBytes = [u8; 24];

pub(super) fn rank_bytes(report: &RankReport) -> RankBytes {
    let numbers = [
        report.running,
        report.backlog_micros,
        report.prefill_speed,
        report.last_prefill_micros,
        report.queued_micros,
        report.memory_permille,
    ];
    std::array::from_fn(|at| numbers[at / 4].to_be_bytes()[at % 4])
}

pub(super) fn rank_report(bytes: &RankBytes) -> RankReport {
    let number = |at: usize| u32::from_be_bytes(bytes.as_chunks().0[at]);
    RankReport {
        running: number(0),
        backlog_micros: number(1),
        prefill_speed: number(2),
        last_prefill_micros: number(3),
        queued_micros: number(4),
        memory_permille: number(5),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    /// A request's header. Its `Content-Length` says how much data is its body.
    Open {
        options: SendOptions,
        /// The identity group that it matched; empty if the dispatcher did not choose.
        group: &'a [u8],
        header: &'a [u8],
    },
    Reply {
        header: &'a [u8],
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
    /// The worker's time is nearly up. Streams that can go on elsewhere should.
    HandBack,
    Load(Report),
    /// A worker's only frame on a link whose requests it does not look at.
    Refusal(RefusalReason),
    /// A worker takes the bodies of eager requests up to the largest window.
    Invitation,
    /// Data that does not end its stream. What it stands for counts against the credit.
    Patch(Patch<'a>),
    /// A dispatcher follows the worker's caches from now on, or does so no longer.
    Follow(Option<Wish>),
    Prompt(SeenPrompt<'a>),
    Ranks(&'a [RankBytes]),
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub(super) fn put(self, stream: u32, out: &mut Buf) {
        let only = |payload| [payload, &[][..], &[]];
        match self {
            Self::Open {
                options,
                group,
                header,
            } => {
                let flags = u8::from(options.at_most_once) * AT_MOST_ONCE
                    + u8::from(options.streams) * STREAMS
                    + u8::from(options.is_suspect) * SUSPECT
                    + u8::from(options.knows_denials) * KNOWS_DENIALS
                    + u8::from(options.is_eager) * EAGER
                    + u8::from(options.takes_patches) * TAKES_PATCHES
                    + u8::from(options.is_confined) * CONFINED;
                let numbers =
                    [options.cost, options.backlog_limit].map(|n| n.map_or(0, NonZeroU32::get));
                let mut fixed = [0; 10];
                fixed[..8].copy_from_slice(numbers.map(u32::to_be_bytes).as_flattened());
                fixed[8..].copy_from_slice(&(group.len() as u16).to_be_bytes());
                match options.rank.is_some() || options.has_tally {
                    false => put_frame(out, (OPEN, flags, stream), [&fixed, group, header]),
                    true => put_extended(out, (flags, stream), [&fixed, group, header], options),
                }
            }
            Self::Load(report) => {
                let numbers = [
                    report.others,
                    report.capacity,
                    report.backlog_micros,
                    report.prefill_speed,
                    report.last_prefill_micros,
                ];
                let numbers = numbers.map(u32::to_be_bytes);
                put_frame(out, (LOAD, 0, stream), [numbers.as_flattened(), &[], &[]]);
            }
            Self::Reply { header } => put_frame(out, (REPLY, 0, stream), only(header)),
            Self::Data { bytes, end } => {
                put_frame(out, (DATA, u8::from(end) * END, stream), only(bytes))
            }
            Self::Credit(bytes) => {
                put_frame(out, (CREDIT, 0, stream), [&bytes.to_be_bytes(), &[], &[]])
            }
            Self::Reset(fault) => put_frame(out, (RESET, 0, stream), [&[fault.code()], &[], &[]]),
            Self::Refusal(reason) => {
                put_frame(out, (REFUSAL, 0, stream), [&[reason as u8], &[], &[]])
            }
            Self::Patch(Patch { start, end, middle }) => {
                let kept = [start, end].map(u16::to_be_bytes);
                put_frame(out, (PATCH, 0, stream), [kept.as_flattened(), middle, &[]]);
            }
            Self::Follow(None) => put_frame(out, (FOLLOW, 0, stream), only(&[])),
            Self::Follow(Some(Wish { next, most_hashes })) => {
                let (next, most) = (next.to_be_bytes(), most_hashes.to_be_bytes());
                put_frame(out, (FOLLOW, 0, stream), [&next, &most, &[]]);
            }
            Self::Prompt(prompt) => {
                let (next, [a, b, c, d]) = (prompt.next.to_be_bytes(), prompt.cost.to_be_bytes());
                let flags = u8::from(prompt.is_retracted) * RETRACTED;
                let hashes = prompt.hashes.as_flattened();
                put_frame(
                    out,
                    (PROMPT, flags, stream),
                    [&next, &[a, b, c, d, prompt.rank], hashes],
                );
            }
            Self::Ranks(ranks) => put_frame(out, (RANKS, 0, stream), only(ranks.as_flattened())),
            Self::Invitation => put_frame(out, (INVITATION, 0, stream), only(&[])),
            Self::HandBack => put_frame(out, (HAND_BACK, 0, stream), only(&[])),
            Self::Ping => put_frame(out, (PING, 0, stream), only(&[])),
            Self::Pong => put_frame(out, (PONG, 0, stream), only(&[])),
            Self::GoAway => put_frame(out, (GO_AWAY, 0, stream), only(&[])),
        }
    }

    fn parse(frame: FrameHeader, payload: &'a [u8]) -> Result<Option<Self>, Violation> {
        let short = Violation("a frame is too short");
        Ok(Some(match frame.kind {
            OPEN => {
                let (cost, rest) = payload.split_first_chunk().ok_or(short)?;
                let (backlog_limit, rest) = rest.split_first_chunk().ok_or(short)?;
                let (length, rest) = rest.split_first_chunk().ok_or(short)?;
                let length = u16::from_be_bytes(*length).into();
                let (group, header) = rest.split_at_checked(length).ok_or(short)?;
                let (rank, header) = match (frame.flags & HAS_RANK, header) {
                    (HAS_RANK, [header @ .., rank]) => (Some(*rank), header),
                    _ => (None, header),
                };
                let (more, header) = match header {
                    [.., b'\n', more @ MORE_FLAGS..=u8::MAX] => {
                        (*more, &header[..header.len() - 1])
                    }
                    _ => (0, header),
                };
                let options = SendOptions {
                    rank,
                    has_tally: more & HAS_TALLY != 0,
                    may_count: more & (HAS_TALLY | MAY_COUNT) == HAS_TALLY | MAY_COUNT,
                    at_most_once: frame.flags & AT_MOST_ONCE != 0,
                    is_suspect: frame.flags & SUSPECT != 0,
                    knows_denials: frame.flags & KNOWS_DENIALS != 0,
                    is_eager: frame.flags & EAGER != 0,
                    takes_patches: frame.flags & TAKES_PATCHES != 0,
                    is_confined: frame.flags & CONFINED != 0,
                    streams: frame.flags & STREAMS != 0,
                    cost: NonZeroU32::new(u32::from_be_bytes(*cost)),
                    backlog_limit: NonZeroU32::new(u32::from_be_bytes(*backlog_limit)),
                };
                Self::Open {
                    options,
                    group,
                    header,
                }
            }
            LOAD => {
                let numbers = payload.as_chunks().0.first_chunk().ok_or(short)?;
                let numbers: [u32; 5] = numbers.map(u32::from_be_bytes);
                Self::Load(Report {
                    others: numbers[0],
                    capacity: numbers[1],
                    backlog_micros: numbers[2],
                    prefill_speed: numbers[3],
                    last_prefill_micros: numbers[4],
                })
            }
            REPLY => Self::Reply { header: payload },
            CREDIT => Self::Credit(u32::from_be_bytes(*payload.first_chunk().ok_or(short)?)),
            RESET => Self::Reset(Fault::from_code(*payload.first().ok_or(short)?)),
            REFUSAL => Self::Refusal(match payload.first() {
                Some(1) => RefusalReason::NotAMember,
                Some(2) => RefusalReason::TooManyConnections,
                _ => RefusalReason::Unknown,
            }),
            PATCH => {
                let (start, rest) = payload.split_first_chunk().ok_or(short)?;
                let (end, middle) = rest.split_first_chunk().ok_or(short)?;
                let [start, end] = [*start, *end].map(u16::from_be_bytes);
                Self::Patch(Patch { start, end, middle })
            }
            FOLLOW if payload.is_empty() => Self::Follow(None),
            FOLLOW => {
                let (next, rest) = payload.split_first_chunk().ok_or(short)?;
                Self::Follow(Some(Wish {
                    next: u64::from_be_bytes(*next),
                    most_hashes: u32::from_be_bytes(*rest.first_chunk().ok_or(short)?),
                }))
            }
            PROMPT => {
                let (next, rest) = payload.split_first_chunk().ok_or(short)?;
                let (cost, rest) = rest.split_first_chunk().ok_or(short)?;
                let (rank, hashes) = rest.split_first().ok_or(short)?;
                Self::Prompt(SeenPrompt {
                    next: u64::from_be_bytes(*next),
                    cost: u32::from_be_bytes(*cost),
                    rank: *rank,
                    is_retracted: frame.flags & RETRACTED != 0,
                    hashes: hashes.as_chunks().0,
                })
            }
            RANKS => Self::Ranks(payload.as_chunks().0),
            INVITATION => Self::Invitation,
            HAND_BACK => Self::HandBack,
            PING => Self::Ping,
            PONG => Self::Pong,
            GO_AWAY => Self::GoAway,
            _ => return Ok(None),
        }))
    }
}

/// Further flags and the rank follow the header, where a worker that knows neither reads nothing.
#[cold]
fn put_extended(
    out: &mut Buf,
    (flags, stream): (u8, u32),
    parts: [&[u8]; 3],
    options: SendOptions,
) {
    let more = MORE_FLAGS | HAS_TALLY | (u8::from(options.may_count) * MAY_COUNT);
    let mut rest = parts[2].to_vec();
    rest.extend(options.has_tally.then_some(more));
    rest.extend(options.rank);
    let flags = flags | (u8::from(options.rank.is_some()) * HAS_RANK);
    put_frame(out, (OPEN, flags, stream), [parts[0], parts[1], &rest]);
}

#[inline(always)]
fn put_frame(out: &mut Buf, (kind, flags, stream): (u8, u8, u32), payload: [&[u8]; 3]) {
    let length = payload.iter().map(|part| part.len() as u32).sum::<u32>();
    let mut header = [kind, flags, 0, 0, 0, 0, 0, 0, 0, 0];
    header[2..6].copy_from_slice(&stream.to_be_bytes());
    header[6..].copy_from_slice(&length.to_be_bytes());
    out.put_all(&[&header, payload[0], payload[1], payload[2]]);
}

#[derive(Clone, Copy, Debug)]
struct FrameHeader {
    kind: u8,
    flags: u8,
    stream: u32,
    length: usize,
}

impl FrameHeader {
    fn parse(bytes: &[u8]) -> Self {
        let number = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|index| bytes[at + index]));
        Self {
            kind: bytes[0],
            flags: bytes[1],
            stream: number(2),
            length: number(6) as usize,
        }
    }
}

/// Finds frames in bytes that arrive in any pieces. A data frame is passed on in those pieces.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// The frame being read; for a data frame, with the length that is left.
    header: Option<FrameHeader>,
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
                None => {
                    match gather(&mut self.held, &mut input, HEADER_BYTES, FrameHeader::parse) {
                        Some(header) => self.header.insert(header),
                        None => return Ok(()),
                    }
                }
            };
            if header.kind == DATA {
                let bytes;
                (bytes, input) = input.split_at(header.length.min(input.len()));
                header.length -= bytes.len();
                let end = header.flags & END != 0 && header.length == 0;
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

/// Calls `finish` with the next `count` bytes, once they are all there. They are copied only if
/// they came in pieces.
#[inline(always)]
fn gather<T>(
    held: &mut Buf,
    input: &mut &[u8],
    count: usize,
    finish: impl FnOnce(&[u8]) -> T,
) -> Option<T> {
    let taken;
    if held.is_empty() && count <= input.len() {
        (taken, *input) = input.split_at(count);
        return Some(finish(taken));
    }
    (taken, *input) = input.split_at((count - held.len()).min(input.len()));
    held.put(taken);
    (held.len() == count).then(|| finish(&std::mem::take(held)))
}
