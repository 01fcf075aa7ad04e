//! Rewrites a further leg's events, so that they read as the rest of the first.

use otela_common::dialect::Api;
use otela_common::dialect::resume::{Kind, Openers, Reading};
use serde_json::{Value, json};

use super::cut::{Cut, Ending, skip_blank};
use super::event::Event;
use super::sent::{INPUT_COUNTS, REASONING, REASONING_KEYS, Sent, TEXT, prompt_tokens};

/// What has become of the block or item that the client has open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    /// The leg has not announced one of its own yet.
    Waiting,
    /// The leg's first is the same.
    Joined,
    /// The leg had no more text. We have closed it, and the leg's own come after it.
    Closed,
}

/// The joint between what a client has and one further leg.
pub(super) struct Seam {
    api: Api,
    blanks: [String; 2],
    ending: Option<Ending>,
    /// The announcements that the client has, and the leg has yet to repeat.
    repeats: Openers,
    block: Block,
    /// The leg's own ID for the response's item.
    item: Value,
    /// That item's whole text, which the events that close it repeat.
    text: String,
    prefill_tokens: u64,
    /// They are no estimate.
    is_counted: bool,
    blank_tokens: u64,
    reasoning_tokens: u64,
}

impl Seam {
    pub(super) fn new(cut: Cut, sent: &Sent) -> Self {
        Self {
            api: cut.api,
            ending: cut.ending(),
            repeats: sent.openers,
            block: match sent.openers & Reading::BLOCK {
                0 => Block::Joined,
                _ => Block::Waiting,
            },
            item: Value::Null,
            prefill_tokens: cut.prefill_tokens(),
            is_counted: cut.is_counted(),
            blank_tokens: cut.blank_tokens,
            reasoning_tokens: cut.reasoning_tokens,
            text: match cut.api {
                Api::Responses => cut.said.text + &cut.blanks[TEXT],
                _ => String::new(),
            },
            blanks: cut.blanks,
        }
    }

    /// Whether every event of plain text is now rewritten in the same way.
    pub(super) fn is_settled(&self, field: usize) -> bool {
        self.blanks[field].is_empty() && self.ending.is_none() && self.api != Api::Responses
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.text.len()
    }

    /// The events that the client gets in place of `event`. They have yet to be written.
    pub(super) fn rewrite(&mut self, mut event: Event, sent: &Sent) -> Vec<Event> {
        let reading = event.read(self.api);
        let (kind, opens) = (reading.kind, reading.opens);
        if event.json.is_null() || kind == Kind::Ping {
            return vec![event];
        }
        let had_words = !reading.reasoning.is_empty() || !reading.text.is_empty();
        let words = [(REASONING, reading.reasoning), (TEXT, reading.text)].map(|(field, new)| {
            let rest = skip_blank(&mut self.blanks[field], new);
            String::from(if self.ending.is_some() { "" } else { rest })
        });
        let is_spent = words.iter().all(String::is_empty) && kind == Kind::Body;
        let is_repeat = self.repeats & opens != 0;
        if self.api != Api::Chat {
            self.repeats &= !opens;
        }
        let mut events = Vec::new();
        if opens == Reading::BLOCK && self.item.is_null() && self.block != Block::Closed {
            (self.block, self.item) = (Block::Joined, event.json["item"]["id"].clone());
        } else if had_words && self.item.is_null() && self.block != Block::Closed {
            (self.block, self.item) = (Block::Joined, event.json["item_id"].clone());
        } else if self.block == Block::Waiting && kind != Kind::Body && event.failure.is_none() {
            (self.block, self.repeats) = (Block::Closed, 0);
            events = self.closers(sent);
        }
        match self.api {
            Api::Messages => self.rewrite_message(&mut event.json, &words[TEXT], sent),
            Api::Responses => self.rewrite_response(&mut event.json, &words[TEXT], sent),
            _ => self.rewrite_chunk(&mut event.json, &words, is_repeat, sent),
        }
        if !(is_spent && (is_repeat || had_words)) {
            events.push(event);
        }
        events
    }

