//! Reads the top-level members of a JSON object. Nearly all of a request is strings, which are
//! skipped with vector instructions; nesting is only counted, so depth costs no stack.

use std::ops::Range;

use memchr::memchr;
use otela_common::MAX_GROUP_BYTES;
use otela_common::blocks::{BLOCK, Block, equal, marks};

use super::found::{Found, Text, Value};
use super::traits::{Ends, Traits, note_end};

/// An escape takes at most six bytes for each one that it stands for.
const MAX_ESCAPED_BYTES: usize = 6 * MAX_GROUP_BYTES + 2;

/// Stops at the first thing that is not JSON, and keeps what it has found.
pub(super) fn scan<'a>(body: &'a [u8], found: &mut Found<'_>, traits: &mut Traits<'a>) {
    let mut cursor = Cursor::new(body);
    let mut opener = b'{';
    while cursor.member(opener, found, traits).is_some() {
        opener = b',';
    }
}

/// Where the top-level member `key` has its value, quotes included, and that value, if it is a
/// string. The last duplicate wins.
pub(crate) fn locate(key: &[u8], body: &[u8]) -> Option<(Range<usize>, Text)> {
    let place = place_of(key, body)?;
    match Cursor::new(body).decode(place.clone()) {
        Value::Text(text) => Some((place, text)),
        _ => None,
    }
}

/// That member's value as JSON, whatever its type.
pub(crate) fn member<'a>(key: &[u8], body: &'a [u8]) -> Option<&'a [u8]> {
    place_of(key, body).map(|place| &body[place])
}

fn place_of(key: &[u8], body: &[u8]) -> Option<Range<usize>> {
    let ([place], _) = places([key], body);
    place
}

/// Where an object that is not empty has the values of some members, and its closing brace.
pub(crate) struct Object<const N: usize> {
    pub(crate) values: [Option<Range<usize>>; N],
    pub(crate) end: usize,
}

/// `None` unless the body starts with such an object. The last duplicate of a member wins.
pub(crate) fn object<const N: usize>(keys: [&str; N], body: &[u8]) -> Option<Object<N>> {
    let (values, end) = places(keys.map(str::as_bytes), body);
    Some(Object { values, end: end? })
}

fn places<const N: usize>(
    keys: [&[u8]; N],
    body: &[u8],
) -> ([Option<Range<usize>>; N], Option<usize>) {
    let (mut cursor, mut opener) = (Cursor::new(body), b'{');
    let (mut values, mut end) = ([const { None }; N], None);
    let mut next = || {
        cursor.expect(std::mem::replace(&mut opener, b','))?;
        let name = cursor.string()?;
        cursor.expect(b':')?;
        let value = cursor.value(&mut Ends::new())?;
        if let Value::Text(name) = cursor.decode(name)
            && let Some(index) = keys.iter().position(|key| **key == *name)
        {
            values[index] = Some(value);
        }
        end = (cursor.peek() == Some(b'}')).then_some(cursor.at);
        Some(())
    };
    while next().is_some() {}
    (values, end)
}

