//! Hashes of a prompt's prefixes.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use crate::message::scan::Traits;

const SHORTEST_STEP: usize = 256;
/// Steps grow with the prefix, so a match falls short by at most this fraction, and a prompt ten
/// times as long has only some fifty marks more.
const STEPS_PER_DOUBLING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub(super) hash: u64,
    pub(super) bytes: u32,
    /// The end of an earlier turn is only looked for: it was stored when it was the last.
    is_earlier_turn: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Marks {
    marks: Vec<Mark>,
    pub(super) total: u32,
}

impl Marks {
    /// Prompts of different `scope`, such as different models, share nothing.
    pub(crate) fn of(scope: u64, traits: &Traits<'_>) -> Self {
        let text = traits.prompt;
        let mut marks = Vec::with_capacity(32 + (text.len() / 1024).min(128));
        let (mut hash, mut before) = (scope, 0);
        let mut mark = |hash, bytes: usize, is_earlier_turn| {
            let bytes = bytes.try_into().unwrap_or(u32::MAX);
            marks.push(Mark {
                hash,
                bytes,
                is_earlier_turn,
            });
        };
        for part in traits
            .cached_preamble()
            .iter()
            .filter(|part| !part.is_empty())
        {
            (hash, before) = (extend(hash, part), before + part.len());
            mark(hash, before, false);
        }
        let mut turn_ends = traits.turn_ends.iter().copied().peekable();
        let mut at = 0;
        while at < text.len() {
            let step = ((at + 1).next_power_of_two() / 2 / STEPS_PER_DOUBLING).max(SHORTEST_STEP);
            // A turn's end is marked too, so that the next turn matches all of a short one.
            while let Some(end) = turn_ends.next_if(|end| *end < at + step) {
                if end > at {
                    mark(
                        extend(hash, &text[at..end]),
                        before + end,
                        turn_ends.peek().is_some(),
                    );
                }
            }
            let Some(chunk) = text.get(at..at + step) else {
                break;
            };
            (hash, at) = (extend(hash, chunk), at + step);
            mark(hash, before + at, false);
        }
        let total = (before + text.len()).try_into().unwrap_or(u32::MAX);
        Self { marks, total }
    }

    pub(super) fn longest_first(&self) -> impl Iterator<Item = &Mark> {
        self.marks.iter().rev()
    }

    pub(super) fn worth_keeping(&self) -> impl Iterator<Item = &Mark> {
        self.longest_first().filter(|mark| !mark.is_earlier_turn)
    }
}

fn extend(hash: u64, bytes: &[u8]) -> u64 {
    // Seeded at random, so that a client cannot aim at the entries of others.
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = SEED.build_hasher();
    hasher.write(bytes);
    hasher.write_u64(hash);
    hasher.finish()
}
