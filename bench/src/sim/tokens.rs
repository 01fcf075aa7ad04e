//! The simulated tokenizer: a token is a word, or a piece of a long one.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Text without spaces must still cost in proportion to its length.
const LONGEST_TOKEN_BYTES: usize = 16;

pub(super) fn tokenize(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace()
        .flat_map(|word| word.as_bytes().chunks(LONGEST_TOKEN_BYTES))
        .map(fingerprint)
}

pub(super) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