/// A text, and how much of it has been read.
struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    fn new(body: &'a [u8]) -> Self {
        const BOM: &[u8] = b"\xEF\xBB\xBF";
        let at = BOM.len() * usize::from(body.starts_with(BOM));
        Self { text: body, at }
    }

    #[inline(always)]
    fn member(&mut self, opener: u8, found: &mut Found<'_>, traits: &mut Traits<'a>) -> Option<()> {
        self.expect(opener)?;
        let key = self.string()?;
        self.expect(b':')?;
        let mut ends = Ends::new();
        let value = self.value(&mut ends)?;
        let decoded;
        let name = match self.plain(key.clone()) {
            Some(name) => name,
            None => {
                decoded = unescape(&self.text[key]);
                let Value::Text(text) = &decoded else {
                    return Some(());
                };
                text
            }
        };
        if let Some(slot) = found.slot(name) {
            *slot = self.decode(value.clone());
        }
        traits.note(name, &self.text[value], &ends);
        Some(())
    }

    /// The text of the value at this place.
    #[inline(always)]
    fn decode(&self, value: Range<usize>) -> Value {
        if self.text.get(value.start) != Some(&b'"') {
            return Value::Other;
        }
        let plain = self.plain(value.clone());
        plain.map_or_else(|| unescape(&self.text[value]), Value::text)
    }

    /// What is between a string's quotes, unless it has an escape.
    #[inline(always)]
    fn plain(&self, string: Range<usize>) -> Option<&'a [u8]> {
        let inside = &self.text[string.start + 1..string.end - 1];
        let has_escape = match inside.len() {
            ..BLOCK => {
                marks(self.text, string.start + 1, |it| equal(it, b'\\'))
                    & !(u32::MAX << inside.len())
                    != 0
            }
            _ => memchr(b'\\', inside).is_some(),
        };
        (!has_escape).then_some(inside)
    }

    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte if byte <= b' ' && byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Returns the place of the string with its quotes.
    #[inline(always)]
    fn string(&mut self) -> Option<Range<usize>> {
        self.expect(b'"')?;
        let start = self.at - 1;
        self.at = string_end(self.text, self.at)?;
        Some(start..self.at)
    }

    /// Returns the place of a value, and notes where its last elements end.
    #[inline(always)]
    fn value(&mut self, ends: &mut Ends) -> Option<Range<usize>> {
        if self.peek()? == b'"' {
            return self.string();
        }
        let (text, start) = (self.text, self.at);
        let (mut at, mut depth) = (start, 0_usize);
        loop {
            at += 1;
            match text.get(at - 1)? {
                b'"' => at = string_end(text, at)?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' | b',' if depth == 0 => {
                    self.at = at - 1;
                    return Some(start..self.at);
                }
                b'}' | b']' => {
                    depth -= 1;
                    if depth == 1 {
                        note_end(ends, at - start);
                    }
                }
                _ => {}
            }
        }
    }
}

/// Just behind the closing quote of the string whose inside starts `at`.
#[inline(always)]
fn string_end(text: &[u8], at: usize) -> Option<usize> {
    // Most strings are keys and short words.
    let quotes = marks(text, at, |it| equal(it, b'"'));
    let end = at + quotes.trailing_zeros() as usize;
    match quotes != 0 && text[end - 1] != b'\\' {
        true => Some(end + 1),
        false => long_string_end(text, at),
    }
}

/// Prose and code have many quotes, so `memchr` pays only for a long stretch without any.
fn long_string_end(text: &[u8], mut at: usize) -> Option<usize> {
    const STEP: usize = 4 * BLOCK;
    let is_escaped = |quote: usize| match text[..quote] {
        [.., before, b'\\'] if before != b'\\' => true,
        ref before => before.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1,
    };
    let mut blank_steps = 0;
    loop {
        let step = text[at..].first_chunk::<STEP>().filter(|_| blank_steps < 4);
        let Some(step) = step else {
            at += memchr(b'"', &text[at..])? + 1;
            blank_steps = 0;
            if is_escaped(at - 1) {
                continue;
            }
            return Some(at);
        };
        let blocks: [_; 4] =
            std::array::from_fn(|index| equal(Block::from_array(step.as_chunks().0[index]), b'"'));
        blank_steps += 1;
        if (blocks[0] | blocks[1] | blocks[2] | blocks[3]).any() {
            let join = |all: u64, block: &Block| all << BLOCK | u64::from(block.to_bitmask());
            let mut quotes: u64 = blocks.iter().rev().fold(0, join);
            while quotes != 0 {
                let quote = at + quotes.trailing_zeros() as usize;
                if !is_escaped(quote) {
                    return Some(quote + 1);
                }
                quotes &= quotes - 1;
            }
            blank_steps = 0;
        }
        at += STEP;
    }
}

#[cold]
fn unescape(quoted: &[u8]) -> Value {
    if quoted.len() > MAX_ESCAPED_BYTES {
        return Value::Other;
    }
    let text = serde_json::from_slice::<String>(quoted);
    text.map_or(Value::Other, |text| Value::text(text.as_bytes()))
}
