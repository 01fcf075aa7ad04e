//! Fuzz target: a link's frames, and what both ends of a session make of them.

use std::num::NonZeroU32;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use otela_common::Report;

use super::frame::{Decoder, Frame, RefusalReason, SendOptions, Wish};
use super::patch::Patch;
use super::session::{INITIAL_WINDOW, MAX_WINDOW, Role, Session};
use super::stream::Stream;
use super::tests::decode;
use crate::fuzz::{Target, pieces};
use crate::message::http::ReplyHeader;
use crate::message::http::fuzz::read_back;
use crate::message::marks::SeenPrompt;
use crate::message::{Fault, Piece, Pipe};
use crate::rt::Buf;

pub(crate) const LINK: Target = Target {
    name: "link",
    check,
    seeds,
    words: "\x03\x01\0\0\0\x01\0\0\0\0~\x04\0\0\0\0\x02\0\0\0\x04\0\0\0\x01~\x05\0\0\0\0\x01\0\0\0\x01\x01~\
        \x06\0\0\0\0\0\0\0\0\0~\x08\0\0\0\0\0\0\0\0\0~\x0a\0\0\0\0\0\0\0\0\0~\r\n~101~100~307~//~;~\
        Location: ~Set-Cookie: ~Content-Type: ~application/json~text/event-stream~Alt-Svc:~domain",
};

const REQUEST: &[u8] = b"POST /a HTTP/1.1\r\nContent-Length: 2\r\n\r\n";
const UPGRADE: &[u8] = b"GET /a HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

fn seeds() -> Vec<Vec<u8>> {
    let options = SendOptions {
        streams: true,
        cost: NonZeroU32::new(9),
        ..SendOptions::default()
    };
    let open = |group, header| Frame::Open {
        options,
        group,
        header,
    };
    let reply = |header: &'static str| Frame::Reply {
        header: header.as_bytes(),
    };
    let data = |end| Frame::Data { bytes: b"ab", end };
    let patch = |start, end| {
        Frame::Patch(Patch {
            start,
            end,
            middle: b"cde",
        })
    };
    let wish = Wish {
        next: 1,
        most_hashes: 9,
    };
    let prompt = SeenPrompt {
        hashes: &[[7; 8]; 2],
        ..SeenPrompt::default()
    };
    let redirect = "HTTP/1.1 307 X\r\nLocation: /a:b\r\nSet-Cookie: a=b; Path=/; Secure\r\n\
        Content-Type: application/json;a=b\r\nX-Accel-Redirect: /\r\n\r\n";
    let seeds: [&[_]; 4] = [
        &[
            (1, open(b"model=m", REQUEST)),
            (1, data(false)),
            (1, Frame::Credit(7)),
            (0, Frame::Ping),
            (0, Frame::Follow(Some(wish))),
        ],
        &[
            (2, open(b"", UPGRADE)),
            (2, data(true)),
            (2, Frame::Reset(Fault::Cancelled)),
        ],
        &[
            (0, Frame::Invitation),
            (1, reply(redirect)),
            (1, patch(0, 0)),
            (1, patch(1, 1)),
            (1, data(true)),
            (0, Frame::Load(Report::default())),
            (0, Frame::Prompt(prompt)),
            (0, Frame::Ranks(&[[1; 24]; 2])),
            (0, Frame::GoAway),
        ],
        &[
            (2, reply("HTTP/1.1 101 X\r\n\r\n")),
            (0, Frame::Pong),
            (0, Frame::Refusal(RefusalReason::NotAMember)),
        ],
    ];
    let encode = |frames: &[(u32, Frame<'_>)]| {
        let mut out = Buf::default();
        frames
            .iter()
            .for_each(|(id, frame)| frame.put(*id, &mut out));
        out.to_vec()
    };
    seeds.map(encode).into()
}

fn check(input: &[u8]) -> bool {
    let whole = decode(&[input]);
    assert_eq!(decode(&pieces(input)), whole);
    assert_eq!(decode(&[&whole.0]), (whole.0, Ok(())));
    converse(Role::Dispatcher, input) | converse(Role::Worker, input)
}

/// Plays `input` to one end, whose streams echo their data. Returns whether it kept the link.
fn converse(role: Role, input: &[u8]) -> bool {
    let (session, mut decoder, mut streams) = (Session::new(role), Decoder::default(), Vec::new());
    if role == Role::Dispatcher {
        session.is_distant.set(true);
        let options = SendOptions {
            streams: true,
            ..SendOptions::default()
        };
        let open = |header| Stream::open(Rc::clone(&session), (header, 2), b"", options);
        streams.extend([REQUEST, UPGRADE].map(|header| open(header).unwrap()));
    }
    let mut most = INITIAL_WINDOW;
    let outcome = decoder.feed(input, |id, frame| {
        if let Some(opened) = session.receive(id, frame)? {
            streams.push(Stream::accept(Rc::clone(&session), &opened));
            most = most.max(if opened.options.is_eager {
                MAX_WINDOW
            } else {
                0
            });
        }
        for (id, slot) in &mut session.state.borrow_mut().streams {
            assert!(slot.allowance + slot.inbox.len() <= most);
            if let Some(header) = slot.reply.take() {
                assert!(header.status >= 200 || (header.status, *id) == (101, 2));
                check_vetted(&header);
            }
        }
        streams.retain_mut(echo);
        Ok(())
    });
    drop(streams);
    assert!(!session.has_streams());
    assert_eq!(decode(&[&session.take_output()]).1, Ok(()));
    outcome.is_ok()
}

/// Returns whether the stream goes on.
fn echo(stream: &mut Stream) -> bool {
    match stream.poll_recv(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(Piece { data, end })) => {
            stream.send(Piece { data, end });
            !end
        }
        Poll::Ready(Err(_)) => false,
        Poll::Pending => true,
    }
}

fn check_vetted(header: &ReplyHeader) {
    // A client reads this one, so our limit on fields does not apply.
    read_back(&[&header.text[..], b"\r\n"].concat(), |input| {
        ReplyHeader::parse_within(input, 512, |_, _| true)
    });
    let text = String::from_utf8_lossy(&header.text).to_ascii_lowercase();
    assert!(!text.contains("\nalt-svc:") && !text.contains("\nx-accel-"));
    assert!(header.status / 100 != 3 || !text.contains("\nlocation: //"));
    for cookie in text.lines().filter(|line| line.starts_with("set-cookie:")) {
        let mut attributes = cookie.split(';').skip(1).map(str::trim_ascii);
        assert!(!attributes.any(|it| it.starts_with("path=") || it.starts_with("domain=")));
    }
}
