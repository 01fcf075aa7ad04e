//! The tokens of an answer so far. An event may hold several, so the worker that gets the next leg
//! has its engine count them, and lowers the leg's limits. A head would need a round trip for that.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// vLLM and llama.cpp have it [without `/v1`](crate::dialect::Dialect::unversioned).
pub const TOKENIZE_PATH: &str = "/v1/tokenize";

/// The fields that count an answer's tokens, each with the lowest value that engines take.
pub const LIMITS: [(&str, u64); 5] = [
    ("max_tokens", 1),
    ("max_completion_tokens", 1),
    ("max_output_tokens", 1),
    ("n_predict", 1),
    ("min_tokens", 0),
];

/// What a head knows of those tokens.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Tally {
    /// The answer's reasoning and text.
    pub text: String,
    /// It has taken so many at least. The leg's limits are lower by these already.
    pub least: u64,
    /// The guess that stands if the engine cannot count.
    pub likely: u64,
}

impl Tally {
    /// Its name as the last member of a leg's request, which no engine is sent.
    pub const MEMBER: &str = "otela_tally";

    /// A request for [`TOKENIZE_PATH`], in the words of vLLM, SGLang and llama.cpp at once.
    pub fn tokenizing(&self, model: &Value) -> Vec<u8> {
        let text = &self.text;
        let body =
            json!({"model": model, "prompt": text, "content": text, "add_special_tokens": false});
        body.to_string().into_bytes()
    }

    /// Reads the reply to that request.
    pub fn count_in(&self, reply: &[u8]) -> Option<u64> {
        #[derive(Deserialize)]
        struct Tokenized {
            tokens: Vec<serde::de::IgnoredAny>,
        }
        let tokens = serde_json::from_slice::<Tokenized>(reply).ok()?.tokens;
        self.believe(tokens.len() as u64)
    }

    /// `count`, if the text can have so many tokens. None is shorter than a byte.
    pub fn believe(&self, count: u64) -> Option<u64> {
        Some(count).filter(|it| (1..=self.text.len() as u64 + 1).contains(it))
    }

    /// The tokens that count against the request's limits, given the engine's count.
    pub fn used(&self, count: Option<u64>) -> u64 {
        count.unwrap_or(self.likely).max(self.least)
    }
}
