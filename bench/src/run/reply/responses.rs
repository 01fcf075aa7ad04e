//! Replies of OpenAI's Responses API.

use serde_json::Value;

use super::piece::{Piece, count, items, unless_error};
use crate::run::outcome::{Cause, Failure, Usage};

pub(super) fn read(data: &[u8], usage: &mut Usage) -> Result<Piece, Failure> {
    let (event, mut piece) = (unless_error(data)?, Piece::default());
    match event["type"].as_str() {
        Some("response.output_text.delta") => piece.add_answer(&event["delta"]),
        Some(kind) if kind.starts_with("response.reasoning") => {
            piece.add_reasoning(&event["delta"])
        }
        Some("response.failed") => return Err(failed(&event["response"])),
        Some("response.completed" | "response.incomplete") => {
            check_end(&event["response"], usage)?;
            piece.ends = true;
        }
        Some(_) => piece.add_other(&event["delta"]),
        None if event["output"].is_array() => {
            check_end(&event, usage)?;
            piece.ends = true;
            let parts = items(&event["output"]).flat_map(|item| items(&item["content"]));
            for part in parts.filter(|part| part["type"] == "output_text") {
                piece.add_answer(&part["text"]);
            }
        }
        None => {}
    }
    Ok(piece)
}

fn check_end(response: &Value, usage: &mut Usage) -> Result<(), Failure> {
    let given = &response["usage"];
    *usage = Usage {
        prompt: count(&given["input_tokens"]),
        cached: count(&given["input_tokens_details"]["cached_tokens"]),
        output: count(&given["output_tokens"]),
        reasoning: count(&given["output_tokens_details"]["reasoning_tokens"]),
    };
    match response["status"].as_str() {
        // A response that reached its limit is incomplete.
        None | Some("completed" | "incomplete") => Ok(()),
        Some("failed") => Err(failed(response)),
        Some(status) => Err(Failure::new(Cause::Cut, format!("its status was {status}"))),
    }
}

fn failed(response: &Value) -> Failure {
    let detail = format!("the response failed: {}", response["error"]);
    Failure::new(Cause::ErrorEvent, detail)
}
