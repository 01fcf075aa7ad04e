//! An engine that knows one answer, and streams what a request leaves of it in any API.

use otela_common::dialect::Api;
use serde_json::{Value, json};

pub(super) const PROMPT: &str = "Say it:";
pub(super) const PROMPT_TOKENS: usize = 7;

pub(super) struct Engine {
    pub(super) api: Api,
    pub(super) tokens: Vec<&'static str>,
    /// So many of them are reasoning.
    pub(super) reasoning: usize,
    /// Two words come in one event, as with speculative decoding.
    pub(super) merges: bool,
    /// A tool call follows the text.
    pub(super) calls_tool: bool,
    pub(super) line_end: &'static str,
    /// Further legs have another name for reasoning, and their last event other IDs for its items.
    pub(super) is_mixed: bool,
}

/// One leg, before it is put into an API's words.
struct Leg {
    id: String,
    /// Each with whether it is reasoning.
    deltas: Vec<(bool, String)>,
    usage: [usize; 2],
    is_limited: bool,
    calls_tool: bool,
}

impl Engine {
    pub(super) fn request(&self, limit: usize) -> Value {
        let messages = json!([{"role": "user", "content": PROMPT}]);
        let options = json!({"include_usage": true});
        match self.api {
            Api::Chat => {
                json!({"messages": messages, "max_tokens": limit, "stream_options": options})
            }
            Api::Messages => json!({"messages": messages, "max_tokens": limit}),
            Api::Responses => json!({"input": PROMPT, "max_output_tokens": limit}),
            _ => json!({"prompt": PROMPT, "max_tokens": limit, "stream_options": options}),
        }
    }

    /// `said` must end where a token does.
    pub(super) fn count(&self, said: &str) -> usize {
        let count = (0..=self.tokens.len()).find(|count| self.tokens[..*count].concat() == said);
        count.unwrap_or_else(|| panic!("{said:?} is no start of {:?}", self.tokens))
    }

    /// Each event of its reply. `number` makes the leg's IDs its own.
    pub(super) fn events(&self, body: &Value, number: usize) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let said = match self.api {
            Api::Completions => text(&body["prompt"]).split_off(PROMPT.len()),
            Api::Responses => text(&body["input"][1]["content"][0]["text"]),
            _ => text(&body["messages"][1]["reasoning"]) + &text(&body["messages"][1]["content"]),
        };
        let limit = body.get("max_tokens").unwrap_or(&body["max_output_tokens"]);
        let (start, limit) = (self.count(&said), limit.as_u64().unwrap() as usize);
        let end = self.tokens.len().min(start + limit);
        let mut deltas: Vec<(bool, String)> = Vec::new();
        for at in start..end {
            let (is_reasoning, token) = (at < self.reasoning, self.tokens[at]);
            let is_second = self.merges && at % 2 == 1 && !token.trim().is_empty();
            match deltas.last_mut() {
                Some(last) if is_second && last.0 == is_reasoning => last.1 += token,
                _ => deltas.push((is_reasoning, token.to_owned())),
            }
        }
        let is_limited = end - start == limit;
        let leg = Leg {
            id: format!("leg-{}", ["a", "b", "c", "d"][number]),
            deltas,
            usage: [
                PROMPT_TOKENS + start,
                end - start + usize::from(!is_limited),
            ],
            is_limited,
            calls_tool: self.calls_tool && end - start + 1 < limit,
        };
        let is_other = self.is_mixed && start > 0;
        let mut events = match self.api {
            Api::Messages => leg.message(),
            Api::Responses => leg.response(),
            api => leg.chunks(
                api,
                ["reasoning", "reasoning_content"][usize::from(is_other)],
            ),
        };
        let last = events.last_mut().filter(|_| is_other);
        if let Some(id) = last.and_then(|it| it.pointer_mut("/response/output/0/id")) {
            *id = "another".into();
        }
        let write = |event: &Value| match (event["type"].as_str(), event.as_str()) {
            (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
            (_, Some(word)) => format!("data: {word}\n\n"),
            _ => format!("data: {event}\n\n"),
        };
        let ended = |event| write(event).replace('\n', self.line_end);
        events.iter().map(ended).collect()
    }

    /// What vLLM sends when it gives a stream up.
    pub(super) fn abort(&self) -> String {
        let events = match self.api {
            Api::Messages => {
                r#"event: content_block_stop|data: {"type":"content_block_stop","index":0}||event: message_delta|data: {"type":"message_delta","delta":{"stop_reason":null}}||"#
            }
            Api::Responses => r#"event: error|data: {"type":"error","message":"dead"}||"#,
            _ => r#"data: {"choices":[{"text":"","finish_reason":"abort"}]}||data: [DONE]||"#,
        };
        events.replace('|', self.line_end)
    }
}

