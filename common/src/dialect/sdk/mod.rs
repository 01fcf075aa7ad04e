//! What the clients' SDKs expect of the replies that a head makes itself.

pub mod anthropic;
pub mod openai;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use serde_json::{Value, json};

use super::api::Api;

/// An engine's error that is not JSON, such as a gateway's page, is quoted this far.
const MAX_QUOTED_BYTES: usize = 1024;

/// A family of clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    /// OpenAI's, and all that follow it.
    OpenAi,
    /// Anthropic's.
    Anthropic,
}

/// An error, before it has an SDK's shape.
#[derive(Clone, Copy, Debug)]
pub struct ErrorReply<'a> {
    /// Its HTTP status.
    pub status: u16,
    /// The cause, for programs.
    pub code: &'a str,
    /// What is wrong.
    pub error: &'a str,
    /// What to do about it; it may be empty.
    pub hint: &'a str,
    /// The ID of its request.
    pub request_id: Option<&'a str>,
}

/// A model, before it has an SDK's shape.
#[derive(Clone, Copy, Debug)]
pub struct ListedModel<'a> {
    /// The name that requests give.
    pub id: &'a str,
    /// Since when it is listed.
    pub created: SystemTime,
    /// Its longest context in tokens; zero if that is not known.
    pub context: u32,
}

/// The part of a list that a client asks for. Only Anthropic's lists have pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page<'a> {
    /// It starts after this ID.
    pub after: Option<&'a str>,
    /// It ends before this ID.
    pub before: Option<&'a str>,
    /// The most entries.
    pub limit: Option<usize>,
}

impl ErrorReply<'_> {
    /// The SDKs show no other field, so the hint goes in here.
    fn message(&self) -> String {
        match self.hint {
            "" => self.error.to_owned(),
            hint => format!("{} ({hint})", self.error),
        }
    }
}

impl Sdk {
    /// The request header by which Anthropic's clients can be told on a route that both have.
    pub const ANTHROPIC_HEADER: &str = "anthropic-version";

    /// The body of an error.
    pub fn error(self, error: &ErrorReply<'_>) -> Value {
        match self {
            Self::OpenAi => json!(openai::error(error)),
            Self::Anthropic => json!(anthropic::error(error)),
        }
    }

    /// The body for one model.
    pub fn model(self, model: &ListedModel<'_>) -> Value {
        match self {
            Self::OpenAi => json!(openai::model(model)),
            Self::Anthropic => json!(anthropic::model(model)),
        }
    }

    /// The body for `models`, which are sorted by ID.
    pub fn models(self, models: &[ListedModel<'_>], page: Page<'_>) -> Value {
        match self {
            Self::OpenAi => json!(openai::models(models)),
            Self::Anthropic => json!(anthropic::models(models, page)),
        }
    }
}

/// The event that says in a stream of `api` what a reply with this error `status` and `body` would
/// have said. A body that has the SDK's shape is kept, and any other gives its message.
pub fn error_event(api: Api, status: u16, body: &[u8], request_id: Option<&str>) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
    let quoted = format!("status {status}: {}", quoted.trim());
    let inner = &json["error"];
    let messages = [&inner["message"], inner, &json["message"], &json["detail"]];
    let error = ErrorReply {
        status,
        code: inner["code"].as_str().unwrap_or("error"),
        error: (messages.into_iter().filter_map(Value::as_str))
            .find(|message| !message.is_empty())
            .unwrap_or(&quoted),
        hint: json["hint"].as_str().unwrap_or_default(),
        request_id,
    };
    let has_message = inner["message"] == error.error;
    let body = match api {
        Api::Messages if has_message && json["type"] == "error" => json,
        Api::Messages => json!(anthropic::error(&error)),
        _ if has_message => json,
        _ => json!(openai::error(&error)),
    };
    match api {
        Api::Messages => anthropic::event(&body),
        Api::Responses => openai::responses_event(&body),
        _ => openai::event(&body),
    }
}
