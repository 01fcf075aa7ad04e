//! Requests that follow each other, each after the reply to the last. Most have only one.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::api::Api;
use super::body::{Prepared, Template};
use super::image::Noise;
use super::shape::Extent;
use super::words::Words;

#[derive(Debug, Default)]
pub(super) enum Input {
    /// Texts and images that are written when they are needed. Only embeddings have several texts.
    Random(Vec<Words>, Vec<Noise>),
    /// In the form of the chat API.
    Messages(Vec<Value>),
    /// The turn's fields hold the prompt.
    #[default]
    InFields,
}

/// One request, before it is written.
#[derive(Debug, Default)]
pub(super) struct Turn {
    pub(super) input: Input,
    /// Whether the turn before it and that turn's reply come first.
    pub(super) continues: bool,
    pub(super) api: Api,
    /// If absent, the conversation's.
    pub(super) model: Option<String>,
    pub(super) limit: Option<u32>,
    /// What else its record asks for, such as `temperature`.
    pub(super) fields: Map<String, Value>,
    /// The pause after the last reply.
    pub(super) think: Option<Duration>,
    /// When a trace that is replayed at its own times has it due.
    pub(super) not_before: Duration,
    pub(super) origin: Origin,
}

/// Where a file has a request, and what the file calls it.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin {
    pub(super) line: Option<usize>,
    pub(super) id: Option<String>,
    /// Its part of a trace.
    pub(super) extent: Extent,
    /// The file had run out, and was begun again.
    pub(super) is_repeat: bool,
}

/// What tells one request of a step from the others. Numbers count from one.
#[derive(Debug, Default)]
pub(super) struct Label {
    pub(super) conversation: u64,
    pub(super) turn: u32,
    pub(super) origin: Origin,
}

#[derive(Debug, Default)]
pub(super) struct Conversation {
    /// Those still to be sent.
    pub(super) turns: VecDeque<Turn>,
    pub(super) number: u64,
    pub(super) model: String,
    pub(super) session: Option<String>,
    /// Put before a file's text, so that no cache has it from an earlier step.
    pub(super) mark: Option<String>,
    /// Roughly the size of its largest request.
    pub(super) bytes: usize,
    history: Vec<Value>,
    written: u32,
}

impl Conversation {
    pub(super) fn new(turns: impl Into<VecDeque<Turn>>, bytes: usize) -> Self {
        Self {
            turns: turns.into(),
            bytes,
            ..Self::default()
        }
    }

    pub(super) fn write_next(&mut self, template: &Template) -> Option<(Label, Prepared)> {
        let mut turn = self.turns.pop_front()?;
        if !turn.continues {
            self.history.clear();
        }
        let (mut words, mut mark) = (None, self.mark.as_deref());
        match std::mem::take(&mut turn.input) {
            Input::Random(texts, images) => {
                let is_known = self.history.is_empty() && images.is_empty();
                words = is_known.then(|| texts.iter().map(|it| u64::from(it.tokens)).sum());
                mark = None;
                let mut texts = Vec::from_iter(texts.iter().map(Words::write));
                if texts.len() > 1 {
                    turn.fields.insert("input".to_owned(), texts.into());
                } else {
                    let images = images.into_iter().map(Noise::part).collect();
                    let content = with_images(texts.pop().into(), images);
                    self.history.push(message("user", content));
                }
            }
            Input::Messages(messages) => self.history.extend(messages),
            Input::InFields => {}
        }
        let messages = match self.turns.front() {
            Some(next) if next.continues => self.history.clone(),
            _ => std::mem::take(&mut self.history),
        };
        self.written += 1;
        let label = Label {
            conversation: self.number,
            turn: self.written,
            origin: turn.origin,
        };
        let mut fields = turn.fields;
        let model = turn.model.unwrap_or_else(|| self.model.clone());
        fields.insert("model".to_owned(), model.into());
        let mut prepared = template.fill(turn.api, fields, messages, turn.limit, mark);
        prepared.asked.prompt_words = words;
        prepared.session.clone_from(&self.session);
        Some((label, prepared))
    }

    /// `reply` is absent if the request failed. Returns how many turns cannot be sent without it.
    pub(super) fn handle_reply(&mut self, reply: Option<String>) -> usize {
        let dependent = self.turns.iter().take_while(|it| it.continues).count();
        match reply {
            Some(text) if dependent > 0 => {
                self.bytes += text.len();
                self.history.push(message("assistant", text.into()));
                0
            }
            _ => self.turns.drain(..dependent).count(),
        }
    }
}

pub(super) fn message(role: &str, content: Value) -> Value {
    let fields = [("role", role.into()), ("content", content)];
    Value::from_iter::<[(&str, Value); 2]>(fields)
}

/// Puts images before a message's content, which is a text or a list of parts.
pub(super) fn with_images(content: Value, mut images: Vec<Value>) -> Value {
    match content {
        _ if images.is_empty() => return content,
        Value::Array(parts) => images.extend(parts),
        text => images.push(json!({"type": "text", "text": text})),
    }
    images.into()
}
