//! A record's messages, in ShareGPT's spelling or the chat API's, and the requests that they make.

use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::run::conversation::message;
use crate::run::input::letters;
use crate::run::translate::texts;
use crate::run::words::tokens_in;

/// The messages of one request, and roughly the tokens of the answer that was recorded for it.
#[derive(Default)]
pub(super) struct Question {
    pub(super) messages: Vec<Value>,
    pub(super) answer_tokens: Option<u32>,
}

impl Question {
    /// One request with all of `messages`, but for a last one that is the answer.
    pub(super) fn whole(mut messages: Vec<Value>, keeps_answer: bool) -> Self {
        let may_drop = messages.len() > 1 && !keeps_answer;
        let answer = messages.pop_if(|last| may_drop && last["role"] == "assistant");
        Self {
            messages,
            answer_tokens: answer.and_then(tokens_of),
        }
    }

    /// A request for each time that the user spoke. The engine's replies take the place of the recorded ones.
    pub(super) fn each(messages: Vec<Value>) -> Vec<Self> {
        let (mut all, mut next, mut has_user) = (Vec::new(), Self::default(), false);
        for mut it in messages {
            let content = it["content"].take();
            match (it["role"].as_str().unwrap_or_default(), has_user) {
                ("assistant", false) => {}
                ("assistant", true) => {
                    next.answer_tokens = tokens_of(message("assistant", content));
                    all.push(std::mem::take(&mut next));
                    has_user = false;
                }
                (role @ ("system" | "developer"), _) => next.messages.push(message(role, content)),
                _ => {
                    next.add_from_user(content);
                    has_user = true;
                }
            }
        }
        all.extend(has_user.then_some(next));
        all
    }

    /// Many chat templates refuse two messages in a row from the user.
    fn add_from_user(&mut self, content: Value) {
        let last = self.messages.last_mut().filter(|it| it["role"] == "user");
        match (last.map(|it| &mut it["content"]), content) {
            (Some(Value::String(text)), Value::String(more)) => *text += &format!("\n\n{more}"),
            (_, content) => self.messages.push(message("user", content)),
        }
    }
}

/// An answer that only calls tools has no text to go by.
fn tokens_of(answer: Value) -> Option<u32> {
    let text = texts(&[answer]);
    (!text.is_empty()).then(|| tokens_in(&text))
}

/// Gives each message of the list `name` a `role` and a `content`.
pub(super) fn read(name: &str, list: Value) -> Result<Vec<Value>> {
    let Value::Array(list) = list else {
        return Err(Error::new(format!("{name} must be a list of messages")));
    };
    let read = |(it, number)| one(it).context(format_args!("message {number} of {name}"));
    list.into_iter().zip(1..).map(read).collect()
}

fn one(value: Value) -> Result<Value> {
    let mut fields = match value {
        Value::Object(fields) => fields,
        Value::String(_) => return Ok(message("user", value)),
        _ => return Err(Error::new("expected an object with role and content")),
    };
    let speaker = fields.remove("role").or_else(|| fields.remove("from"));
    let speaker = speaker.context("its role (or from) is missing")?;
    let role = match letters(speaker.as_str().unwrap_or_default()).as_str() {
        "user" | "human" | "observation" => "user",
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "functioncall" => "assistant",
        "system" => "system",
        "developer" => "developer",
        "tool" => "tool",
        "function" => "function",
        _ => {
            return Err(Error::new(format!(
                "its role is {:.60}; expected user, assistant, system or tool, or human or gpt",
                speaker.to_string()
            )));
        }
    };
    let content = fields.remove("content").or_else(|| fields.remove("value"));
    let content = content.unwrap_or_default();
    if !(content.is_string() || content.is_array() || content.is_null() && role == "assistant") {
        return Err(Error::new(
            "its content (or value) must be a text or a list of parts",
        ));
    }
    fields.insert("role".to_owned(), role.into());
    fields.insert("content".to_owned(), content);
    Ok(fields.into())
}
