//! OpenAI's shapes.

use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{ErrorReply, ListedModel};

/// An error, for OpenAI's clients.
#[derive(Serialize, ToSchema)]
pub struct OpenAiError<'a> {
    error: OpenAiCause<'a>,
}

#[derive(Serialize, ToSchema)]
struct OpenAiCause<'a> {
    message: String,
    r#type: &'a str,
    param: Option<&'a str>,
    code: &'a str,
    hint: &'a str,
}

/// A model, for OpenAI's clients.
#[derive(Serialize, ToSchema)]
pub struct Model<'a> {
    id: &'a str,
    object: &'a str,
    created: u64,
    owned_by: &'a str,
    /// vLLM's and SGLang's field, by which agents size their context.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_model_len: Option<u32>,
}

/// All models, for OpenAI's clients.
#[derive(Serialize, ToSchema)]
pub struct Models<'a> {
    object: &'a str,
    data: Vec<Model<'a>>,
}

pub(super) fn error<'a>(error: &ErrorReply<'a>) -> OpenAiError<'a> {
    let error = OpenAiCause {
        message: error.message(),
        r#type: match error.status {
            // OpenAI names the limit. Its `insufficient_quota` would say that waiting is no use.
            429 if error.code == "token_budget_exceeded" => "tokens",
            429 => "requests",
            ..500 => "invalid_request_error",
            _ => "server_error",
        },
        param: None,
        code: error.code,
        hint: error.hint,
    };
    OpenAiError { error }
}

/// For chat and completions.
pub(super) fn event(body: &Value) -> String {
    format!("data: {}\n\n", json!({"error": body["error"]}))
}

/// This API's error event has its fields at the top, but the SDK raises only for one with `error`.
pub(super) fn responses_event(body: &Value) -> String {
    let error = &body["error"];
    let event = json!({
        "type": "error",
        "sequence_number": 0,
        "code": error["code"].as_str(),
        "message": error["message"],
        "param": error["param"].as_str(),
        "error": error,
    });
    format!("event: error\ndata: {event}\n\n")
}

pub(super) fn model<'a>(model: &ListedModel<'a>) -> Model<'a> {
    let created = model.created.duration_since(UNIX_EPOCH).unwrap_or_default();
    Model {
        id: model.id,
        object: "model",
        created: created.as_secs(),
        owned_by: "otela",
        max_model_len: (model.context > 0).then_some(model.context),
    }
}

pub(super) fn models<'a>(models: &[ListedModel<'a>]) -> Models<'a> {
    Models {
        object: "list",
        data: models.iter().map(model).collect(),
    }
}
