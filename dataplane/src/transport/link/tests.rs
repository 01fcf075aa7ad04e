use std::num::NonZeroU32;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use otela_common::Report;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

use super::frame::{Decoder, Frame, SendOptions, Violation};
use super::liveness::{Liveness, Verdict};
use super::patch::{self, Patch};
use super::session::{INITIAL_WINDOW, MAX_WINDOW, Role, Session};
use crate::message::body::Budget;
use crate::message::http::ReplyHeader;
use crate::message::{Caller, Fault, Piece, Pipe};
use crate::rt::Buf;
use crate::testing::{seeded, splits};

const HEADER: &[u8] = b"POST /v1/_service/llm/ HTTP/1.1\r\n\r\n";

fn cx() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// Writes frames out again with data byte by byte, so that how it was cut makes no difference.
fn transcribe(id: u32, frame: Frame<'_>, out: &mut Buf) {
    let Frame::Data { bytes, end } = frame else {
        return frame.put(id, out);
    };
    for bytes in bytes.chunks(1) {
        Frame::Data { bytes, end: false }.put(id, out);
    }
    if end {
        Frame::Data { bytes: &[], end }.put(id, out);
    }
}

pub(super) fn decode(pieces: &[&[u8]]) -> (Vec<u8>, Result<(), Violation>) {
    let (mut decoder, mut out) = (Decoder::default(), Buf::default());
    let outcome = pieces.iter().try_for_each(|piece| {
        decoder.feed(piece, |id, frame| {
            transcribe(id, frame, &mut out);
            Ok(())
        })
    });
    (out.to_vec(), outcome)
}

/// Both ends of a link, with the bytes between them moved by hand.
struct Pair {
    dispatcher: Rc<Session>,
    worker: Rc<Session>,
}

impl Pair {
    fn new() -> Self {
        Self {
            dispatcher: Session::new(Role::Dispatcher),
            worker: Session::new(Role::Worker),
        }
    }

    /// Returns the streams that the worker was given.
    fn exchange(&self) -> Vec<Stream> {
        let mut opened = Vec::new();
        for (from, to) in [
            (&self.dispatcher, &self.worker),
            (&self.worker, &self.dispatcher),
        ] {
            let fed = Decoder::default().feed(&from.take_output(), |id, frame| {
                opened.extend(
                    to.receive(id, frame)?
                        .map(|opened| Stream::accept(Rc::clone(to), &opened)),
                );
                Ok(())
            });
            fed.unwrap();
        }
        opened
    }

    /// Starts a request, for a streamed reply from a distant worker if `is_distant`.
    fn ask(&self, is_distant: bool) -> Result<Stream, Fault> {
        self.dispatcher.is_distant.set(is_distant);
        let options = SendOptions {
            streams: is_distant,
            ..SendOptions::default()
        };
        Stream::open(Rc::clone(&self.dispatcher), (HEADER, 0), b"", options)
    }

    fn open(&self, is_distant: bool) -> (Stream, Stream) {
        (self.ask(is_distant).unwrap(), self.exchange().remove(0))
    }
}

fn send(stream: &mut Stream, data: &[u8], end: bool) {
    stream.send(Piece {
        data: Buf::copy_of(data),
        end,
    });
}

