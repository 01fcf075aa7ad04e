//! Estimates a request's tokens before an engine has counted them. Pure.

use std::ops::Range;

use otela_common::dialect::Api;
use otela_common::tenants::Cost;
use serde::de::IgnoredAny;

use super::call::EngineCall;
use crate::message::{LLM, scan};

/// So long a stretch of base64 is an image or a sound.
const STRETCH_BYTES: usize = 2 << 10;
/// So many bytes of an image cost about what one of text does.
const MEDIA_BYTES: usize = 32;

/// A prompt's length as text, in bytes. It is that of the whole body, since engines differ in which
/// fields they read.
#[derive(Clone, Copy)]
pub(crate) struct PromptSize(u64);

impl PromptSize {
    /// A form, and a request to another service than `llm`, have none.
    pub(crate) fn of(call: &EngineCall<'_>) -> Self {
        let body = &call.request.body;
        let is_prompt = call.service == LLM && !body.starts_with(b"--");
        Self(if is_prompt { as_text(body) as u64 } else { 0 })
    }

    /// What it is charged if no engine says.
    pub(crate) fn likely_tokens(self) -> u64 {
        self.0.div_ceil(4)
    }

    /// With nothing known of its answer. The fields around a prompt make up for its chat template.
    pub(crate) fn cost(self) -> Cost {
        Cost {
            prompt: self.0 / 3,
            completion: None,
            answers: 1,
        }
    }

    /// With what the request says of its answers. This scans its body.
    pub(crate) fn whole_cost(self, call: &EngineCall<'_>) -> Cost {
        let (completion, answers) = match call.api() {
            Some(api) if call.generates() => {
                asked_for(api, &call.request.body).unwrap_or((None, 1))
            }
            _ => (Some(0), 1),
        };
        Cost {
            completion,
            answers,
            ..self.cost()
        }
    }
}

fn as_text(json: &[u8]) -> usize {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/');
    // Without an early exit, a block is checked with vector instructions.
    let is_block_base64 = |block: &[u8; 32]| block.iter().fold(true, |all, it| all & is_base64(it));
    let stretches = json.as_chunks::<STRETCH_BYTES>().0.iter();
    let media = stretches.filter(|it| it.as_chunks().0.iter().all(is_block_base64));
    json.len() - media.count() * (STRETCH_BYTES - STRETCH_BYTES / MEDIA_BYTES)
}

/// The most tokens that an answer may have, if the API's own field says, and the number of answers.
fn asked_for(api: Api, body: &[u8]) -> Option<(Option<u64>, u64)> {
    let own = match api {
        Api::Chat => ["max_tokens", "max_completion_tokens"],
        Api::Completions | Api::Messages => ["max_tokens"; 2],
        Api::Responses => ["max_output_tokens"; 2],
        _ => return None,
    };
    let names = ["n", "prompt", own[0], own[1], "n_predict"];
    let [choices, prompt, limits @ ..] = scan::object(names, body)?.values;
    let number = |place: Range<usize>| serde_json::from_slice::<Option<u32>>(&body[place]);
    let has_own =
        (limits[..2].iter().flatten()).any(|it| matches!(number(it.clone()), Ok(Some(_))));
    // llama.cpp's own field overrides the others, and its -1 means no limit.
    let limits: Result<Vec<_>, _> = limits.into_iter().flatten().map(number).collect();
    let longest = limits.ok().and_then(|all| all.into_iter().flatten().max());
    let choices = choices.and_then(|place| number(place).ok()?).unwrap_or(1);
    let prompts = prompt.map_or(1, |place| prompts_in(&body[place]));
    let answers = u64::from(choices.max(1)) * prompts;
    Some((longest.filter(|_| has_own).map(u64::from), answers))
}

/// A list of numbers is one prompt, and any other list has one for each element.
fn prompts_in(json: &[u8]) -> u64 {
    match json.strip_prefix(b"[").map(<[u8]>::trim_ascii_start) {
        Some([b'"' | b'[', ..]) => {
            serde_json::from_slice::<Vec<IgnoredAny>>(json).map_or(1, |all| all.len() as u64)
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_apis_own_limit_bounds_an_answer_and_each_prompt_and_choice_has_one() {
        for (api, body, expected) in [
            (
                Api::Chat,
                r#"{"max_tokens": 5 ,"max_completion_tokens":7,"n":3}"#,
                (Some(7), 3),
            ),
            (
                Api::Chat,
                r#"{"max_tokens":null,"max_output_tokens":9}"#,
                (None, 1),
            ),
            (Api::Chat, r#"{"max_tokens":5,"n_predict":-1}"#, (None, 1)),
            (Api::Chat, r#"{"n_predict":1,"n":2}"#, (None, 2)),
            (Api::Responses, r#"{"max_output_tokens":9}"#, (Some(9), 1)),
            (
                Api::Completions,
                r#"{"prompt":[1,2],"max_tokens":5}"#,
                (Some(5), 1),
            ),
            (
                Api::Completions,
                r#"{"prompt":[ "a","b"],"n":2}"#,
                (None, 4),
            ),
        ] {
            assert_eq!(asked_for(api, body.as_bytes()), Some(expected), "{body}");
        }
    }

    #[test]
    fn an_image_counts_for_far_less_than_text_of_its_size() {
        let long_words = format!("{} ", "a".repeat(1999));
        for text in ["word ", "日本語.", &long_words] {
            let text = text.repeat(200_000 / text.len());
            assert_eq!(as_text(text.as_bytes()), 200_000);
        }
        assert!((6000..8000).contains(&as_text("iVB+w".repeat(40_000).as_bytes())));
    }
}
