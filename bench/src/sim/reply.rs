//! The simulated answer, in the shapes of the OpenAI API.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::engine::Decoding;
use super::request::Request;

/// One token a word. A request with a token limit gets exactly that many, by repeating this.
const ANSWER: [&str; 16] = [
    "This",
    "answer",
    "is",
    "simulated:",
    "no",
    "model",
    "is",
    "running,",
    "and",
    "every",
    "prompt",
    "gets",
    "the",
    "very",
    "same",
    "words.",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Api {
    Chat,
    Text,
}

pub(super) struct Reply {
    api: Api,
    id: String,
    model: String,
    created: u64,
    prompt_tokens: usize,
    finish_reason: &'static str,
    has_usage_event: bool,
    /// So much of the answer was in the request.
    continued_tokens: usize,
    pub(super) tokens: usize,
}

impl Reply {
    pub(super) fn new(api: Api, model: String, prompt_tokens: usize, request: &Request) -> Self {
        let (token_limit, continued_tokens) = (request.token_limit(), request.continued_tokens());
        let prefix = if api == Api::Chat { "chatcmpl" } else { "cmpl" };
        Self {
            api,
            id: format!("{prefix}-simulated-{:016x}", fastrand::u64(..)),
            model,
            created: unix_time(),
            prompt_tokens,
            finish_reason: if token_limit.is_some() {
                "length"
            } else {
                "stop"
            },
            has_usage_event: request.wants_usage_event(),
            continued_tokens,
            tokens: token_limit.unwrap_or(ANSWER.len().saturating_sub(continued_tokens)),
        }
    }

    pub(super) fn whole(&self, done: &Decoding) -> Value {
        let text: String = (0..done.generated_tokens).map(|at| self.word(at)).collect();
        let (object, mut choice) = match self.api {
            Api::Chat => (
                "chat.completion",
                json!({"message": {"role": "assistant", "content": text, "refusal": null}}),
            ),
            Api::Text => ("text_completion", json!({"text": text})),
        };
        choice["index"] = 0.into();
        choice["logprobs"] = Value::Null;
        choice["finish_reason"] = self.finish_reason.into();
        let mut reply = self.envelope(object, json!([choice]));
        reply["usage"] = self.usage(done);
        reply
    }

    /// Like real engines, a chat stream opens with an event that has a role and no content.
    pub(super) fn token_events(&self, position: usize) -> String {
        let token = self.choice_event(json!({"content": self.word(position)}), None);
        if position > 0 || self.api == Api::Text {
            return token;
        }
        self.choice_event(json!({"role": "assistant", "content": ""}), None) + &token
    }

    pub(super) fn closing_events(&self, done: &Decoding) -> String {
        let mut events = self.choice_event(json!({}), Some(self.finish_reason));
        if self.has_usage_event {
            let mut chunk = self.chunk(json!([]));
            chunk["usage"] = self.usage(done);
            events += &format!("data: {chunk}\n\n");
        }
        events + "data: [DONE]\n\n"
    }

    fn choice_event(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let mut choice = json!({"index": 0, "logprobs": null, "finish_reason": finish_reason});
        match self.api {
            Api::Chat => choice["delta"] = delta,
            Api::Text => choice["text"] = delta["content"].as_str().unwrap_or_default().into(),
        }
        format!("data: {}\n\n", self.chunk(json!([choice])))
    }

    fn chunk(&self, choices: Value) -> Value {
        let object = match self.api {
            Api::Chat => "chat.completion.chunk",
            Api::Text => "text_completion",
        };
        let mut chunk = self.envelope(object, choices);
        if self.has_usage_event {
            chunk["usage"] = Value::Null;
        }
        chunk
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    fn word(&self, generated: usize) -> String {
        let position = self.continued_tokens + generated;
        let space = if position == 0 { "" } else { " " };
        format!("{space}{}", ANSWER[position % ANSWER.len()])
    }

    fn usage(&self, done: &Decoding) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": done.generated_tokens,
            "total_tokens": self.prompt_tokens + done.generated_tokens,
            "prompt_tokens_details": {"cached_tokens": done.cached_tokens},
        })
    }
}

/// A unit vector that depends only on the tokens.
pub(super) fn embedding(tokens: &[u64], dimensions: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(super::tokens::fingerprint(tokens));
    let vector: Vec<f32> = (0..dimensions).map(|_| random.f32() - 0.5).collect();
    let length = vector
        .iter()
        .map(|x| x * x)
        .sum::<f32>()
        .sqrt()
        .max(f32::MIN_POSITIVE);
    vector.into_iter().map(|x| x / length).collect()
}

pub(super) fn unix_time() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |elapsed| elapsed.as_secs())
}