    fn rewrite_chunk(&self, chunk: &mut Value, words: &[String; 2], has_role: bool, sent: &Sent) {
        keep_identity(chunk, sent);
        for (pointer, field) in [
            ("/choices/0/text", TEXT),
            ("/choices/0/delta/content", TEXT),
            ("/choices/0/delta/reasoning", REASONING),
            ("/choices/0/delta/reasoning_content", REASONING),
        ] {
            replace_text(chunk, pointer, &words[field]);
        }
        if let Some(Value::Object(delta)) = chunk.pointer_mut("/choices/0/delta") {
            if has_role {
                delta.remove("role");
            }
            if !words[REASONING].is_empty() && sent.reasoning_keys.contains(&true) {
                for (key, is_used) in REASONING_KEYS.into_iter().zip(sent.reasoning_keys) {
                    match is_used {
                        true => delta.insert(key.into(), words[REASONING].as_str().into()),
                        false => delta.remove(key),
                    };
                }
            }
        }
        let pointer = "/choices/0/finish_reason";
        match (&self.ending, chunk.pointer(pointer).and_then(Value::as_str)) {
            (Some(Ending::Length), Some("stop")) => replace_text(chunk, pointer, "length"),
            (Some(Ending::Stop(_)), Some("length")) => replace_text(chunk, pointer, "stop"),
            _ => {}
        }
        self.move_tokens(chunk.get_mut("usage"), "prompt", "completion");
    }

    fn rewrite_message(&mut self, event: &mut Value, text: &str, sent: &Sent) {
        let prompt = prompt_tokens(event);
        // Two prompts can differ in more than the answer: a worker may add a line for the key's team.
        if !self.is_counted && sent.prompt_tokens > 0 && prompt >= sent.prompt_tokens {
            self.prefill_tokens = prompt - sent.prompt_tokens;
        }
        if event["index"].as_u64().unwrap_or(0) == 0 && self.block != Block::Closed {
            replace_text(event, "/delta/text", text);
        }
        self.shift(event, "/index");
        if let (Some(ending), true) = (&self.ending, event["delta"]["stop_reason"].is_string()) {
            event["delta"] = match ending {
                Ending::Length => json!({"stop_reason": "max_tokens", "stop_sequence": null}),
                Ending::Stop(stop) => {
                    json!({"stop_reason": "stop_sequence", "stop_sequence": stop})
                }
            };
        }
        self.move_tokens(event.get_mut("usage"), "input", "output");
        // The client has had the prompt's counts, and an SDK would mix these with them.
        if let (1.., Some(Value::Object(usage))) = (sent.prompt_tokens, event.get_mut("usage")) {
            usage.retain(|key, _| !INPUT_COUNTS.contains(&key.as_str()));
        }
    }

    fn rewrite_response(&mut self, event: &mut Value, text: &str, sent: &Sent) {
        // Some engines give an item other IDs at its end, so its place counts too.
        let is_first = event["output_index"] == 0 && !self.item.is_null();
        let id = event.get("item_id").unwrap_or(&event["item"]["id"]);
        let is_ours = self.block == Block::Joined && (is_first || *id == self.item);
        if is_ours && event["content_index"].as_u64().unwrap_or(0) == 0 {
            self.text += text;
            if event["type"] == "response.output_text.delta" {
                replace_text(event, "/delta", text);
            }
            replace_text(event, "/text", &self.text);
            replace_text(event, "/part/text", &self.text);
        }
        if is_ours && !sent.item.is_null() && event.get("item_id").is_some() {
            event["item_id"] = sent.item.clone();
        }
        self.shift(event, "/output_index");
        self.rewrite_item(event.get_mut("item").filter(|_| is_ours), sent);
        let Some(response @ Value::Object(_)) = event.get_mut("response") else {
            return;
        };
        keep_identity(response, sent);
        self.move_tokens(response.get_mut("usage"), "input", "output");
        if let Some(Value::Array(items)) = response.get_mut("output") {
            if self.block == Block::Closed {
                items.insert(0, self.whole_item(sent));
            } else if !self.text.is_empty() {
                self.rewrite_item(items.iter_mut().find(|it| it["type"] == "message"), sent);
            }
        }
        if let (Some(Ending::Stop(_)), true) = (&self.ending, response["status"] == "incomplete") {
            (response["status"], response["incomplete_details"]) =
                ("completed".into(), Value::Null);
            event["type"] = "response.completed".into();
        }
    }

