//! Estimates a request's tokens before an engine has counted them. Pure.

use otela_common::dialect::Api;
use otela_common::tenants::Cost;

use super::call::EngineCall;
use crate::message::scan::{self, Traits};

/// A body is sampled this often for images and sound.
const STRIDE_BYTES: usize = 2 << 10;
/// No word is this long.
const SAMPLE_BYTES: usize = 96;
/// So many bytes of an image cost about what one of text does.
const MEDIA_BYTES: usize = 32;

/// A prompt's length as text, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct PromptSize(u64);

impl PromptSize {
    pub(crate) fn of(body: &[u8], traits: &Traits<'_>) -> Self {
        Self(match traits.prompt_bytes() {
            // The engines' own routes have many names for a prompt.
            0 if body.starts_with(b"{") => as_text(body),
            _ => as_text(traits.prompt) + traits.prompt_bytes() - traits.prompt.len(),
        } as u64)
    }

    /// What it is charged if no engine says.
    pub(crate) fn likely_tokens(self) -> u64 {
        self.0.div_ceil(4)
    }

    /// With nothing known of its answer. The prompt has room for a chat template.
    pub(crate) fn cost(self) -> Cost {
        Cost {
            prompt: self.0 / 3 + 16,
            completion: None,
        }
    }
}

fn as_text(json: &[u8]) -> usize {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let strides = json.chunks_exact(STRIDE_BYTES);
    let media = strides.filter(|it| it[STRIDE_BYTES - SAMPLE_BYTES..].iter().all(is_base64));
    json.len() - media.count() * (STRIDE_BYTES - STRIDE_BYTES / MEDIA_BYTES)
}

/// The most tokens that the request lets an engine generate, if it says. This scans its body.
pub(crate) fn longest_completion(call: &EngineCall<'_>) -> Option<u64> {
    match call.api() {
        Some(api) if api.generates() || api == Api::Other => asked_for(&call.request.body),
        _ => Some(0),
    }
}

fn asked_for(body: &[u8]) -> Option<u64> {
    const NAMES: [&str; 5] = [
        "n",
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "n_predict",
    ];
    let [choices, limits @ ..] = scan::object(NAMES, body)?.values;
    let number =
        |place: std::ops::Range<usize>| serde_json::from_slice::<Option<u32>>(&body[place]);
    // One that we cannot read, such as llama.cpp's -1, may mean no limit.
    let limits: Result<Vec<_>, _> = limits.into_iter().flatten().map(number).collect();
    let longest = limits.ok()?.into_iter().flatten().max()?;
    let choices = choices.and_then(|place| number(place).ok()?).unwrap_or(1);
    Some(u64::from(longest) * u64::from(choices.max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_completion_is_the_largest_limit_for_each_choice() {
        for (body, expected) in [
            (
                r#"{"max_tokens": 5 ,"max_completion_tokens":7,"n":3}"#,
                Some(21),
            ),
            (r#"{"max_tokens":null,"max_output_tokens":9}"#, Some(9)),
            (r#"{"max_tokens":5,"n_predict":-1}"#, None),
            (r#"{"options":{"max_tokens":5}}"#, None),
        ] {
            assert_eq!(asked_for(body.as_bytes()), expected, "{body}");
        }
    }

    #[test]
    fn an_image_counts_for_far_less_than_text_of_its_size() {
        let tokens = |content: &str| {
            let body = format!(r#"{{"messages":[{{"content":"{content}"}}]}}"#);
            let (_, traits) = scan::find(&[], b"", body.as_bytes(), "");
            PromptSize::of(body.as_bytes(), &traits).likely_tokens()
        };
        assert_eq!(tokens(&"word ".repeat(40_000)), 50_004);
        assert_eq!(tokens(&"日本語".repeat(20_000)), 45_004);
        assert!((1000..2000).contains(&tokens(&"iVB+w".repeat(40_000))));
    }
}
