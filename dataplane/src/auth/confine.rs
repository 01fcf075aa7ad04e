//! What a request's credential lets it do, once its route and its body are known.

use otela_common::tenants::{Key, Models};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::call::EngineCall;
use super::config::AuthConfig;
use super::inference;
use super::principal::Credential;
use crate::message::http::{Known, RequestHeader};
use crate::message::scan::{self, Traits, Value};
use crate::message::{Fault, LLM, Refusal, Request, is_generated_id, is_plain_id};

/// What can follow `/v1/responses/` and is no response's ID.
const RESPONSE_ACTIONS: [&str; 3] = ["", "compact", "input_tokens"];

/// Checks the path of a request where it enters the mesh, and ties it to its model if there are
/// any that it may not use. [`check_fields`] must follow.
pub(crate) fn confine(
    config: &AuthConfig,
    models: Option<&Models>,
    call: &EngineCall<'_>,
) -> Result<(), Refusal> {
    let EngineCall {
        request,
        principal,
        rest,
        ..
    } = *call;
    if request.entry.is_none() {
        return Ok(());
    }
    let (header, path) = (&request.header, rest.path());
    if principal.key().is_some() && is_about_responses(path) {
        // The IDs in a WebSocket's messages cannot be checked.
        if header.is_websocket {
            return Err(Refusal::no_websocket());
        }
        if !has_clear_response_ids(call) {
            return Err(Refusal::unknown_response());
        }
        inference::check_chosen_id(&request.body)?;
    }
    if may_only_infer(call) {
        let checked = inference::check_route(header, path, &config.engine_routes);
        checked.or_else(|refusal| unless_admin(config, header, refusal))?;
    }
    let key = principal.key();
    if let Some(key) = key.filter(|key| key.is_limited && !call.reads_response()) {
        for (index, (account, quota)) in key.accounts().enumerate() {
            if let Some(excess) = account.is_full_with_background(quota) {
                return Err(Refusal::beyond_limit(key, index, excess));
            }
        }
    }
    let listed = key.and_then(|key| key.models.as_deref());
    let hides_any = call.service == LLM && models.is_some_and(|it| principal.is_kept_from_any(it));
    let is_stored = || request.body.is_empty() && call.names_response().is_some();
    if (listed.is_some() || hides_any) && !is_stored() {
        inference::check_adapter(&request.body)?;
        // An engine's own list would show its private models.
        let model = model_of(call, key, !hides_any)
            .filter(|_| !(hides_any && path.starts_with("/v1/models")));
        let model = model.ok_or_else(|| match listed {
            Some(listed) => Refusal::model_not_allowed(listed),
            None => Refusal::no_model("the request does not name exactly one model"),
        })?;
        principal
            .confined
            .get_or_init(|| format!("model={model}").into());
    }
    Ok(())
}

/// For a request whose client chose the worker. A private model is answered as one that is not there.
pub(crate) fn refuse_private_model(
    models: Option<&Models>,
    call: &EngineCall<'_>,
) -> Result<(), Refusal> {
    let model = (call.principal.confined.get()).and_then(|group| group.strip_prefix("model="));
    match models.zip(model).filter(|_| call.service == LLM) {
        Some((models, model)) if call.principal.is_kept_from(models, model) => {
            Err(Fault::NoService.into())
        }
        _ => Ok(()),
    }
}

/// For a request whose client chose the worker, which may be of a release that does not keep keys'
/// names apart.
pub(crate) fn refuse_response_name(call: &EngineCall<'_>) -> Result<(), Refusal> {
    match call.principal.key().is_some() && call.response_name().is_some() {
        true => Err(Refusal::unknown_response()),
        false => Ok(()),
    }
}

/// Checks its headers and its body's fields. `traits` saves a scan, if the caller has made one.
pub(crate) fn check_fields(
    config: &AuthConfig,
    call: &EngineCall<'_>,
    traits: Option<&Traits<'_>>,
) -> Result<(), Refusal> {
    let Request {
        header,
        body,
        entry,
        ..
    } = call.request;
    if entry.is_none() || !may_only_infer(call) {
        return Ok(());
    }
    let checked = inference::check_fields(header, body, traits);
    checked.or_else(|refusal| unless_admin(config, header, refusal))
}

fn may_only_infer(call: &EngineCall<'_>) -> bool {
    call.service == LLM && !matches!(call.principal.credential, Credential::Admin)
}

/// A node that serves anonymous callers looks at their tokens only if it makes a difference.
fn unless_admin(
    config: &AuthConfig,
    header: &RequestHeader,
    refusal: Refusal,
) -> Result<(), Refusal> {
    config.is_admin(header).then_some(()).ok_or(refusal)
}

/// The request's model, if the key allows it wherever it is named. An engine reads the body, so a
/// body that names none is refused: another parser might find one there.
fn model_of(call: &EngineCall<'_>, key: Option<&Key>, may_differ: bool) -> Option<String> {
    let EngineCall { request, rest, .. } = *call;
    let content_type = request.header.field(Known::ContentType).unwrap_or_default();
    let in_body = scan::sole("model", content_type, &request.body, "");
    let in_query = scan::sole("model", b"", b"", rest.query());
    let in_header = match call.principal.named_group(&request.header) {
        Some((b"model", model)) => Value::text(model),
        Some(_) => Value::Other,
        None => Value::Absent,
    };
    if in_body == Value::Absent && !request.body.is_empty() {
        return None;
    }
    let named = [&in_header, &in_body, &in_query].into_iter();
    let mut named = named.filter(|value| **value != Value::Absent).peekable();
    let first = named.peek()?.as_str()?;
    let model = key
        .map_or(Some(first), |key| key.name_for(first))?
        .to_owned();
    // Routing goes by the first, and an engine may go by another. That `may_differ` only if it is
    // in the key's list as it stands.
    let is_allowed = |value: &Value| {
        let name = value
            .as_str()
            .map(|it| key.map_or(Some(it), |key| key.name_for(it)));
        name.flatten()
            .is_some_and(|name| name == model || (may_differ && Some(name) == value.as_str()))
    };
    named.all(is_allowed).then_some(model)
}

/// Whether an engine could take this path for its Responses API, however it is spelt.
fn is_about_responses(path: &str) -> bool {
    let path: SmallVec<[u8; 64]> = percent_decode_str(path).collect();
    let segments = path.split(|byte| matches!(byte, b'/' | b'\\' | b';'));
    let mut follows_version = true;
    segments
        .filter(|segment| !matches!(segment, [] | [b'.']))
        .any(|segment| {
            std::mem::replace(&mut follows_version, segment.eq_ignore_ascii_case(b"v1"))
                && segment.eq_ignore_ascii_case(b"responses")
        })
}

/// Whether we read the same IDs as any engine would. Only those can be checked against their owner.
fn has_clear_response_ids(call: &EngineCall<'_>) -> bool {
    let (request, rest) = (call.request, call.rest);
    let is_clear = |id: &[u8]| is_generated_id(id) || (call.may_be_id(id) && is_plain_id(id));
    let Some(segment) = rest.after_responses() else {
        return false;
    };
    let previous = request.previous_response();
    let has_plain_path = match RESPONSE_ACTIONS.contains(&segment) {
        true => {
            rest.path().trim_end_matches('/').rsplit('/').count()
                == 3 + usize::from(!segment.is_empty())
        }
        false => call.id_in_path().is_some_and(is_clear) && previous.is_none(),
    };
    has_plain_path && scan::is_utf_8(&request.body) && previous.is_none_or(is_clear)
}
