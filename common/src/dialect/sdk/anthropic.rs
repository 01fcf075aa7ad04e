//! Anthropic's shapes.

use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{ErrorReply, ListedModel, Page};

/// An error, for Anthropic's clients.
#[derive(Serialize, ToSchema)]
pub struct AnthropicError<'a> {
    r#type: &'a str,
    error: AnthropicCause<'a>,
    request_id: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct AnthropicCause<'a> {
    r#type: &'a str,
    message: String,
    details: AnthropicDetails<'a>,
}

#[derive(Serialize, ToSchema)]
struct AnthropicDetails<'a> {
    error_code: &'a str,
}

/// A model, for Anthropic's clients.
#[derive(Serialize, ToSchema)]
pub struct AnthropicModel<'a> {
    r#type: &'a str,
    id: &'a str,
    display_name: &'a str,
    created_at: String,
    lifecycle: &'a str,
    max_input_tokens: Option<u32>,
}

/// A page of models, for Anthropic's clients.
#[derive(Serialize, ToSchema)]
pub struct AnthropicModels<'a> {
    data: Vec<AnthropicModel<'a>>,
    has_more: bool,
    first_id: Option<&'a str>,
    last_id: Option<&'a str>,
}

pub(super) fn error<'a>(error: &ErrorReply<'a>) -> AnthropicError<'a> {
    let kind = match error.status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        408 | 504 => "timeout_error",
        503 | 529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let error_code = error.code;
    AnthropicError {
        r#type: "error",
        error: AnthropicCause {
            r#type: kind,
            message: error.message(),
            details: AnthropicDetails { error_code },
        },
        request_id: error.request_id,
    }
}

pub(super) fn event(body: &Value) -> String {
    format!("event: error\ndata: {body}\n\n")
}

pub(super) fn model<'a>(model: &ListedModel<'a>) -> AnthropicModel<'a> {
    let created = humantime::format_rfc3339_seconds(model.created.max(UNIX_EPOCH));
    AnthropicModel {
        r#type: "model",
        id: model.id,
        display_name: model.id,
        created_at: created.to_string(),
        lifecycle: "active",
        max_input_tokens: (model.context > 0).then_some(model.context),
    }
}

/// A cursor need not be in the list, since a model may go between two pages.
pub(super) fn models<'a>(mut models: &[ListedModel<'a>], page: Page<'_>) -> AnthropicModels<'a> {
    if let Some(after) = page.after {
        models = &models[models.partition_point(|it| it.id <= after)..];
    }
    let limit = page.limit.unwrap_or(usize::MAX);
    let (shown, others) = match page.before {
        Some(before) => {
            let earlier = &models[..models.partition_point(|it| it.id < before)];
            let (others, shown) = earlier.split_at(earlier.len().saturating_sub(limit));
            (shown, others)
        }
        None => models.split_at(limit.min(models.len())),
    };
    AnthropicModels {
        data: Vec::from_iter(shown.iter().map(model)),
        has_more: !others.is_empty(),
        first_id: shown.first().map(|it| it.id),
        last_id: shown.last().map(|it| it.id),
    }
}
