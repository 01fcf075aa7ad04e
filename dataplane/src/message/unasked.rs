//! Takes the event with a stream's usage out of it, for a client that did not ask for that. Pure.
//!
//! Every other byte passes. Only the start of a line that has not ended is held back.

use std::mem;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use otela_common::dialect::Meaning;

use super::pipe::Piece;
use crate::rt::Buf;

/// An event with nothing but usage is far shorter.
const LONGEST_LINE_BYTES: usize = 8 << 10;

static COUNT: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"_tokens\""));

#[derive(Default)]
pub(crate) struct UsageFilter {
    held: Vec<u8>,
    /// The start of the present line has been passed on.
    is_in_long_line: bool,
    /// The last line was dropped, so the blank one that ends its event is too.
    has_dropped: bool,
}

impl UsageFilter {
    /// `piece` may be left empty.
    pub(crate) fn apply(&mut self, piece: &mut Piece) {
        let is_between_lines = self.held.is_empty() && !self.is_in_long_line && !self.has_dropped;
        if is_between_lines && piece.data.ends_with(b"\n") && COUNT.find(&piece.data).is_none() {
            return;
        }
        let mut out = Buf::default();
        for part in piece.data.split_inclusive(|byte| *byte == b'\n') {
            let has_ended = part.ends_with(b"\n");
            if self.is_in_long_line || self.held.len() + part.len() > LONGEST_LINE_BYTES {
                out.put_all(&[&mem::take(&mut self.held), part]);
                (self.is_in_long_line, self.has_dropped) = (!has_ended, false);
                continue;
            }
            self.held.extend_from_slice(part);
            if has_ended {
                self.end_line(&mut out);
            }
        }
        if piece.end {
            self.end_line(&mut out);
        }
        piece.data = out;
    }

    fn end_line(&mut self, out: &mut Buf) {
        let line = mem::take(&mut self.held);
        let is_usage = line.strip_prefix(b"data:").is_some_and(|data| {
            COUNT.find(data).is_some() && Meaning::of(b"", data) == Meaning::Usage
        });
        let follows_usage = mem::replace(&mut self.has_dropped, is_usage);
        if !(is_usage || (follows_usage && line.trim_ascii().is_empty())) {
            out.put(&line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::splits;

    fn filtered(pieces: &[&[u8]]) -> String {
        let (mut filter, mut out) = (UsageFilter::default(), Vec::new());
        for (index, bytes) in pieces.iter().enumerate() {
            let (data, end) = (Buf::copy_of(bytes), index + 1 == pieces.len());
            let mut piece = Piece { data, end };
            filter.apply(&mut piece);
            out.extend_from_slice(&piece.data);
        }
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_the_usage_event_is_lost_wherever_the_stream_is_split() {
        let before = concat!(
            "data: {\"choices\":[],\"prompt_filter_results\":[]}\n\n: ping\n\n",
            "data: {\"choices\":[{\"delta\":{\"content\":\"é \\\"choices\\\":[]\"}}],\"usage\":null}\n\n",
            "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":3}}\n\n",
        );
        let usage = "data:{\"choices\": [ ],\"usage\":{\"prompt_tokens\":3}}\n\n";
        for (line_end, after) in [
            ("\n", "data: [DONE]\n\n"),
            ("\r\n", "data: [DONE]"),
            ("\n", ""),
        ] {
            let stream = [before, usage, after].concat().replace('\n', line_end);
            let expected = [before, after].concat().replace('\n', line_end);
            for pieces in splits(stream.as_bytes()) {
                assert_eq!(filtered(&pieces), expected);
            }
        }
    }

    #[test]
    fn a_long_line_is_not_held_back_and_is_never_judged_by_its_end() {
        let start = format!("data: \"{}", "x".repeat(LONGEST_LINE_BYTES));
        let mut piece = Piece {
            data: Buf::copy_of(start.as_bytes()),
            end: false,
        };
        UsageFilter::default().apply(&mut piece);
        assert_eq!(*piece.data, *start.as_bytes());
        let end = "data: {\"choices\":[],\"prompt_tokens\":1}\n\n";
        assert_eq!(filtered(&[start.as_bytes(), end.as_bytes()]), start + end);
    }
}
