//! A client that writes and reads single frames, and keeps no rule of the protocol.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use h2::Reason;

use crate::support::{Node, patient};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PUSH_PROMISE: u8 = 5;
pub(super) const PING: u8 = 6;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;
pub(super) const END_STREAM: u8 = 1;
pub(super) const ACK: u8 = 1;
pub(super) const END_HEADERS: u8 = 4;
/// A request for the model `m`, which needs no body.
pub(super) const RUN: &str = "/v1/service/llm/run?model=m";

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: u32,
    pub(super) payload: Vec<u8>,
}

impl Frame {
    /// Of a RST_STREAM or a GOAWAY.
    pub(super) fn reason(&self) -> Reason {
        let at = if self.kind == GOAWAY { 4 } else { 0 };
        u32::from_be_bytes(self.payload[at..at + 4].try_into().unwrap()).into()
    }
}

pub(super) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A string as HPACK writes it, without Huffman coding.
pub(super) fn string(text: &str) -> Vec<u8> {
    let mut bytes = vec![text.len().min(127) as u8];
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            bytes.push(rest as u8 | 128);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
    [&bytes, text.as_bytes()].concat()
}

/// The header block of a POST.
pub(super) fn block(path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    let start = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "localhost"),
        (":path", path),
    ];
    let fields = start.iter().chain(fields);
    Vec::from_iter(fields.flat_map(|(name, value)| [vec![0], string(name), string(value)].concat()))
}

/// A whole request for [`RUN`].
pub(super) fn request(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &block(RUN, &[]))
}

/// The header of one whose body is to follow.
pub(super) fn upload(stream: u32, fields: &[(&str, &str)]) -> Vec<u8> {
    frame(HEADERS, END_HEADERS, stream, &block(RUN, fields))
}

pub(super) fn reset(stream: u32) -> Vec<u8> {
    frame(
        RST_STREAM,
        0,
        stream,
        &u32::from(Reason::CANCEL).to_be_bytes(),
    )
}

pub(super) fn window(stream: u32, bytes: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes())
}

/// The numbers of a client's first `count` streams.
pub(super) fn stream_ids(count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(|index| 2 * index + 1)
}

pub(super) struct Raw(BufReader<TcpStream>);

impl Raw {
    pub(super) fn open(node: &Node) -> Self {
        Self::with_window(node, 65_535)
    }

    /// Each stream may be sent `bytes` at first.
    pub(super) fn with_window(node: &Node, bytes: u32) -> Self {
        let mut raw = Self::silent(node);
        let settings = [&[0, 4][..], &bytes.to_be_bytes()].concat();
        raw.send([PREFACE, &frame(SETTINGS, 0, 0, &settings)].concat());
        raw.next(&[SETTINGS]);
        raw.send(frame(SETTINGS, ACK, 0, &[]));
        raw
    }

    pub(super) fn silent(node: &Node) -> Self {
        let socket = TcpStream::connect(node.addr).and_then(patient);
        Self(BufReader::new(socket.unwrap()))
    }

    pub(super) fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub(super) fn send(&self, bytes: impl AsRef<[u8]>) {
        self.socket().write_all(bytes.as_ref()).unwrap();
    }

    /// `None` once the server has closed.
    pub(super) fn read(&mut self) -> Option<Frame> {
        let mut start = [0; 9];
        if let Err(error) = self.0.read_exact(&mut start) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "no frame came");
            return None;
        }
        let mut payload = vec![0; u32::from_be_bytes([0, start[0], start[1], start[2]]) as usize];
        self.0.read_exact(&mut payload).unwrap();
        Some(Frame {
            kind: start[3],
            flags: start[4],
            stream: u32::from_be_bytes(start[5..].try_into().unwrap()),
            payload,
        })
    }

    /// The next frame of one of these kinds.
    #[track_caller]
    pub(super) fn next(&mut self, kinds: &[u8]) -> Frame {
        let mut frames = std::iter::from_fn(|| self.read());
        let found = frames.find(|frame| kinds.contains(&frame.kind));
        found.expect("the connection stays open")
    }

    /// The body of the next reply that has one, which must end cleanly.
    #[track_caller]
    pub(super) fn text(&mut self) -> String {
        let mut body = Vec::new();
        loop {
            let frame = self.next(&[DATA, RST_STREAM]);
            assert_eq!(frame.kind, DATA, "{frame:?}");
            body.extend(frame.payload);
            if frame.flags & END_STREAM != 0 {
                return String::from_utf8(body).unwrap();
            }
        }
    }

    /// The frames that come before the server has read all that was sent so far.
    #[track_caller]
    pub(super) fn catch_up(&mut self) -> Vec<Frame> {
        self.send(frame(PING, 0, 0, b"catch up"));
        let frames = std::iter::repeat_with(|| self.read().expect("the connection stays open"));
        Vec::from_iter(frames.take_while(|frame| frame.payload != b"catch up"))
    }

    /// Reads until the server closes, and returns the reason in its last GOAWAY.
    #[track_caller]
    pub(super) fn farewell(&mut self) -> Reason {
        let frames = std::iter::from_fn(|| self.read());
        let last = frames.filter(|frame| frame.kind == GOAWAY).last();
        last.expect("the server says why it closes").reason()
    }
}
