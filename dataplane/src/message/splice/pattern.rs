//! Reads an event without parsing it. Nearly every event differs from the one before only in its
//! text and in numbers, so it is enough to compare the bytes around the text.

use memchr::memchr3;
use memchr::memmem::find_iter;

/// The keys that the APIs have text under.
const KEYS: [&[u8]; 5] = [
    b"\"content\"",
    b"\"text\"",
    b"\"delta\"",
    b"\"reasoning_content\"",
    b"\"reasoning\"",
];
const MAX_EVENT_BYTES: usize = 2 << 10;

/// The bytes of an event that stand before and after its text, with the quotes.
pub(super) struct Pattern {
    pub(super) before: Box<[u8]>,
    pub(super) after: Box<[u8]>,
}

impl Pattern {
    /// `text` is what the event `raw` adds to its answer. An event that has it twice has no pattern,
    /// since digits in the second would pass for a number.
    pub(super) fn of(raw: &[u8], text: &str) -> Option<Self> {
        let at_key = |after_key: usize| {
            let value = raw[after_key..].trim_ascii_start().strip_prefix(b":")?;
            let inside = value.trim_ascii_start().strip_prefix(b"\"")?;
            let start = raw.len() - inside.len();
            let end = start + string_length(inside)?;
            let found: String = serde_json::from_slice(&raw[start - 1..=end]).ok()?;
            (found == text).then(|| Self {
                before: raw[..start].into(),
                after: raw[end..].into(),
            })
        };
        let keys = KEYS.iter().filter(|_| raw.len() <= MAX_EVENT_BYTES);
        let places = keys.flat_map(|key| find_iter(raw, key).map(|at| at + key.len()));
        let mut patterns = places.filter_map(at_key);
        patterns.next().filter(|_| patterns.next().is_none())
    }

    /// If `input` starts with such an event: its text with the escapes, and what follows the event.
    #[inline]
    pub(super) fn take<'a>(&self, input: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let inside = strip(input, &self.before)?;
        let (text, rest) = inside.split_at(string_length(inside)?);
        Some((text, strip(rest, &self.after)?))
    }
}

/// How far it is to the closing quote.
#[inline]
fn string_length(inside: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr3(b'"', b'\\', b'\n', inside.get(at..)?)?;
        match inside[at] {
            b'"' => return Some(at),
            b'\\' => at += 2,
            _ => return None,
        }
    }
}

#[inline]
fn strip<'a>(input: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    (input.strip_prefix(start)).or_else(|| strip_but_for_numbers(input, start))
}

fn strip_but_for_numbers<'a>(mut input: &'a [u8], mut start: &[u8]) -> Option<&'a [u8]> {
    let digits = |bytes: &[u8]| bytes.iter().take_while(|it| it.is_ascii_digit()).count();
    loop {
        let words = (input.as_chunks::<16>().0.iter()).zip(start.as_chunks::<16>().0);
        let mut same = 16 * words.take_while(|(a, b)| a == b).count();
        let bytes = input[same..].iter().zip(&start[same..]);
        same += bytes.take_while(|(a, b)| a == b).count();
        if same == start.len() {
            return Some(&input[same..]);
        }
        let is_in_number = start[..same].last().is_some_and(u8::is_ascii_digit);
        match (digits(&input[same..]), digits(&start[same..])) {
            (0, 0) => return None,
            (0, _) | (_, 0) if !is_in_number => return None,
            (ours, theirs) => (input, start) = (&input[same + ours..], &start[same + theirs..]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_and_numbers_may_differ() {
        let event = |time: &str, text: &str, end: &str| {
            format!(r#"data: {{"t":{time},"delta":{{"content":"{text}"}},"n":{end}}}"#) + "\n\n"
        };
        let pattern = Pattern::of(event("99", "a", "9").as_bytes(), "a").unwrap();
        let read = |event: String| {
            let (text, rest) = pattern.take(event.as_bytes())?;
            assert!(rest.is_empty());
            String::from_utf8(text.to_vec()).ok()
        };
        for (time, text, end) in [("99", "", "9"), ("100", r#"\"\\"#, "10"), ("9", "é", "95")] {
            assert_eq!(read(event(time, text, end)).as_deref(), Some(text));
        }
        for (time, text, end) in [
            ("", "a", "9"),
            ("99", r#"a","tool":"b"#, "9"),
            ("99", "a\n", "9"),
            ("99", "a", "null"),
        ] {
            assert_eq!(read(event(time, text, end)), None, "{text} {end}");
        }
        let whole = event("100", "a", "10");
        assert!((0..whole.len()).all(|length| read(whole[..length].into()).is_none()));
    }
}
