//! What one event or one plain reply holds, whatever its API.

use serde::Deserialize;
use serde_json::Value;

use crate::run::outcome::{Cause, Failure};

#[derive(Default)]
pub(super) struct Piece {
    pub(super) answer: String,
    /// Roughly the tokens of all that the model wrote in it. Zero if it has no content.
    pub(super) size: u64,
    pub(super) has_reasoning: bool,
    /// The reply is complete with it.
    pub(super) ends: bool,
}

impl Piece {
    pub(super) fn add_answer(&mut self, text: &Value) {
        self.answer += text.as_str().unwrap_or_default();
        self.add_other(text);
    }

    pub(super) fn add_reasoning(&mut self, text: &Value) {
        self.has_reasoning |= text.as_str().is_some_and(|text| !text.is_empty());
        self.add_other(text);
    }

    /// A refusal, or a tool's name or arguments.
    pub(super) fn add_other(&mut self, text: &Value) {
        if let Some(text) = text.as_str().filter(|text| !text.is_empty()) {
            let tokens = text.split_whitespace().map(|word| word.len().div_ceil(8));
            self.size += tokens.sum::<usize>().max(1) as u64;
        }
    }
}

pub(super) fn decode<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(data).map_err(|_| Failure::new(Cause::Malformed, data))
}

/// The JSON in `data`, unless it reports a failure.
pub(super) fn unless_error(data: &[u8]) -> Result<Value, Failure> {
    let value = Value::Object(decode(data)?);
    // SGLang, and vLLM in older releases, write an error's fields at the top. So does the Responses API.
    match &value["error"] {
        Value::Null if value["object"] != "error" && value["type"] != "error" => Ok(value),
        Value::Null => Err(Failure::new(Cause::ErrorEvent, data)),
        error => Err(Failure::new(Cause::ErrorEvent, error.to_string())),
    }
}

pub(super) fn count(number: &Value) -> Option<u32> {
    number.as_u64()?.try_into().ok()
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
