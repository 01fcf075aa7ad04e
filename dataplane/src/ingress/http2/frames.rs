//! The little framing that is done outside the `h2` crate: it has no deadline for a header, and
//! cannot refuse a connection that it does not run.

/// As much of a client's preface as it takes to be no HTTP/1 request.
const PREFACE_START: &[u8] = b"PRI * HTTP/2";
const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// Whether a connection that starts with these bytes speaks HTTP/2.
pub(in crate::ingress) fn is_preface(start: &[u8]) -> bool {
    start.starts_with(PREFACE_START)
}

/// All that a server sends to say that it takes no stream, and why.
pub(in crate::ingress) fn refusal(cause: &str) -> Vec<u8> {
    let frame = |kind, payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 0, 0, 0, 0, 0], payload].concat()
    };
    let reason = u32::from(h2::Reason::REFUSED_STREAM).to_be_bytes();
    let farewell = [&[0; 4], &reason, cause.as_bytes()].concat();
    [frame(SETTINGS, &[]), frame(GOAWAY, &farewell)].concat()
}

/// A place in a client's bytes, which tells when it is in the middle of a header. It checks nothing.
#[derive(Default)]
pub(super) struct Frames {
    start: [u8; FRAME_HEADER_BYTES],
    filled: usize,
    /// What is left of the current frame, or of the preface.
    left: usize,
    headers_begun: u32,
    /// The current frame carries a header, or a part of one.
    is_in_header: bool,
    expects_continuation: bool,
}

impl Frames {
    pub(super) fn new() -> Self {
        Self {
            left: PREFACE_BYTES,
            ..Self::default()
        }
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.left.min(bytes.len());
            self.left -= skipped;
            bytes = &bytes[skipped..];
            let taken = bytes.len().min(FRAME_HEADER_BYTES - self.filled);
            self.start[self.filled..][..taken].copy_from_slice(&bytes[..taken]);
            self.filled += taken;
            bytes = &bytes[taken..];
            if self.filled < FRAME_HEADER_BYTES {
                return;
            }
            let [high, middle, low, kind, flags, ..] = self.start;
            self.filled = 0;
            self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
            self.headers_begun = self.headers_begun.wrapping_add((kind == HEADERS).into());
            self.is_in_header = matches!(kind, HEADERS | PUSH_PROMISE | CONTINUATION);
            self.expects_continuation = self.is_in_header && flags & END_HEADERS == 0;
        }
    }

    /// The number of the header that has begun and not ended.
    pub(super) fn unfinished_header(&self) -> Option<u32> {
        let is_unfinished = self.expects_continuation || (self.is_in_header && self.left > 0);
        is_unfinished.then_some(self.headers_begun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_unfinished_until_its_last_byte_however_the_bytes_are_split() {
        // Each byte, with the answer that is due once it has come.
        let mut script = vec![(HEADERS, None); PREFACE_BYTES];
        for (kind, flags, length, during, after) in [
            (SETTINGS, 0, 0, None, None),
            (HEADERS, END_HEADERS, 3, Some(1), None),
            (0, 0, 300, None, None),
            (HEADERS, 0, 2, Some(2), Some(2)),
            (CONTINUATION, 0, 0, Some(2), Some(2)),
            (CONTINUATION, END_HEADERS, 5, Some(2), None),
            (HEADERS, END_HEADERS, 0, None, None),
        ] {
            let before = script.last().unwrap().1;
            let [high, low] = u16::to_be_bytes(length);
            script.extend([0, high, low, kind, flags, 0, 0, 0].map(|byte| (byte, before)));
            script.extend(vec![(HEADERS, during); length.into()]);
            script.push((HEADERS, after));
        }
        for size in 1..=script.len() {
            let mut frames = Frames::new();
            for piece in script.chunks(size) {
                frames.feed(&Vec::from_iter(piece.iter().map(|(byte, _)| *byte)));
                assert_eq!(frames.unfinished_header(), piece.last().unwrap().1);
            }
        }
    }
}
