//! What a client has been sent, over all legs.

use otela_common::dialect::Api;
use otela_common::dialect::resume::{Kind, Obstacle, Openers};
use serde_json::{Map, Value};

use super::event::Event;

/// What names an answer or repeats its request, and so must stay as the first leg had it.
const IDENTITY: [&str; 6] = [
    "id",
    "created",
    "created_at",
    "model",
    "max_output_tokens",
    "store",
];
const MAX_NAME_BYTES: usize = 1 << 10;
/// In the Messages API these add up to the prompt.
pub(super) const INPUT_COUNTS: [&str; 3] = [
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
];

/// Engines differ in which of these a chat's reasoning has, and a client reads only one.
pub(super) const REASONING_KEYS: [&str; 2] = ["reasoning", "reasoning_content"];

/// An answer's reasoning and its text, each as the inside of a JSON string.
pub(crate) type Transcript = [Vec<u8>; 2];
pub(super) const REASONING: usize = 0;
pub(super) const TEXT: usize = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Answering,
    /// It has been told why the answer ended.
    Finished,
    /// It has had the last event.
    Done,
}

/// All that a further leg must know of the stream, besides the transcript.
#[derive(Default)]
pub(super) struct Sent {
    pub(super) stage: Stage,
    pub(super) obstacle: Option<Obstacle>,
    pub(super) openers: Openers,
    pub(super) identity: Map<String, Value>,
    /// The ID of the response's item that holds the text.
    pub(super) item: Value,
    /// Which of `REASONING_KEYS` its first reasoning came under.
    pub(super) reasoning_keys: [bool; 2],
    pub(super) next_sequence_number: Option<u64>,
    /// The prompt's tokens, as `message_start` told them.
    pub(super) prompt_tokens: u64,
    /// The events that had reasoning, and text. Each stands for one token at least.
    pub(super) events: [u64; 2],
    /// How many of the latest had only white space.
    pub(super) blank_events: u64,
    /// The stream is of a kind that marks its end.
    pub(super) owes_an_end: bool,
}

impl Sent {
    /// `field` is `REASONING` or `TEXT`.
    #[inline]
    pub(super) fn add(&mut self, field: usize, escaped: &[u8], transcript: &mut Transcript) {
        if !escaped.is_empty() {
            transcript[field].extend_from_slice(escaped);
            self.events[field] += 1;
            self.blank_events = (self.blank_events + 1) * u64::from(is_blank(escaped));
        }
    }

    pub(super) fn note(&mut self, api: Api, event: &Event, transcript: &mut Transcript) {
        let (reading, json) = (event.read(api), &event.json);
        let is_repeated = self.openers & reading.opens != 0 && api != Api::Chat;
        let obstacle = match reading.kind {
            _ if event.failure.is_some() => Some(Obstacle::Refused),
            Kind::Foreign(obstacle) => Some(obstacle),
            _ if is_repeated => Some(Obstacle::Format),
            _ if !reading.reasoning.is_empty() && !is_blank(&transcript[TEXT]) => {
                Some(Obstacle::Reasoning)
            }
            _ => None,
        };
        self.obstacle = self.obstacle.or(obstacle);
        match reading.kind {
            Kind::Finish => self.stage = Stage::Finished,
            Kind::Last => self.stage = Stage::Done,
            _ => {}
        }
        if !reading.reasoning.is_empty() && self.events[REASONING] == 0 {
            let delta = &json["choices"][0]["delta"];
            self.reasoning_keys = REASONING_KEYS.map(|key| delta[key] == reading.reasoning);
        }
        for (field, text) in [(REASONING, reading.reasoning), (TEXT, reading.text)] {
            if !text.is_empty() {
                let quoted = Value::from(text).to_string();
                self.add(field, &quoted.as_bytes()[1..quoted.len() - 1], transcript);
            }
        }
        if self.identity.is_empty() {
            let named = json.get("response").unwrap_or(json);
            let fields = IDENTITY.map(|key| Some((key.to_owned(), short(named.get(key)?)?)));
            self.identity.extend(fields.into_iter().flatten());
        }
        if api == Api::Responses && self.item.is_null() {
            self.item =
                short(json.get("item_id").unwrap_or(&json["item"]["id"])).unwrap_or_default();
        }
        if let Some(number) = json["sequence_number"].as_u64() {
            self.next_sequence_number = Some(number.saturating_add(1));
        }
        self.prompt_tokens = self.prompt_tokens.max(prompt_tokens(json));
        self.openers |= reading.opens;
        self.owes_an_end |= reading.opens != 0 || api.promises_an_end(&event.raw);
    }
}

/// Zero unless `event` is a `message_start` that tells them.
pub(super) fn prompt_tokens(event: &Value) -> u64 {
    let counts = INPUT_COUNTS.map(|key| event["message"]["usage"][key].as_u64().unwrap_or(0));
    counts.into_iter().fold(0, u64::saturating_add)
}

fn short(value: &Value) -> Option<Value> {
    (value.to_string().len() <= MAX_NAME_BYTES).then(|| value.clone())
}

#[inline]
pub(super) fn ends_blank(escaped: &[u8]) -> bool {
    matches!(escaped, [.., b' '] | [.., b'\\', b'n' | b't' | b'r'])
}

#[inline]
fn is_blank(mut escaped: &[u8]) -> bool {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b't' | b'r', rest @ ..] = escaped {
        escaped = rest;
    }
    escaped.is_empty()
}
