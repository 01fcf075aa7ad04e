//! Reads the token counts that a reply reports, in the words of the OpenAI and Anthropic APIs.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use otela_common::Usage;

/// Inside a string the quote would be escaped, so generated text cannot match.
static KEY_END: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"_tokens\""));
/// Longer than a key with its number.
const SEAM_BYTES: usize = 64;

/// False if `text` cannot hold a whole count.
pub(super) fn mentions_tokens(text: &[u8]) -> bool {
    KEY_END.find(text).is_some()
}

/// The last count of each kind wins, since some engines report running totals.
#[derive(Debug, Default)]
pub(super) struct UsageWatch {
    pub(super) usage: Usage,
    /// The end of the last piece, if it may have stopped in the middle of a count.
    seam: Option<Box<[u8]>>,
}

impl UsageWatch {
    /// Takes a piece of JSON: of an event's data, or of a body that is no stream.
    pub(super) fn feed(&mut self, piece: &[u8], is_last: bool) {
        let mut joined = self.seam.take().map_or_else(Vec::new, Vec::from);
        if !joined.is_empty() {
            joined.extend_from_slice(&piece[..piece.len().min(SEAM_BYTES)]);
            self.read(&joined);
        }
        self.read(piece);
        if !is_last {
            let text = if joined.len() > piece.len() && piece.len() < SEAM_BYTES {
                &joined
            } else {
                piece
            };
            self.seam = Some(text[text.len().saturating_sub(SEAM_BYTES)..].into());
        }
    }

    fn read(&mut self, text: &[u8]) {
        for at in KEY_END.find_iter(text) {
            let is = |names: [&[u8]; 2]| names.iter().any(|name| text[..at].ends_with(name));
            let count = if is([b"\"prompt", b"\"input"]) {
                &mut self.usage.prompt
            } else if is([b"\"completion", b"\"output"]) {
                &mut self.usage.completion
            } else if is([b"\"cached", b"\"cache_read_input"]) {
                &mut self.usage.cached
            } else {
                continue;
            };
            *count = number(&text[at + KEY_END.needle().len()..]).unwrap_or(*count);
        }
    }
}

/// The number after a key, if its end can be seen.
fn number(after_key: &[u8]) -> Option<u32> {
    let text = after_key
        .trim_ascii_start()
        .strip_prefix(b":")?
        .trim_ascii_start();
    let end = text.iter().position(|byte| !byte.is_ascii_digit())?;
    let mut digits = text[..end].iter().map(|digit| u32::from(digit - b'0'));
    let first = digits.next()?;
    digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
}
