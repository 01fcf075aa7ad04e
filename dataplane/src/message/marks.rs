//! Keyed hashes of a prompt's prefixes. Nodes that have the same key compute the same ones.
//!
//! A fast hash runs over the text, and its states never leave this file: whoever had two of them
//! could test guesses of the step between. A mark is the SipHash of a state under the team's secret.

use std::fmt;
use std::hash::{BuildHasher, Hasher};

use foldhash::SharedSeed;
use foldhash::quality::{FoldHasher, RandomState};
use siphasher::sip::SipHasher24;

use super::scan::Traits;

const SHORTEST_STEP: usize = 256;
/// Steps grow with the prefix, so a match falls short by at most this fraction, and a prompt ten
/// times as long has only some fifty marks more.
const STEPS_PER_DOUBLING: usize = 16;

/// The key of the hashes. Without it, a client cannot aim at the entries of others.
#[derive(Clone)]
pub struct PrefixKey(u64, SharedSeed);

impl PrefixKey {
    /// `bytes` must be derived from a secret, and be of no other use.
    pub fn new(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self(number as u64, SharedSeed::from_u64((number >> 64) as u64))
    }

    fn extend(&self, hash: u64, bytes: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.0, &self.1);
        hasher.write(bytes);
        hasher.write_u64(hash);
        hasher.finish()
    }

    fn seal(&self, team: u64, state: u64) -> u64 {
        SipHasher24::new_with_keys(self.0, team).hash(&state.to_le_bytes())
    }
}

/// A key that no other node has.
impl Default for PrefixKey {
    fn default() -> Self {
        let [first, second] = [0, 1].map(|it| RandomState::default().hash_one(it));
        Self(first, SharedSeed::from_u64(second))
    }
}

impl fmt::Debug for PrefixKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrefixKey")
    }
}

/// What requests must have in common to share a prefix, besides what their bodies say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope<'a> {
    pub(crate) service: &'a str,
    /// The model or the adapter that the request is dispatched under.
    pub(crate) model: &'a str,
    /// The secret of the clients that an engine lets share a cache.
    pub(crate) team: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) hash: u64,
    pub(crate) bytes: u32,
    /// The end of an earlier turn is only looked for: it was stored when it was the last.
    is_earlier_turn: bool,
}

/// The marks of one prompt.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    marks: Vec<Mark>,
    pub(crate) total: u32,
}

/// A prompt that a worker's engine was given, as the worker tells dispatchers of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SeenPrompt<'a> {
    /// Where the worker's journal goes on after it.
    pub(crate) next: u64,
    /// The bytes that it added to the cache, by its dispatcher's guess.
    pub(crate) cost: u32,
    pub(crate) rank: u8,
    /// The engine has refused it after all.
    pub(crate) is_retracted: bool,
    /// Of its prefixes, the longest first. With none, it is no prompt, but says that the
    /// dispatcher has now been told all.
    pub(crate) hashes: &'a [[u8; 8]],
}

impl Marks {
    pub(crate) fn of(key: &PrefixKey, scope: Scope<'_>, traits: &Traits<'_>) -> Self {
        let [tools, system] = traits.cached_preamble();
        let mut marks = Self {
            marks: Vec::with_capacity(32 + (traits.prompt_bytes() / 1024).min(128)),
            total: 0,
        };
        let mut hash = key.extend(scope.team, scope.service.as_bytes());
        hash = key.extend(hash, scope.model.as_bytes()) ^ traits.cache_partition;
        for part in [tools, system].into_iter().filter(|part| !part.is_empty()) {
            let rest;
            (hash, rest) = marks.add_part(key, hash, part, &[]);
            hash = key.extend(hash, rest);
            marks.push(hash, 0, false);
        }
        marks.add_part(key, hash, traits.prompt, &traits.turn_ends);
        for mark in &mut marks.marks {
            mark.hash = key.seal(scope.team, mark.hash);
        }
        marks
    }

