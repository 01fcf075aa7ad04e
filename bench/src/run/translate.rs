//! Puts chat messages in the form of each API. Text and images are translated, and the rest passes as it is.

use serde_json::{Map, Value, json};

use super::api::Api;

pub(super) fn insert_prompt(api: Api, mut messages: Vec<Value>, fields: &mut Map<String, Value>) {
    let prompt = match api {
        Api::Chat => messages.into(),
        Api::Completions | Api::Embeddings => texts(&messages).into(),
        Api::Messages => {
            let is_system = |it: &mut Value| it["role"] == "system" || it["role"] == "developer";
            let mut system = Vec::from_iter(messages.extract_if(.., is_system));
            let system = match &mut system[..] {
                [] => None,
                [only] => Some(only["content"].take()),
                several => Some(texts(several).into()),
            };
            fields.extend(system.map(|it| ("system".to_owned(), it)));
            for message in &mut messages {
                parts(message).for_each(for_messages);
            }
            messages.into()
        }
        Api::Responses => {
            for message in &mut messages {
                let is_output = message["role"] == "assistant";
                parts(message).for_each(|part| for_responses(part, is_output));
                message["type"] = "message".into();
            }
            messages.into()
        }
    };
    fields.insert(api.prompt_field().to_owned(), prompt);
}

/// All the text of `messages`, as paragraphs.
pub(super) fn texts(messages: &[Value]) -> String {
    let contents = messages.iter().map(|message| &message["content"]);
    let texts = contents.flat_map(|content| {
        let parts = content.as_array().into_iter().flatten();
        let in_parts = parts.filter_map(|part| part["text"].as_str());
        content.as_str().into_iter().chain(in_parts)
    });
    Vec::from_iter(texts).join("\n\n")
}

fn parts(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    let parts = message.get_mut("content").and_then(Value::as_array_mut);
    parts.into_iter().flatten()
}

fn image_url(part: &Value) -> Option<&str> {
    let image = Some(&part["image_url"]).filter(|_| part["type"] == "image_url")?;
    image["url"].as_str().or(image.as_str())
}

fn for_messages(part: &mut Value) {
    let Some(url) = image_url(part) else { return };
    let inline = url.strip_prefix("data:");
    let source = match inline.and_then(|rest| rest.split_once(";base64,")) {
        Some((kind, data)) => json!({"type": "base64", "media_type": kind, "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    *part = json!({"type": "image", "source": source});
}

fn for_responses(part: &mut Value, is_output: bool) {
    if let Some(url) = image_url(part) {
        let detail = part["image_url"]["detail"].as_str().unwrap_or("auto");
        *part = json!({"type": "input_image", "image_url": url, "detail": detail});
    } else if part["type"] == "text" {
        part["type"] = if is_output {
            "output_text"
        } else {
            "input_text"
        }
        .into();
    }
}