fn recv(stream: &mut Stream) -> Poll<Result<(Vec<u8>, bool), Fault>> {
    stream
        .poll_recv(&mut cx())
        .map_ok(|piece| (piece.data.to_vec(), piece.end))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn frames_read_back_wherever_they_are_split(
        frames in vec((0..10_u8, any::<u32>(), vec(any::<u8>(), 0..12), any::<bool>()), 0..6),
    ) {
        let (mut input, mut expected) = (Buf::default(), Buf::default());
        for (kind, id, bytes, flag) in &frames {
            let (group, header) = bytes.split_at(bytes.len() / 3);
            let header = &[header, b"\n"].concat()[..];
            let frame = match kind {
                0 => Frame::Open { options: SendOptions { has_tally: id % 4 == 1, may_count: id % 8 == 1, is_eager: id % 13 == 0, takes_patches: id % 17 == 0, is_confined: id % 23 == 0, at_most_once: *flag, is_suspect: id % 7 == 0, knows_denials: id % 11 == 0, streams: id % 2 == 0, cost: NonZeroU32::new(id % 3), backlog_limit: NonZeroU32::new(id % 5), rank: (id % 19 == 0).then_some(*id as u8) }, group, header },
                8 => Frame::Load(Report { others: *id, capacity: 1, backlog_micros: 2, prefill_speed: 3, last_prefill_micros: !id }),
                1 => Frame::Reply { header },
                2 => Frame::Data { bytes, end: *flag },
                3 => Frame::Credit(!id),
                4 => Frame::Reset(Fault::from_code(bytes.len() as u8)),
                5 => Frame::Ping,
                6 => Frame::Pong,
                7 => Frame::GoAway,
                _ => {
                    input.put_all(&[&[200, 255, 0, 0, 0, 1, 0, 0, 0, bytes.len() as u8], bytes]);
                    continue;
                }
            };
            frame.put(*id, &mut input);
            transcribe(*id, frame, &mut expected);
        }
        for pieces in splits(&input) {
            prop_assert_eq!(decode(&pieces), (expected.to_vec(), Ok(())));
        }
    }

    #[test]
    fn pieces_that_go_as_patches_arrive_as_they_were(
        pieces in vec((vec(0..2_u8, 1..8), prop_oneof![4 => 1..3_usize, 1 => 1..600_usize]), 1..20),
    ) {
        let pair = Pair::new();
        let (mut asking, mut serving) = pair.open(true);
        // Enough rounds to run out of credit, in the middle of a piece or between two.
        for (bytes, times) in pieces.iter().cycle().take(400) {
            let (piece, mut arrived) = (bytes.repeat(*times), Vec::new());
            send(&mut serving, &piece, false);
            for _ in 0..2 {
                pair.exchange();
                if let Poll::Ready(piece) = recv(&mut asking) {
                    arrived.extend(piece.unwrap().0);
                }
                pair.exchange();
                let _ = serving.poll_flush(&mut cx());
            }
            prop_assert_eq!(arrived, piece);
        }
    }

    #[test]
    fn replies_of_any_size_share_a_link_and_arrive_whole(sizes in vec(0..700_000_usize, 1..4), budget in 0..1_usize << 20) {
        let (pair, budget) = (Pair::new(), Budget::new(budget, || {}));
        let pattern: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(2800);
        let start = |(index, size): (usize, &usize)| {
            let (mut asking, mut serving) = pair.open(false);
            asking.widen_within(&budget);
            send(&mut serving, &pattern[index..index + size], true);
            (asking, serving, &pattern[index..index + size])
        };
        let mut streams: Vec<_> = sizes.iter().enumerate().map(start).collect();
        for _ in 0..32 {
            pair.exchange();
            streams.retain_mut(|(asking, serving, left)| {
                let _ = serving.poll_flush(&mut cx());
                let Poll::Ready(piece) = recv(asking) else { return true };
                let (data, end) = piece.unwrap();
                *left = left.strip_prefix(&data[..]).expect("bytes arrive in order");
                assert_eq!(end, left.is_empty());
                !end
            });
        }
        prop_assert!(streams.is_empty() && !pair.dispatcher.has_streams());
    }
}

#[test]
fn a_stream_that_is_not_read_holds_up_no_other() {
    let pair = Pair::new();
    let ((mut slow, mut flood), (mut quick, mut token)) = (pair.open(false), pair.open(false));
    send(&mut flood, &vec![0; 10 * INITIAL_WINDOW], true);
    for _ in 0..3 {
        pair.exchange();
        assert!(flood.poll_flush(&mut cx()).is_pending());
    }
    send(&mut token, b"token", false);
    pair.exchange();
    assert_eq!(
        recv(&mut quick),
        Poll::Ready(Ok((b"token".to_vec(), false)))
    );
    assert_eq!(
        recv(&mut slow).map_ok(|(data, _)| data.len()),
        Poll::Ready(Ok(INITIAL_WINDOW))
    );
}