    /// Returns the hash at its last whole step, and the text after that.
    fn add_part<'t>(
        &mut self,
        key: &PrefixKey,
        mut hash: u64,
        text: &'t [u8],
        turn_ends: &[usize],
    ) -> (u64, &'t [u8]) {
        let (mut turn_ends, mut at) = (turn_ends.iter().copied().peekable(), 0);
        while at < text.len() {
            let doubling = (self.total as usize + at + 1).next_power_of_two() / 2;
            let step = (doubling / STEPS_PER_DOUBLING).max(SHORTEST_STEP);
            // A turn's end is marked too, so that the next turn matches all of a short one.
            while let Some(end) = turn_ends.next_if(|end| *end < at + step) {
                if end > at {
                    let is_earlier = turn_ends.peek().is_some();
                    self.push(key.extend(hash, &text[at..end]), end, is_earlier);
                }
            }
            let Some(chunk) = text.get(at..at + step) else {
                break;
            };
            (hash, at) = (key.extend(hash, chunk), at + step);
            self.push(hash, at, false);
        }
        self.total = self.after(text.len());
        (hash, &text[at..])
    }

    fn after(&self, bytes: usize) -> u32 {
        (self.total).saturating_add(bytes.try_into().unwrap_or(u32::MAX))
    }

    fn push(&mut self, hash: u64, bytes: usize, is_earlier_turn: bool) {
        self.marks.push(Mark {
            hash,
            bytes: self.after(bytes),
            is_earlier_turn,
        });
    }

    pub(crate) fn longest_first(&self) -> impl Iterator<Item = &Mark> {
        self.marks.iter().rev()
    }

    /// The hashes that are worth keeping of the prefixes longer than `bytes`, the longest first.
    pub(crate) fn hashes_beyond(&self, bytes: u32) -> impl Iterator<Item = u64> {
        let beyond = self.longest_first().take_while(move |it| it.bytes > bytes);
        beyond.filter(|it| !it.is_earlier_turn).map(|it| it.hash)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::message::scan;

    fn marks(key: u8, scope: Scope<'_>, body: &Value) -> Vec<Mark> {
        let body = body.to_string();
        let (_, traits) = scan::find(&[], b"", body.as_bytes(), "");
        Marks::of(&PrefixKey::new([key; 16]), scope, &traits).marks
    }

    /// The bytes that the second finds cached after the first.
    fn shared(first: Value, second: Value) -> u32 {
        let [first, second] = [first, second].map(|it| marks(1, Scope::default(), &it));
        let common = (second.iter()).filter(|it| first.iter().any(|own| own.hash == it.hash));
        common.map(|it| it.bytes).max().unwrap_or(0)
    }

    /// Heads and workers are upgraded at different times, and would lose each other's prefixes.
    #[test]
    fn the_hashes_stay_the_same_from_release_to_release() {
        let scope = Scope {
            service: "llm",
            model: "m",
            team: 7,
        };
        let messages = json!([{"content": "q".repeat(20_000)}]);
        let body = json!({"tools": "t", "system": "s", "messages": messages, "cache_salt": "a"});
        let last = marks(1, scope, &body).pop().unwrap();
        assert_eq!((last.bytes, last.hash), (20_021, 0x9915_dbad_4778_717c));
    }

    #[test]
    fn a_mark_follows_from_the_text_only_with_the_teams_secret_and_never_from_the_mark_before() {
        let (key, text) = (PrefixKey::new([1; 16]), "p".repeat(600));
        let scope = Scope {
            team: 7,
            ..Scope::default()
        };
        let told = marks(1, scope, &json!({"prompt": text}));
        let quoted = format!("\"{text}");
        let (first, second) = quoted.as_bytes()[..512].split_at(256);
        let start = key.extend(key.extend(7, b""), b"");
        let state = key.extend(key.extend(start, first), second);
        assert_eq!(told[1].hash, key.seal(7, state));
        let continued = key.extend(told[0].hash, second);
        for guess in [state, key.seal(0, state), continued, key.seal(7, continued)] {
            assert_ne!(told[1].hash, guess);
        }
    }

    #[test]
    fn keys_services_models_and_teams_share_nothing() {
        let (body, none) = (json!({"prompt": "p".repeat(300)}), Scope::default());
        let first = |key, scope| marks(key, scope, &body)[0].hash;
        let mut hashes = vec![
            first(1, none),
            first(2, none),
            first(
                1,
                Scope {
                    service: "a",
                    ..none
                },
            ),
            first(1, Scope { model: "a", ..none }),
            first(1, Scope { team: 1, ..none }),
        ];
        hashes.sort_unstable();
        hashes.dedup();
        assert_eq!(hashes.len(), 5);
    }

    #[test]
    fn salts_and_adapters_keep_prompts_apart() {
        let text = "p".repeat(1000);
        for field in ["cache_salt", "extra_key", "lora_path", "lora"] {
            let with = |value: Value| json!({"prompt": text, field: value});
            assert_eq!(shared(with(json!("a")), with(json!("a"))), 768, "{field}");
            assert_eq!(shared(with(json!("a")), with(json!("b"))), 0, "{field}");
            assert_eq!(shared(with(json!("a")), with(Value::Null)), 0, "{field}");
            assert_eq!(shared(json!({"prompt": text}), with(Value::Null)), 768);
        }
    }

    #[test]
    fn every_api_has_its_prompt_found() {
        let (text, longer) = ("p".repeat(1000), "p".repeat(2000));
        for field in [
            "prompt",
            "input",
            "text",
            "inputs",
            "system",
            "instructions",
        ] {
            let [first, second] = [&text, &longer].map(|it| json!({field: it}));
            assert_eq!(shared(first, second), 768, "{field}");
        }
        let [first, second] = [500, 900].map(|count| json!({"input_ids": vec![1; count]}));
        assert_eq!(shared(first, second), 768);
        // In the Responses API, these two are no prompts.
        let responses =
            |text| json!({"input": text, "prompt": {"id": "a"}, "text": {"format": {}}});
        assert_eq!(shared(responses(&text), responses(&longer)), 768);
        for field in ["text", "inputs", "input_ids"] {
            let body = format!(r#"{{"messages":["m"],"{field}":"x"}}"#);
            let (_, traits) = scan::find(&[], b"", body.as_bytes(), "");
            assert_eq!(traits.prompt, br#"["m"]"#, "{field}");
        }
    }
}
