//! What one event adds to an answer. Whatever is not known here rules continuing out.

use serde_json::Value;

use crate::dialect::Api;
use crate::resuming::Obstacle;

/// A set of the events that announce an answer, which a client must get only once.
pub type Openers = u8;

/// An event's place in an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Text, reasoning, an announcement or token counts.
    #[default]
    Body,
    /// It only keeps the connection open.
    Ping,
    /// It closes the text. Engines also send it before they say that they gave up.
    Closer,
    /// It says why the answer has ended.
    Finish,
    /// No event follows it.
    Last,
    /// An answer that has had it cannot be continued.
    Foreign(Obstacle),
}

/// One event, as far as continuing its answer goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading<'a> {
    /// Its place in the answer.
    pub kind: Kind,
    /// What it announces.
    pub opens: Openers,
    /// The reasoning that it adds.
    pub reasoning: &'a str,
    /// The text that it adds.
    pub text: &'a str,
}

impl<'a> Reading<'a> {
    /// A chat's role, `message_start` or `response.created`.
    pub const ANSWER: Openers = 1;
    /// `response.in_progress`.
    const PROGRESS: Openers = 2;
    /// The block or the item that holds the text.
    pub const BLOCK: Openers = 4;
    /// The part of that item.
    pub const PART: Openers = 8;

    /// Reads the JSON of an event that is no error.
    pub fn of(api: Api, event: &'a Value) -> Self {
        let read = match api {
            Api::Messages => Self::of_messages(event),
            Api::Responses => Self::of_responses(event),
            _ => Self::of_chunk(event),
        };
        read.unwrap_or_else(|obstacle| Self::only(Kind::Foreign(obstacle)))
    }

    /// An event that adds nothing.
    pub fn only(kind: Kind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    fn opening(opens: Openers) -> Self {
        Self {
            opens,
            ..Self::default()
        }
    }

    fn saying(text: &'a Value) -> Result<Self, Obstacle> {
        Ok(Self {
            text: text.as_str().ok_or(Obstacle::Format)?,
            ..Self::default()
        })
    }

    fn of_chunk(event: &'a Value) -> Result<Self, Obstacle> {
        let choice = match event["choices"].as_array().map(Vec::as_slice) {
            None => return Err(Obstacle::Format),
            Some([]) => return Ok(Self::default()),
            Some([choice]) if is_first(&choice["index"]) => choice,
            Some(_) => return Err(Obstacle::Choices),
        };
        if !is_empty(&choice["logprobs"]) {
            return Err(Obstacle::Logprobs);
        }
        let mut reading = Self::saying(&choice["text"]).unwrap_or_default();
        for (key, value) in choice["delta"].as_object().into_iter().flatten() {
            match (key.as_str(), value.as_str()) {
                _ if is_empty(value) => {}
                ("role", _) => reading.opens = Self::ANSWER,
                ("content", Some(text)) => reading.text = text,
                ("reasoning" | "reasoning_content", Some(text)) => reading.reasoning = text,
                (key, _) => return Err(obstacle_in(key)),
            }
        }
        if !is_empty(&choice["finish_reason"]) {
            reading.kind = Kind::Finish;
        }
        Ok(reading)
    }

    fn of_messages(event: &'a Value) -> Result<Self, Obstacle> {
        let of_type = |part: &'a Value, wanted| match type_of(part) {
            name if name == wanted && is_first(&event["index"]) => Ok(&part["text"]),
            name => Err(obstacle_in(name)),
        };
        Ok(match type_of(event) {
            "message_start" => Self::opening(Self::ANSWER),
            "content_block_start" if is_empty(of_type(&event["content_block"], "text")?) => {
                Self::opening(Self::BLOCK)
            }
            "content_block_delta" => Self::saying(of_type(&event["delta"], "text_delta")?)?,
            "content_block_stop" => Self::only(Kind::Closer),
            "message_delta" if event["delta"].get("stop_reason").is_none() => Self::default(),
            "message_delta" => Self::only(Kind::Finish),
            "message_stop" => Self::only(Kind::Last),
            "ping" => Self::only(Kind::Ping),
            _ => return Err(Obstacle::Format),
        })
    }

    fn of_responses(event: &'a Value) -> Result<Self, Obstacle> {
        let announces = |part: &Value, wanted, opener| match type_of(part) {
            name if name == wanted && is_empty(&part["text"]) && is_empty(&part["content"]) => {
                Ok(Self::opening(opener))
            }
            name => Err(obstacle_in(name)),
        };
        let name = type_of(event);
        Ok(match name.strip_prefix("response.").unwrap_or_default() {
            "created" => Self::opening(Self::ANSWER),
            "in_progress" => Self::opening(Self::PROGRESS),
            "output_item.added" => announces(&event["item"], "message", Self::BLOCK)?,
            "content_part.added" => announces(&event["part"], "output_text", Self::PART)?,
            "output_text.delta" if !is_empty(&event["logprobs"]) => return Err(Obstacle::Logprobs),
            "output_text.delta" => Self::saying(&event["delta"])?,
            "output_text.done" | "content_part.done" | "output_item.done" => {
                Self::only(Kind::Closer)
            }
            "completed" | "incomplete" => Self::only(Kind::Last),
            _ => return Err(obstacle_in(name)),
        })
    }
}

fn type_of(value: &Value) -> &str {
    value["type"].as_str().unwrap_or_default()
}

fn is_first(index: &Value) -> bool {
    index.is_null() || *index == 0
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

/// What a field or a type of this name stands for.
fn obstacle_in(name: &str) -> Obstacle {
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if has_any(&["tool", "call", "input_json"]) {
        Obstacle::ToolCall
    } else if has_any(&["reasoning", "thinking"]) {
        Obstacle::Reasoning
    } else {
        Obstacle::Format
    }
}
