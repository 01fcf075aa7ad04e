//! Reads the request bodies of the OpenAI API into tokens.

use serde::Deserialize;
use serde_json::Value;

use super::tokens::{fingerprint, tokenize};

#[derive(Deserialize)]
pub(super) struct Request {
    pub(super) model: Option<String>,
    messages: Option<Vec<Message>>,
    prompt: Option<Input>,
    input: Option<Input>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    n: Option<usize>,
    continue_final_message: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    pub(super) dimensions: Option<usize>,
    pub(super) encoding_format: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a prompt or input must be text, token ids, or a list of either"
)]
enum Input {
    Text(String),
    Ids(Vec<u64>),
    Many(Vec<Input>),
}

impl Input {
    fn sequences(&self) -> Vec<Vec<u64>> {
        match self {
            Self::Text(text) => vec![tokenize(text).collect()],
            Self::Ids(ids) => vec![ids.iter().map(fingerprint).collect()],
            Self::Many(inputs) => inputs.iter().flat_map(Self::sequences).collect(),
        }
    }
}

impl Message {
    /// Content is one text, or a list of parts of which some are texts.
    fn texts(&self) -> impl Iterator<Item = &str> {
        let parts = self.content.as_array().into_iter().flatten();
        self.content
            .as_str()
            .into_iter()
            .chain(parts.filter_map(|part| part["text"].as_str()))
    }
}

impl Request {
    pub(super) fn chat_prompt(&self) -> Result<Vec<u64>, &'static str> {
        match self.messages.as_deref() {
            None | Some([]) => Err("`messages` must hold at least one message"),
            Some(messages) => Ok(messages
                .iter()
                .flat_map(Message::texts)
                .flat_map(tokenize)
                .collect()),
        }
    }

    pub(super) fn text_prompt(&self) -> Result<Vec<u64>, &'static str> {
        let prompts = self
            .prompt
            .as_ref()
            .ok_or("`prompt` is required")?
            .sequences();
        let [prompt] = prompts
            .try_into()
            .map_err(|_| "the simulated engine takes one prompt a request")?;
        Ok(prompt)
    }

    pub(super) fn embedding_inputs(&self) -> Result<Vec<Vec<u64>>, &'static str> {
        Ok(self
            .input
            .as_ref()
            .ok_or("`input` is required")?
            .sequences())
    }

    /// Refuses what a real engine would, and what this one would otherwise get wrong in silence.
    pub(super) fn check_options(&self) -> Result<(), &'static str> {
        if self.token_limit() == Some(0) {
            Err("`max_tokens` must be at least 1")
        } else if self.stream_options.is_some() && !self.streamed() {
            Err("`stream_options` needs `stream` to be true")
        } else if self.n.is_some_and(|choices| choices != 1) {
            Err("the simulated engine makes one choice, so `n` must be 1")
        } else {
            Ok(())
        }
    }

    /// The tokens of a chat's last message, if the answer is to go on from there.
    pub(super) fn continued_tokens(&self) -> usize {
        let last = self.messages.iter().flatten().last();
        let continued = last.filter(|_| self.continue_final_message == Some(true));
        (continued
            .into_iter()
            .flat_map(Message::texts)
            .flat_map(tokenize))
        .count()
    }

    pub(super) fn token_limit(&self) -> Option<usize> {
        self.max_completion_tokens.or(self.max_tokens)
    }

    pub(super) fn streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn wants_usage_event(&self) -> bool {
        self.stream_options
            .as_ref()
            .is_some_and(|options| options.include_usage == Some(true))
    }
}
