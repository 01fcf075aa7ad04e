//! Replies of the embeddings API. Their vectors are large, and are skipped.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::piece::{Piece, count, decode, unless_error};
use crate::run::outcome::{Failure, Usage};

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    data: Vec<Item>,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Item {
    embedding: Option<IgnoredAny>,
}

pub(super) fn read(data: &[u8], usage: &mut Usage) -> Result<Piece, Failure> {
    let reply: Reply = decode(data)?;
    if reply.data.is_empty() {
        unless_error(data)?;
    }
    (usage.prompt, usage.output) = (count(&reply.usage["prompt_tokens"]), Some(0));
    Ok(Piece {
        ends: !reply.data.is_empty() && reply.data.iter().all(|it| it.embedding.is_some()),
        ..Piece::default()
    })
}
