//! Puts a reply in the terms of the client that asked: its SDK's shapes, and its route's paths.

use otela_common::dialect::Sdk;

use super::table::{Route, is_root};
use crate::message::http::{ReplyHeader, RequestHeader};
use crate::message::{LLM, Style, Subpath};

/// Whose client it is, on a route that both SDKs have.
pub(super) fn sdk_of(header: &RequestHeader) -> Sdk {
    match header.passed(Sdk::ANTHROPIC_HEADER).is_some() {
        true => Sdk::Anthropic,
        false => Sdk::OpenAi,
    }
}

/// The shape that its client expects of an error.
pub(super) fn error_style(header: &RequestHeader) -> Style {
    style_at(header.target(), sdk_of(header))
}

/// The same for a request from a dispatcher, which does not tell its client's route. The Responses
/// API has refusals that only a worker can give, and its clients are OpenAI's SDKs.
pub(super) fn dispatched_error_style(header: &RequestHeader, route: Option<&Route<'_>>) -> Style {
    match route {
        Some(Route::Local { name: LLM, rest }) if rest.after_responses().is_some() => {
            Style::Sdk(Sdk::OpenAi)
        }
        _ => error_style(header),
    }
}

/// The same for a request whose header cannot be read, by its first bytes.
pub(crate) fn unread_error_style(start: &[u8]) -> Style {
    let target = start.split(|byte| *byte == b' ').nth(1).unwrap_or_default();
    str::from_utf8(target).map_or(Style::Plain, |target| style_at(target, Sdk::OpenAi))
}

fn style_at(target: &str, sdk: Sdk) -> Style {
    let (first, rest) = Subpath::new(target).next();
    match (first, rest.next().0) {
        _ if !is_root(target) => Style::Plain,
        // Ollama's own clients read a text under `error`.
        ("api", _) => Style::Plain,
        ("v1", "messages") => Style::Sdk(Sdk::Anthropic),
        ("v1", "models") => Style::Sdk(sdk),
        _ => Style::Sdk(Sdk::OpenAi),
    }
}

/// Makes an engine's redirect to a path of its own lead there through this node.
#[cold]
pub(super) fn lead_back(reply: &mut ReplyHeader, request: &RequestHeader, route: Route<'_>) {
    let Some((_, rest)) = route.for_engine(request.method()) else {
        return;
    };
    let (target, named) = (request.target(), format!("/v1/service/{LLM}"));
    let prefix = match is_root(target) {
        true => &named,
        false => target.strip_suffix(rest.as_str()).unwrap_or_default(),
    };
    reply.redirect(|to| {
        let is_path = to.starts_with('/') && !to.starts_with("//");
        // A service may have been told its prefix.
        let is_right = to.starts_with(prefix) || (is_root(target) && is_root(to));
        (is_path && !is_right).then(|| format!("{prefix}{to}"))
    });
}
