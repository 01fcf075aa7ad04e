//! Replies of the chat and completions APIs.

use super::piece::{Piece, count, items, unless_error};
use crate::run::outcome::{Cause, Failure, Usage};

pub(super) fn read(data: &[u8], is_event: bool, usage: &mut Usage) -> Result<Piece, Failure> {
    let (chunk, mut piece) = (unless_error(data)?, Piece::default());
    if let Some(given) = chunk.get("usage").filter(|it| it.is_object()) {
        *usage = Usage {
            prompt: count(&given["prompt_tokens"]),
            cached: count(&given["prompt_tokens_details"]["cached_tokens"]),
            output: count(&given["completion_tokens"]),
            reasoning: count(&given["completion_tokens_details"]["reasoning_tokens"]),
        };
    }
    for choice in items(&chunk["choices"]) {
        let reason = choice["finish_reason"].as_str().unwrap_or_default();
        if matches!(reason, "abort" | "error") {
            let detail = format!("finish_reason was {reason}");
            return Err(Failure::new(Cause::Cut, detail));
        }
        piece.ends |= !is_event || !reason.is_empty();
        // An event that only announces a role is no token. Reasoning, refusals and tool calls are.
        let said = &choice[if is_event { "delta" } else { "message" }];
        for text in [&choice["text"], &said["content"]] {
            match choice["index"].as_u64() {
                None | Some(0) => piece.add_answer(text),
                Some(_) => piece.add_other(text),
            }
        }
        let reasoning = said.get("reasoning_content").filter(|it| it.is_string());
        piece.add_reasoning(reasoning.unwrap_or(&said["reasoning"]));
        piece.add_other(&said["refusal"]);
        let old_call = said.get("function_call").filter(|it| it.is_object());
        let calls = items(&said["tool_calls"]).map(|call| &call["function"]);
        for call in calls.chain(old_call) {
            piece.add_other(&call["arguments"]);
            piece.size = piece.size.max(1);
        }
    }
    Ok(piece)
}
