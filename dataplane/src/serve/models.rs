//! The mesh's models, in OpenAI's shape.

use std::time::{SystemTime, UNIX_EPOCH};

use otela_common::Snapshot;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::context::Server;
use crate::auth::Key;
use crate::message::http::ReplyHeader;
use crate::message::{JSON, LLM, Refusal, hints};
use crate::rt::Buf;
use crate::worker::Reply;

pub(super) async fn answer(
    server: &Server,
    key: Option<&Key>,
    id: Option<&str>,
) -> Result<Reply, Refusal> {
    server.state.wait_for_table(|_| false).await;
    let snapshot = &server.state.snapshot();
    let mut models = served(snapshot);
    models.retain(|model| key.is_none_or(|key| key.allows(model)));
    // Engines give their start time here, and so do we.
    let started = SystemTime::now().checked_sub(server.started.elapsed());
    let created = started.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let created = created.unwrap_or_default().as_secs();
    let entry =
        |id: &str| json!({ "id": id, "object": "model", "created": created, "owned_by": "otela" });
    let body = match id.map(|id| percent_decode_str(id).decode_utf8_lossy()) {
        None => {
            json!({ "object": "list", "data": models.into_iter().map(entry).collect::<Vec<_>>() })
        }
        Some(id) if models.contains(&&*id) => entry(&id),
        Some(id) => return Err(Refusal::unknown_model(&id, hints::list("models", models))),
    };
    Ok(json_reply(body.to_string().as_bytes()))
}

/// The models that have a worker that answers, sorted.
fn served(snapshot: &Snapshot) -> Vec<&str> {
    let by_key = snapshot.services.get(LLM).into_iter();
    let by_key = by_key.flat_map(|service| service.keys.iter().zip(&service.by_key));
    let mut models: Vec<_> = by_key
        .filter(|(key, _)| *key == "model")
        .flat_map(|(_, pools)| &pools.exact)
        .filter(|(_, pool)| !pool.connected.is_empty())
        .map(|(model, _)| model.as_str())
        .collect();
    models.sort_unstable();
    models
}

pub(super) fn json_reply(body: &[u8]) -> Reply {
    Reply::whole(
        ReplyHeader::new(200, Some(JSON), body.len()),
        Buf::copy_of(body),
    )
}
