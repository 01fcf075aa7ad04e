//! Replies of Anthropic's Messages API.

use serde_json::Value;

use super::piece::{Piece, count, items, unless_error};
use crate::run::outcome::{Failure, Usage};

pub(super) fn read(data: &[u8], usage: &mut Usage) -> Result<Piece, Failure> {
    let (event, mut piece) = (unless_error(data)?, Piece::default());
    add_usage(&event["message"]["usage"], usage);
    add_usage(&event["usage"], usage);
    for block in items(&event["content"]).chain([&event["content_block"], &event["delta"]]) {
        piece.add_answer(&block["text"]);
        piece.add_reasoning(&block["thinking"]);
        piece.add_other(&block["name"]);
        piece.add_other(&block["partial_json"]);
    }
    // vLLM ends an answer that it aborted with every usual event, but without a reason.
    piece.ends = event["stop_reason"].is_string() || event["delta"]["stop_reason"].is_string();
    Ok(piece)
}

/// A stream gives its counts in parts, and `input_tokens` leaves out what the cache held or took in.
fn add_usage(given: &Value, usage: &mut Usage) {
    usage.output = count(&given["output_tokens"]).or(usage.output);
    usage.cached = count(&given["cache_read_input_tokens"]).or(usage.cached);
    if let Some(new) = count(&given["input_tokens"]) {
        let others = ["cache_read_input_tokens", "cache_creation_input_tokens"];
        let others = others.iter().filter_map(|name| count(&given[name]));
        usage.prompt = usage
            .prompt
            .max(Some(others.fold(new, u32::saturating_add)));
    }
}