    fn rewrite_item(&self, item: Option<&mut Value>, sent: &Sent) {
        if let Some(item) = item.filter(|item| item["type"] == "message") {
            replace_text(item, "/content/0/text", &self.text);
            if !sent.item.is_null() {
                item["id"] = sent.item.clone();
            }
        }
    }

    fn whole_item(&self, sent: &Sent) -> Value {
        let part = json!({"type": "output_text", "text": self.text, "annotations": []});
        json!({"type": "message", "id": sent.item, "role": "assistant", "status": "completed",
            "content": [part]})
    }

    /// The events that close the client's open block.
    fn closers(&self, sent: &Sent) -> Vec<Event> {
        if self.api == Api::Messages {
            let stop = json!({"type": "content_block_stop", "index": 0});
            return vec![Event::named(stop)];
        }
        let item = self.whole_item(sent);
        let of_part = |mut event: Value| {
            (event["item_id"], event["content_index"]) = (sent.item.clone(), 0.into());
            event
        };
        let closers = [
            of_part(
                json!({"type": "response.output_text.done", "text": self.text, "logprobs": []}),
            ),
            of_part(json!({"type": "response.content_part.done", "part": item["content"][0]})),
            json!({"type": "response.output_item.done", "item": item}),
        ];
        let skipped = if sent.openers & Reading::PART == 0 {
            2
        } else {
            0
        };
        let placed = closers.into_iter().skip(skipped).map(|mut event| {
            event["output_index"] = 0.into();
            Event::named(event)
        });
        placed.collect()
    }

    fn shift(&self, event: &mut Value, pointer: &str) {
        if self.block == Block::Closed {
            change(event, pointer, |index| index.saturating_add(1));
        }
    }

    /// The leg has counted the start of the answer as its prompt. `input` and `output` are the
    /// API's words for the two.
    fn move_tokens(&self, usage: Option<&mut Value>, input: &str, output: &str) {
        let Some(usage) = usage else { return };
        let prompt = change(usage, &format!("/{input}_tokens"), |tokens| {
            tokens.saturating_sub(self.prefill_tokens)
        });
        let answer = change(usage, &format!("/{output}_tokens"), |tokens| {
            let kept = self.ending.as_ref().map_or(tokens, |_| self.blank_tokens);
            kept.saturating_add(self.prefill_tokens)
        });
        change(usage, "/total_tokens", |_| prompt.saturating_add(answer));
        let cached = format!("/{input}_tokens_details/cached_tokens");
        change(usage, &cached, |tokens| tokens.min(prompt));
        let reasoning = format!("/{output}_tokens_details/reasoning_tokens");
        change(usage, &reasoning, |tokens| {
            tokens.saturating_add(self.reasoning_tokens).min(answer)
        });
    }
}

fn keep_identity(object: &mut Value, sent: &Sent) {
    for (key, first) in &sent.identity {
        if let Some(value) = object.get_mut(key) {
            value.clone_from(first);
        }
    }
}

fn replace_text(object: &mut Value, pointer: &str, new: &str) {
    if let Some(Value::String(text)) = object.pointer_mut(pointer) {
        new.clone_into(text);
    }
}

/// Changes a number if it is there. Returns the new one, or zero.
fn change(object: &mut Value, pointer: &str, new: impl FnOnce(u64) -> u64) -> u64 {
    let changed = object.pointer_mut(pointer).and_then(|place| {
        *place = new(place.as_u64()?).into();
        place.as_u64()
    });
    changed.unwrap_or(0)
}
