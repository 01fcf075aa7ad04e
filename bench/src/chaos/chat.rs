//! Chats that any engine can go on with, and that report their tokens. Pure.
//!
//! Events are written as a head rewrites them, with sorted keys and no space. So a resumed stream
//! must be, byte for byte, what its first engine alone would have sent.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::content::{Order, digest, filler};

#[derive(Deserialize)]
struct Chat {
    /// A worker's trials have none.
    #[serde(default)]
    order: Order,
    messages: Vec<Message>,
    max_tokens: u16,
    stream: bool,
    #[serde(default)]
    stream_options: Value,
    /// A worker must take it out.
    otela_tally: Option<Value>,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

pub(super) fn body(
    order: Order,
    model: impl fmt::Display,
    prompt_bytes: usize,
    asks_for_usage: bool,
) -> String {
    let messages = [json!({"role": "user", "content": filler(order.id, 0, prompt_bytes)})];
    let mut body = json!({"order": order, "messages": messages, "max_tokens": order.pieces,
        "stream": order.stream, "model": model.to_string()});
    if order.stream && asks_for_usage {
        body["stream_options"] = json!({"include_usage": true});
    }
    body.to_string()
}

/// More than a head would estimate for the body.
pub(super) fn prompt_tokens(id: u64, prompt_bytes: usize) -> u64 {
    100 + id % 97 + prompt_bytes as u64 / 4
}

/// The reply to a request for the tokens of an answer so far.
pub(super) fn tokenize(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let tokens = body["prompt"]
        .as_str()
        .unwrap_or_default()
        .matches(['é', '\n']);
    json!({"tokens": Vec::from_iter(tokens)}).to_string()
}

/// The order in `body` and the pieces of its reply, unless it has a tally or a wrong start of an answer.
pub(super) fn reply(body: &[u8], origin: &str) -> Option<(Order, Vec<String>)> {
    let chat: Chat = serde_json::from_slice(body).ok()?;
    if chat.otela_tally.is_some() {
        return None;
    }
    let order = Order {
        stream: chat.stream,
        ..chat.order
    };
    let prompt = &chat.messages.first()?.content;
    let digest = digest(prompt.as_bytes());
    let token = |n: u16| match n % 4 {
        3 => "\n".to_owned(),
        _ => {
            let filler = filler(order.id, n, order.piece_bytes.into());
            format!(" {n}é{}\"{digest:x}🦀{filler}", order.id)
        }
    };
    let (mut said, mut start) = (chat.messages.get(1).map_or("", |it| &it.content), 0_u16);
    while !said.is_empty() {
        (said, start) = (said.strip_prefix(&token(start))?, start.checked_add(1)?);
    }
    let tokens = (start..start.checked_add(chat.max_tokens)?).map(token);
    let usage = json!({"completion_tokens": chat.max_tokens,
        "prompt_tokens": prompt_tokens(order.id, prompt.len()) + u64::from(start)});
    if !order.stream {
        let message = json!({"content": String::from_iter(tokens), "role": "assistant"});
        let choice = json!({"finish_reason": "length", "message": message});
        let whole = json!({"choices": [choice], "id": origin, "usage": usage});
        return Some((order, vec![whole.to_string()]));
    }
    let chunk = |delta, reason: Option<&str>| json!({"choices": [{"delta": delta, "finish_reason": reason}], "id": origin});
    let is_asked = chat.stream_options["include_usage"] == true;
    let pieces = tokens
        .map(|token| chunk(json!({"content": token}), None))
        .chain([chunk(json!({}), Some("length"))])
        .chain(is_asked.then(|| json!({"choices": [], "id": origin, "usage": usage})))
        .map(|it: Value| format!("data: {it}\n\n"));
    let pieces = pieces.chain(["data: [DONE]\n\n".to_owned()]);
    Some((order, pieces.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_goes_on_only_from_its_own_words() {
        let order = Order {
            pieces: 3,
            stream: true,
            ..Order::default()
        };
        let mut body: Value = serde_json::from_str(&body(order, "m", 9, true)).unwrap();
        let pieces = |body: &Value| Some(reply(body.to_string().as_bytes(), "a")?.1);
        let whole = pieces(&body).unwrap();
        let first: Value = serde_json::from_str(&whole[0]["data: ".len()..]).unwrap();
        let said = first["choices"][0]["delta"].clone();
        body["messages"].as_array_mut().unwrap().push(said);
        assert_eq!(pieces(&body).unwrap()[..2], whole[1..3]);
        let mut tallied = body.clone();
        tallied["otela_tally"] = json!({});
        assert_eq!(pieces(&tallied), None);
        body["messages"][1]["content"] = " 0".into();
        assert_eq!(pieces(&body), None);
    }
}
