//! The mesh's models, in the shape of the SDK that asks.

use std::time::{SystemTime, UNIX_EPOCH};

use otela_common::dialect::{ListedModel, Page, Sdk};
use percent_encoding::percent_decode_str;

use super::context::{Incoming, Server};
use super::style::sdk_of;
use crate::message::http::ReplyHeader;
use crate::message::scan::{self, Value};
use crate::message::{JSON, LLM, Refusal, hints};
use crate::rt::Buf;
use crate::worker::Reply;

pub(super) async fn answer(
    server: &Server,
    incoming: &Incoming,
    id: Option<&str>,
    query: &str,
) -> Result<Box<Reply>, Refusal> {
    server.state.wait_for_table(|_| false).await;
    let snapshot = &server.state.snapshot();
    let (key, sdk) = (incoming.principal.key(), sdk_of(&incoming.request.header));
    // Engines give their start time here, and so do we.
    let started = SystemTime::now().checked_sub(server.started.elapsed());
    let created = started.unwrap_or(UNIX_EPOCH);
    let (rules, principal) = (server.auth.keys.models(), &incoming.principal);
    let declared = snapshot.expected.declared.iter().map(String::as_str);
    let usable = principal.usable_models(snapshot.services.get(LLM), declared, rules.as_deref());
    let listed = |(id, context)| ListedModel {
        id,
        created,
        context,
    };
    let models = Vec::from_iter(usable.into_iter().map(listed));
    let body = match id.map(|id| percent_decode_str(id).decode_utf8_lossy()) {
        None => list(sdk, &models, query)?,
        Some(id) => match models
            .iter()
            .find(|model| model.id == key.and_then(|key| key.name_for(&id)).unwrap_or(&id))
        {
            Some(model) => sdk.model(model),
            None => {
                let hint = hints::list("models", models.iter().map(|it| it.id).collect());
                return Err(Refusal::unknown_model(&id, hint));
            }
        },
    };
    Ok(json_reply(body.to_string().as_bytes()))
}

fn list(sdk: Sdk, models: &[ListedModel<'_>], query: &str) -> Result<serde_json::Value, Refusal> {
    let keys = ["after_id", "before_id", "limit"].map(str::to_owned);
    let (values, _) = scan::find(&keys, b"", b"", query);
    let limit = values[2].as_str().and_then(|limit| limit.parse().ok());
    let limit = limit.filter(|limit| *limit > 0);
    if sdk == Sdk::Anthropic && limit.is_none() && values[2] != Value::Absent {
        return Err(Refusal::invalid_limit());
    }
    let page = Page {
        after: values[0].as_str(),
        before: values[1].as_str(),
        limit,
    };
    Ok(sdk.models(models, page))
}

pub(super) fn json_reply(body: &[u8]) -> Box<Reply> {
    Reply::whole(
        ReplyHeader::new(200, Some(JSON), body.len()),
        Buf::copy_of(body),
    )
}
