//! Begins a file's prompt with the mark of its pass, so that no prefix cache has it from an earlier one.

use serde_json::{Map, Value, json};

use super::api::Api;

/// The fields that can hold a prompt, in the order in which engines read them.
const PROMPTS: [&str; 5] = ["system", "instructions", "messages", "prompt", "input"];
/// Claude Code's first block changes with each request. Engines and heads skip it, and know it by this beginning.
const SKIPPED_BLOCK: &str = "x-anthropic-billing-header";

/// False if the prompt has no text, as when it is token IDs.
pub(super) fn put_mark(mark: &str, api: Api, fields: &mut Map<String, Value>) -> bool {
    let mark = format!("[{mark}] ");
    // Chat templates put the tools before the user's text, and some before the system's.
    if let Some(tools) = fields.get_mut("tools") {
        for path in ["/0/description", "/0/function/description"] {
            if let Some(Value::String(text)) = tools.pointer_mut(path) {
                text.insert_str(0, &mark);
            }
        }
    }
    (PROMPTS.into_iter()).any(|name| {
        fields
            .get_mut(name)
            .is_some_and(|it| put_first(&mark, api, it))
    })
}

fn put_first(mark: &str, api: Api, prompt: &mut Value) -> bool {
    match prompt {
        Value::String(text) => text.insert_str(0, mark),
        // Each text of a list is a prompt of its own.
        Value::Array(texts) if texts.first().is_some_and(Value::is_string) => {
            for text in texts {
                put_first(mark, api, text);
            }
        }
        Value::Array(items) => return items.iter_mut().any(|item| put_first(mark, api, item)),
        Value::Object(fields) => match fields.get_mut("content") {
            Some(Value::Array(parts)) if parts.first().is_some_and(is_media) => {
                let kind = if api == Api::Responses {
                    "input_text"
                } else {
                    "text"
                };
                parts.insert(0, json!({"type": kind, "text": mark}));
            }
            Some(content) => return put_first(mark, api, content),
            None => match fields.get_mut("text") {
                Some(Value::String(text)) if !text.starts_with(SKIPPED_BLOCK) => {
                    text.insert_str(0, mark)
                }
                _ => return false,
            },
        },
        _ => return false,
    }
    true
}

/// An image, a sound or a file.
fn is_media(part: &Value) -> bool {
    part.is_object() && part["text"].is_null() && part["content"].is_null()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_comes_before_all_that_an_engine_caches() {
        let text = |text| json!({"type": "text", "text": text});
        let user = |content| json!([{"role": "user", "content": content}]);
        let (image, skipped) = (
            json!({"type": "image"}),
            text("x-anthropic-billing-header: 1"),
        );
        let tools = |text| json!([{"function": {"description": text}}]);
        for (api, given, wanted) in [
            (
                Api::Chat,
                json!({"messages": user(json!([image, text("A")]))}),
                json!({"messages": user(json!([text("[1] "), image, text("A")]))}),
            ),
            (
                Api::Responses,
                json!({"input": user(json!([image]))}),
                json!({"input": user(json!([{"type": "input_text", "text": "[1] "}, image]))}),
            ),
            (
                Api::Messages,
                json!({"system": [skipped, text("A")], "messages": user(json!("B"))}),
                json!({"system": [skipped, text("[1] A")], "messages": user(json!("B"))}),
            ),
            (
                Api::Chat,
                json!({"tools": tools("A"), "messages": user(json!("B"))}),
                json!({"tools": tools("[1] A"), "messages": user(json!("[1] B"))}),
            ),
            (
                Api::Completions,
                json!({"prompt": ["A", "B"]}),
                json!({"prompt": ["[1] A", "[1] B"]}),
            ),
        ] {
            let mut fields = serde_json::from_value(given).unwrap();
            assert!(put_mark("1", api, &mut fields));
            assert_eq!(Value::Object(fields), wanted);
        }
    }
}