impl Leg {
    fn text(&self) -> String {
        self.deltas.iter().map(|(_, text)| &**text).collect()
    }

    fn reason(&self, [limited, tool, stop]: [&'static str; 3]) -> &'static str {
        match (self.is_limited, self.calls_tool) {
            (true, _) => limited,
            (_, true) => tool,
            _ => stop,
        }
    }

    fn chunks(&self, api: Api, reasoning: &str) -> Vec<Value> {
        let chunk = |delta: Value, reason: Option<&str>| {
            let choice = match api {
                Api::Chat => json!({"delta": delta, "finish_reason": reason}),
                _ => {
                    json!({"text": delta["content"].as_str().unwrap_or(""), "finish_reason": reason})
                }
            };
            json!({"id": self.id, "choices": [choice]})
        };
        let mut events = vec![chunk(json!({"role": "assistant", "content": ""}), None)];
        events.extend(self.deltas.iter().map(|delta| match delta {
            (true, text) => chunk(json!({reasoning: text}), None),
            (false, text) => chunk(json!({"content": text}), None),
        }));
        let call = json!({"tool_calls": [{"index": 0}]});
        events.extend(self.calls_tool.then(|| chunk(call, None)));
        let reason = self.reason(["length", "tool_calls", "stop"]);
        let [prompt, answer] = self.usage;
        let usage = json!({"prompt_tokens": prompt, "completion_tokens": answer,
            "total_tokens": prompt + answer});
        events.extend([
            chunk(json!({}), Some(reason)),
            json!({"id": self.id, "choices": [], "usage": usage}),
            "[DONE]".into(),
        ]);
        events
    }

    fn message(&self) -> Vec<Value> {
        let usage = json!({"input_tokens": self.usage[0]});
        let message = json!({"id": self.id, "usage": usage});
        let mut events = vec![json!({"type": "message_start", "message": message})];
        let blocks = [
            (!self.deltas.is_empty(), "text"),
            (self.calls_tool, "tool_use"),
        ];
        for (index, (_, kind)) in blocks.iter().filter(|(is_there, _)| *is_there).enumerate() {
            let block = json!({"type": kind});
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            for (_, text) in self.deltas.iter().filter(|_| *kind == "text") {
                let delta = json!({"type": "text_delta", "text": text});
                events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta = json!({"stop_reason": self.reason(["max_tokens", "tool_use", "end_turn"]),
            "stop_sequence": null});
        let usage = json!({"output_tokens": self.usage[1]});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn response(&self) -> Vec<Value> {
        let (id, text) = (format!("m{}", self.id), self.text());
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let item = json!({"type": "message", "id": id, "role": "assistant", "status": "completed",
            "content": [part(&text)]});
        let in_part = |name: &str, key: &str, value: Value| json!({"type": name, key: value, "item_id": id, "output_index": 0, "content_index": 0});
        let of_item = |name: &str, item: &Value, index: usize| json!({"type": name, "item": item, "output_index": index});
        let mut events = vec![json!({"type": "created", "response": {"id": self.id}})];
        let mut output = Vec::new();
        if !self.deltas.is_empty() {
            let announced = json!({"type": "message", "id": id});
            events.push(of_item("output_item.added", &announced, 0));
            events.push(in_part("content_part.added", "part", part("")));
            for (_, text) in &self.deltas {
                events.push(in_part("output_text.delta", "delta", json!(text)));
            }
            let mut done = in_part("output_text.done", "text", json!(text));
            done["logprobs"] = json!([]);
            events.push(done);
            events.push(in_part("content_part.done", "part", part(&text)));
            events.push(of_item("output_item.done", &item, 0));
            output.push(item);
        }
        if self.calls_tool {
            let call = json!({"type": "function_call"});
            events.push(of_item("output_item.added", &call, output.len()));
            events.push(of_item("output_item.done", &call, output.len()));
            output.push(call);
        }
        let usage = json!({"input_tokens": self.usage[0], "output_tokens": self.usage[1]});
        let response = json!({"id": self.id, "output": output, "usage": usage});
        events.push(json!({"type": "completed", "response": response}));
        for (number, event) in events.iter_mut().enumerate() {
            event["type"] = format!("response.{}", event["type"].as_str().unwrap()).into();
            event["sequence_number"] = number.into();
        }
        events
    }
}
