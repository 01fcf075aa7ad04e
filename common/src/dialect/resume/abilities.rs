//! What an engine can continue of one model.

use std::ops::{BitAnd, BitOr};

use serde::{Deserialize, Serialize};

use crate::dialect::Api;

/// A set of abilities. Its number is published in the node table, so a bit keeps its meaning.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Abilities(u32);

const NAMES: [&str; 7] = [
    "chat",
    "completions",
    "messages",
    "responses",
    "reasoning",
    "after_reasoning",
    "tokenize",
];

impl Abilities {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// It continues a chat in the middle of its reasoning.
    pub const REASONING: Self = Self(1 << 4);
    /// It continues a chat's text, and keeps the reasoning before that in the prompt.
    pub const AFTER_REASONING: Self = Self(1 << 5);
    /// It tells how many tokens a text has.
    pub const TOKENIZE: Self = Self(1 << 6);

    /// It continues text in this API, which must be one that generates.
    pub fn text_in(api: Api) -> Self {
        Self(match api {
            Api::Completions => 1 << 1,
            Api::Messages => 1 << 2,
            Api::Responses => 1 << 3,
            _ => 1,
        })
    }

    /// Whether it has all of `needed`.
    pub fn covers(self, needed: Self) -> bool {
        self & needed == needed
    }

    /// As the table shows them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let named = NAMES.into_iter().enumerate();
        named.filter_map(move |(bit, name)| self.covers(Self(1 << bit)).then_some(name))
    }
}

impl BitOr for Abilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Abilities {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
