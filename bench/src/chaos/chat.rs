//! The streams of a run with `--resume`: chats that any engine can go on with. Pure.
//!
//! Events are written as a head rewrites them, with sorted keys and no space. So a resumed stream
//! must be, byte for byte, what its first engine alone would have sent.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::content::{Order, digest, filler};

const PROMPT_TOKENS: u16 = 100;

#[derive(Deserialize)]
struct Chat {
    /// A worker's trials have none.
    #[serde(default)]
    order: Order,
    messages: Vec<Message>,
    max_tokens: u16,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

pub(super) fn body(order: Order, model: impl fmt::Display, prompt_bytes: usize) -> String {
    let messages = [json!({"role": "user", "content": filler(order.id, 0, prompt_bytes)})];
    let body = json!({"order": order, "messages": messages, "max_tokens": order.pieces,
        "stream": true, "stream_options": {"include_usage": true}, "model": model.to_string()});
    body.to_string()
}

/// The order in `body` and the pieces of its reply, unless it has a wrong start of an answer.
pub(super) fn reply(body: &[u8], origin: &str) -> Option<(Order, Vec<String>)> {
    let chat: Chat = serde_json::from_slice(body).ok()?;
    let (order, prompt) = (
        chat.order,
        digest(chat.messages.first()?.content.as_bytes()),
    );
    let token = |n: u16| match n % 4 {
        3 => "\n".to_owned(),
        _ => {
            let filler = filler(order.id, n, order.piece_bytes.into());
            format!(" {n}é{}\"{prompt:x}🦀{filler}", order.id)
        }
    };
    let (mut said, mut start) = (chat.messages.get(1).map_or("", |it| &it.content), 0_u16);
    while !said.is_empty() {
        (said, start) = (said.strip_prefix(&token(start))?, start.checked_add(1)?);
    }
    let end = start.checked_add(chat.max_tokens)?;
    let chunk = |delta, reason: Option<&str>| json!({"choices": [{"delta": delta, "finish_reason": reason}], "id": origin});
    let usage = json!({"completion_tokens": end - start,
        "prompt_tokens": PROMPT_TOKENS.checked_add(start)?});
    let tokens = (start..end).map(|n| chunk(json!({"content": token(n)}), None));
    let ending = [
        chunk(json!({}), Some("length")),
        json!({"choices": [], "id": origin, "usage": usage}),
    ];
    let pieces = tokens
        .chain(ending)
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
            ..Order::default()
        };
        let mut body: Value = serde_json::from_str(&body(order, "m", 9)).unwrap();
        let pieces = |body: &Value| Some(reply(body.to_string().as_bytes(), "a")?.1);
        let whole = pieces(&body).unwrap();
        let first: Value = serde_json::from_str(&whole[0]["data: ".len()..]).unwrap();
        let said = first["choices"][0]["delta"].clone();
        body["messages"].as_array_mut().unwrap().push(said);
        assert_eq!(pieces(&body).unwrap()[..2], whole[1..3]);
        body["messages"][1]["content"] = " 0".into();
        assert_eq!(pieces(&body), None);
    }
}