#[test]
fn only_what_changes_in_an_event_goes_a_long_way() {
    let event = |token| {
        format!(r#"data: {{"id":"chatcmpl-1","choices":[{{"delta":{{"content":"{token}"}}}}]}}"#)
    };
    for (is_distant, bytes) in [(false, 10 + event("two").len()), (true, 14 + "two".len())] {
        let pair = Pair::new();
        let (_asking, mut serving) = pair.open(is_distant);
        send(&mut serving, event("one").as_bytes(), false);
        pair.exchange();
        send(&mut serving, event("two").as_bytes(), false);
        assert_eq!(pair.worker.take_output().len(), bytes);
    }
}

#[test]
fn a_patch_that_was_not_asked_for_or_does_not_fit_is_a_violation() {
    let long = [0; patch::MAX_BYTES + 1];
    let patch = |start, middle| {
        Frame::Patch(Patch {
            start,
            end: 0,
            middle,
        })
    };
    for (is_distant, frame, fits) in [
        (true, patch(0, &long[1..]), true),
        (true, patch(0, &long), false),
        (true, patch(1, b"a"), false),
        (false, patch(0, b"a"), false),
    ] {
        let pair = Pair::new();
        let _streams = pair.open(is_distant);
        assert_eq!(pair.dispatcher.receive(1, frame).is_ok(), fits);
        assert!(pair.worker.receive(1, frame).is_err());
    }
}

#[test]
fn a_long_body_waits_for_no_credit_once_the_worker_has_invited_it() {
    for (is_invited, length, sent) in [
        (false, 400 << 10, INITIAL_WINDOW),
        (true, 400 << 10, 400 << 10),
        (true, MAX_WINDOW + 1, MAX_WINDOW),
    ] {
        let (pair, body) = (Pair::new(), vec![0; length]);
        if is_invited {
            pair.worker.invite();
            pair.exchange();
        }
        let header = format!("POST / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
        let (session, options) = (Rc::clone(&pair.dispatcher), SendOptions::default());
        let mut asking = Stream::open(session, (header.as_bytes(), length), b"", options).unwrap();
        let (mut serving, mut asked) =
            (pair.exchange().remove(0), pin!(asking.ask(body[..].into())));
        for _ in 0..32 {
            assert!(asked.as_mut().poll(&mut cx()).is_pending());
            pair.exchange();
        }
        assert_eq!(
            recv(&mut serving).map_ok(|it| it.0.len()),
            Poll::Ready(Ok(sent))
        );
    }
}

#[test]
fn a_whole_reply_gets_a_wide_window_only_while_memory_is_plentiful() {
    let (pair, budget) = (Pair::new(), Budget::new(16 << 20, || {}));
    let mut streams = [pair.open(false), pair.open(false)];
    let arrived = streams.each_mut().map(|(asking, serving)| {
        asking.expect_whole_reply(&budget);
        pair.exchange();
        send(serving, &vec![0; 400 << 10], true);
        for _ in 0..4 {
            pair.exchange();
            let _ = serving.poll_flush(&mut cx());
        }
        recv(asking).map_ok(|it| it.0.len())
    });
    assert_eq!(
        arrived,
        [400 << 10, INITIAL_WINDOW].map(|it| Poll::Ready(Ok(it)))
    );
}

#[test]
fn a_reply_that_breaks_off_gives_its_data_and_then_an_error() {
    let breaks: [fn(&Pair, Stream); 2] = [
        |pair, serving| {
            drop(serving);
            pair.exchange();
        },
        |pair, _| pair.dispatcher.close(Fault::LinkLost),
    ];
    for (break_off, fault) in breaks.into_iter().zip([Fault::Broken, Fault::LinkLost]) {
        let pair = Pair::new();
        let (mut asking, mut serving) = pair.open(false);
        serving.begin(&ReplyHeader::new(200, None, 9), None);
        send(&mut serving, b"part", false);
        pair.exchange();
        break_off(&pair, serving);
        let status = pin!(asking.ask(Default::default()))
            .poll(&mut cx())
            .map_ok(|header| header.status);
        assert_eq!(status, Poll::Ready(Ok(200)));
        assert_eq!(
            recv(&mut asking),
            Poll::Ready(Ok((b"part".to_vec(), false)))
        );
        assert_eq!(recv(&mut asking), Poll::Ready(Err(fault)));
    }
}

#[test]
fn a_suspect_link_gives_up_only_what_can_move_and_tells_the_worker() {
    let pair = Pair::new();
    let ((mut waiting, mut cancelled), (mut flowing, mut serving)) =
        (pair.open(false), pair.open(false));
    flowing.commit();
    pair.dispatcher.abandon_uncommitted();
    pair.exchange();
    assert_eq!(recv(&mut waiting), Poll::Ready(Err(Fault::LinkLost)));
    assert!(cancelled.poll_gone(&mut cx()).is_ready());
    assert!(recv(&mut flowing).is_pending() && serving.poll_gone(&mut cx()).is_pending());
    assert!(!pair.dispatcher.takes_streams());
}

#[test]
fn after_go_away_open_streams_finish_and_no_more_open() {
    let pair = Pair::new();
    let (mut asking, mut serving) = pair.open(false);
    pair.worker.retire();
    send(&mut serving, b"last", true);
    pair.exchange();
    assert_eq!(pair.ask(false).err(), Some(Fault::Unreachable));
    assert_eq!(recv(&mut asking), Poll::Ready(Ok((b"last".to_vec(), true))));
}

#[test]
fn breaking_the_protocol_is_noticed() {
    let pair = Pair::new();
    let _streams = pair.open(false);
    let open = Frame::Open {
        options: SendOptions::default(),
        group: b"",
        header: HEADER,
    };
    let flood = Frame::Data {
        bytes: &vec![0; INITIAL_WINDOW + 1],
        end: false,
    };
    assert!(pair.worker.receive(1, open).is_err());
    assert!(pair.dispatcher.receive(2, open).is_err());
    assert!(pair.worker.receive(1, flood).is_err());
    assert!(decode(&[b"\x02\0\0\0\0\x01\x7F\0\0\0"]).1.is_err());
}

#[test]
fn silence_is_probed_then_suspected_then_fatal() {
    let first = |verdict, is_listed| {
        let mut liveness = Liveness::default();
        (1..100).find(|_| liveness.tick(is_listed) == verdict)
    };
    assert_eq!(first(Verdict::Ping, true), Some(2));
    assert_eq!(
        (
            first(Verdict::Suspect, false),
            first(Verdict::Suspect, true)
        ),
        (Some(3), Some(10))
    );
    assert_eq!(first(Verdict::Dead, true), Some(30));

    let mut answering = Liveness::default();
    for _ in 0..2 * 3600 {
        match answering.tick(false) {
            Verdict::Ping => answering.heard(),
            verdict => assert_eq!(verdict, Verdict::Alive),
        }
    }
}
