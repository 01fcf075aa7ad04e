//! The bytes of `otela-link/1`. Heads and workers are upgraded at different times, so these may be
//! added to and never changed. `tests/routing/promises.rs` has the handshake and the headers.

use std::num::NonZeroU32;

use otela_common::{RankReport, Report, Ticket};

use super::dial_back::{greeting, is_dial_back, ticket_in};
use super::frame::{Decoder, Frame, RefusalReason, SendOptions, Wish, rank_bytes, rank_report};
use super::patch::Patch;
use crate::message::marks::SeenPrompt;
use crate::message::{Denial, Fault, Retry};
use crate::rt::Buf;

#[track_caller]
fn reads_as(bytes: &[u8], expected: Option<(u32, Frame<'_>)>) {
    let mut count = 0;
    let fed = Decoder::default().feed(bytes, |stream, frame| {
        assert_eq!(Some((stream, frame)), expected);
        count += 1;
        Ok(())
    });
    assert_eq!((fed, count), (Ok(()), usize::from(expected.is_some())));
}

#[track_caller]
fn is_pinned(bytes: &[u8], stream: u32, frame: Frame<'_>) {
    reads_as(bytes, Some((stream, frame)));
    let mut written = Buf::default();
    frame.put(stream, &mut written);
    assert_eq!(&*written, bytes, "{frame:?}");
}

#[test]
fn an_open_frame_has_its_options_its_group_and_its_header() {
    let open = |options, group| Frame::Open {
        options,
        group,
        header: b"H",
    };
    for flags in 0..64 {
        let options = SendOptions {
            at_most_once: flags & 1 != 0,
            streams: flags & 2 != 0,
            is_suspect: flags & 4 != 0,
            knows_denials: flags & 8 != 0,
            is_eager: flags & 16 != 0,
            takes_patches: flags & 32 != 0,
            cost: NonZeroU32::new(7),
            backlog_limit: NonZeroU32::new(0x0809),
            rank: None,
            ..SendOptions::default()
        };
        let rest = b"\0\0\x01\x02\0\0\0\x0e\0\0\0\x07\0\0\x08\x09\0\x03allH";
        is_pinned(
            &[&[1, flags], &rest[..]].concat(),
            258,
            open(options, b"all"),
        );
    }
    let bytes = b"\x01\0\0\0\0\x01\0\0\0\x0b\0\0\0\0\0\0\0\0\0\0H";
    is_pinned(bytes, 1, open(SendOptions::default(), b""));
    let ranked = SendOptions {
        rank: Some(3),
        ..SendOptions::default()
    };
    let bytes = b"\x01\x40\0\0\0\x01\0\0\0\x0c\0\0\0\0\0\0\0\0\0\0H\x03";
    is_pinned(bytes, 1, open(ranked, b""));
    let confined = SendOptions {
        is_confined: true,
        ..SendOptions::default()
    };
    let bytes = b"\x01\x80\0\0\0\x01\0\0\0\x0b\0\0\0\0\0\0\0\0\0\0H";
    is_pinned(bytes, 1, open(confined, b""));
}

#[test]
fn a_tally_is_announced_between_the_header_and_the_rank() {
    let open = |may_count, rank| Frame::Open {
        options: SendOptions {
            has_tally: true,
            may_count,
            rank,
            ..SendOptions::default()
        },
        group: b"",
        header: b"H\n",
    };
    let bytes = b"\x01\0\0\0\0\x01\0\0\0\x0d\0\0\0\0\0\0\0\0\0\0H\n\x81";
    is_pinned(bytes, 1, open(false, None));
    let bytes = b"\x01\x40\0\0\0\x01\0\0\0\x0e\0\0\0\0\0\0\0\0\0\0H\n\x83\xff";
    is_pinned(bytes, 1, open(true, Some(255)));
}

#[test]
fn the_frames_about_caches_keep_their_bytes() {
    is_pinned(b"\x14\0\0\0\0\0\0\0\0\0", 0, Frame::Follow(None));
    let wish = Wish {
        next: 258,
        most_hashes: 3,
    };
    let bytes = b"\x14\0\0\0\0\0\0\0\0\x0c\0\0\0\0\0\0\x01\x02\0\0\0\x03";
    is_pinned(bytes, 0, Frame::Follow(Some(wish)));
    let prompt = SeenPrompt {
        next: 258,
        cost: 3,
        rank: 4,
        is_retracted: true,
        hashes: &[*b"abcdefgh"],
    };
    let bytes = b"\x15\x01\0\0\0\0\0\0\0\x15\0\0\0\0\0\0\x01\x02\0\0\0\x03\x04abcdefgh";
    is_pinned(bytes, 0, Frame::Prompt(prompt));
    let report = RankReport {
        running: 1,
        backlog_micros: 2,
        prefill_speed: 3,
        last_prefill_micros: 4,
        queued_micros: 5,
        memory_permille: 6,
    };
    let rank = b"\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x05\0\0\0\x06";
    assert_eq!((rank_bytes(&report), rank_report(rank)), (*rank, report));
    let bytes = [&b"\x16\0\0\0\0\0\0\0\0\x18"[..], rank].concat();
    is_pinned(&bytes, 0, Frame::Ranks(&[*rank]));
}

#[test]
fn every_other_kind_of_frame_keeps_its_bytes() {
    let data = |bytes, end| Frame::Data { bytes, end };
    is_pinned(
        b"\x02\0\0\0\0\x01\0\0\0\x01H",
        1,
        Frame::Reply { header: b"H" },
    );
    is_pinned(b"\x03\0\0\0\0\x01\0\0\0\x02ab", 1, data(b"ab", false));
    is_pinned(b"\x03\x01\0\0\0\x01\0\0\0\0", 1, data(b"", true));
    is_pinned(
        b"\x04\0\0\0\0\x01\0\0\0\x04\0\x02\0\0",
        1,
        Frame::Credit(128 << 10),
    );
    is_pinned(b"\x06\0\0\0\0\0\0\0\0\0", 0, Frame::Ping);
    is_pinned(b"\x07\0\0\0\0\0\0\0\0\0", 0, Frame::Pong);
    is_pinned(b"\x08\0\0\0\0\0\0\0\0\0", 0, Frame::GoAway);
    is_pinned(b"\x0d\0\0\0\0\0\0\0\0\0", 0, Frame::HandBack);
    is_pinned(b"\x0b\0\0\0\0\0\0\0\0\0", 0, Frame::Invitation);
    let patch = Frame::Patch(Patch {
        start: 258,
        end: 3,
        middle: b"ab",
    });
    is_pinned(b"\x0c\0\0\0\0\x01\0\0\0\x06\x01\x02\0\x03ab", 1, patch);
    let report = Report {
        others: 1,
        capacity: 2,
        backlog_micros: 3,
        prefill_speed: 4,
        last_prefill_micros: 5,
    };
    let load = b"\x09\0\0\0\0\0\0\0\0\x14\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x05";
    is_pinned(load, 0, Frame::Load(report));
}

#[test]
fn reasons_keep_their_numbers_and_what_they_promise() {
    let reset = |code| [5, 0, 0, 0, 0, 1, 0, 0, 0, 1, code];
    for (code, fault, is_unsent) in [
        (0, Fault::Cancelled, false),
        (1, Fault::Busy, true),
        (2, Fault::Draining, true),
        (3, Fault::EngineDown, true),
        (4, Fault::NoService, true),
        (5, Fault::Broken, false),
        (6, Fault::Stalled, false),
        (7, Fault::Unreachable, true),
        (9, Fault::Outdated, true),
        (10, Fault::Denied(Denial::NotOwn), true),
        (11, Fault::Denied(Denial::NotListed), true),
        (12, Fault::Denied(Denial::Blacklisted), true),
        (13, Fault::Denied(Denial::NoWallet), true),
    ] {
        is_pinned(&reset(code), 1, Frame::Reset(fault));
        assert_eq!(fault.retry() != Retry::IfRepeatable, is_unsent, "{fault:?}");
    }
    for unknown in [8, 14, 255] {
        reads_as(&reset(unknown), Some((1, Frame::Reset(Fault::Broken))));
    }

    let refusal = |code| [10, 0, 0, 0, 0, 0, 0, 0, 0, 1, code];
    is_pinned(&refusal(0), 0, Frame::Refusal(RefusalReason::Unknown));
    is_pinned(&refusal(1), 0, Frame::Refusal(RefusalReason::NotAMember));
    is_pinned(
        &refusal(2),
        0,
        Frame::Refusal(RefusalReason::TooManyConnections),
    );
    reads_as(
        &refusal(3),
        Some((0, Frame::Refusal(RefusalReason::Unknown))),
    );
}

#[test]
fn a_later_version_may_add_kinds_flags_and_numbers() {
    reads_as(b"\x7f\0\0\0\0\x01\0\0\0\x03new", None);
    let credit = b"\x04\x80\0\0\0\x01\0\0\0\x07\0\0\0\x09new";
    reads_as(credit, Some((1, Frame::Credit(9))));
}

#[test]
fn windows_and_patches_keep_their_sizes() {
    assert_eq!(super::session::INITIAL_WINDOW, 131_072);
    assert_eq!(super::session::MAX_WINDOW, 4_194_304);
    assert_eq!(super::patch::MAX_BYTES, 2048);
}

#[test]
fn a_worker_that_dials_back_names_the_protocol_and_its_ticket() {
    let bytes = b"\0otela-dial-back/1\n\x01\x02\x03\x04\x05\x06\x07\x08";
    let ticket = Ticket(0x0102_0304_0506_0708);
    assert!(is_dial_back(bytes[0]));
    assert_eq!(ticket_in(bytes), Some(ticket));
    assert_eq!(&*greeting(ticket), bytes);
}
