//! Splits a stream of server-sent events, from bytes that arrive in any pieces.

use std::mem::{replace, take};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    /// Empty unless the server named it.
    pub(super) name: Vec<u8>,
    /// Each line ends in a line feed.
    pub(super) data: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    event: Event,
    after_carriage_return: bool,
    after_first_line: bool,
}

impl Events {
    /// Takes bytes from the front of `bytes`, up to the end of the next event.
    pub(super) fn next(&mut self, bytes: &mut &[u8]) -> Option<Event> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let ending = bytes[end];
            self.line.extend_from_slice(&bytes[..end]);
            *bytes = &bytes[end + 1..];
            let follows_return = replace(&mut self.after_carriage_return, ending == b'\r');
            if !self.line.is_empty() {
                self.handle_line();
            } else if !(follows_return && ending == b'\n') {
                return Some(take(&mut self.event));
            }
        }
        self.line.extend_from_slice(take(bytes));
        None
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.line.len() + self.event.name.len() + self.event.data.len()
    }

    /// The event that the stream ended in, without its blank line.
    pub(super) fn unfinished(mut self) -> Event {
        self.handle_line();
        self.event
    }

    fn handle_line(&mut self) {
        let mut line = &self.line[..];
        if !replace(&mut self.after_first_line, true) {
            line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line);
        }
        // Older releases of llama.cpp report a failure in a field of their own.
        let error = line.strip_prefix(b"error:");
        if let Some(data) = line.strip_prefix(b"data:").or(error) {
            self.event.data.extend_from_slice(data);
            self.event.data.push(b'\n');
        }
        if let Some(name) = line.strip_prefix(b"event:") {
            self.event.name = name.trim_ascii().to_vec();
        } else if error.is_some() {
            self.event.name = b"error".to_vec();
        }
        self.line.clear();
    }
}
