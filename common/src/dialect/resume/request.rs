//! Whether a request's answer may be continued, and the request that continues it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::abilities::Abilities;
use super::reading::is_empty;
use super::tally::LIMITS;
use crate::dialect::Api;
use crate::resuming::Obstacle;

/// vLLM and SGLang give a completion without a limit this many tokens. llama.cpp has no such limit.
const DEFAULT_COMPLETION_TOKENS: u64 = 16;

/// Fields that rule continuing out, unless they are null, false or empty.
const RULED_OUT: [(Obstacle, &[&str]); 5] = [
    (
        Obstacle::Grammar,
        &[
            "ebnf",
            "grammar",
            "guided_choice",
            "guided_grammar",
            "guided_json",
            "guided_regex",
            "json_schema",
            "output_format",
            "regex",
            "structural_tag",
            "structured_outputs",
        ],
    ),
    (Obstacle::Choices, &["use_beam_search"]),
    (
        Obstacle::Logprobs,
        &[
            "echo",
            "logprobs",
            "prompt_logprobs",
            "return_token_ids",
            "return_tokens",
        ],
    ),
    (
        Obstacle::Stored,
        &["background", "conversation", "previous_response_id"],
    ),
    (
        Obstacle::Request,
        &[
            "chat_template",
            "input_ids",
            "prompt_embeds",
            "truncate_prompt_tokens",
        ],
    ),
];

/// The part of an answer that an engine is to go on from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Said {
    /// Only a chat's can be continued.
    pub reasoning: String,
    /// What follows the reasoning.
    pub text: String,
}

impl Said {
    /// What an engine must be able to do, to go on from here.
    pub fn needs(&self, api: Api) -> Abilities {
        match (self.reasoning.is_empty(), self.text.is_empty()) {
            (true, _) => Abilities::text_in(api),
            (false, true) => Abilities::REASONING,
            (false, false) => Abilities::AFTER_REASONING,
        }
    }
}

/// An object whose values stay as their author wrote them: a template shows a tool's keys in their
/// order, and a number may be too long for a float.
type Fields<'a> = BTreeMap<String, Cow<'a, RawValue>>;

/// A request in which nothing rules out continuing its answer.
pub struct Resumable<'a> {
    api: Api,
    fields: Fields<'a>,
}

impl<'a> Resumable<'a> {
    /// `api` must be one that generates.
    pub fn parse(api: Api, body: &'a [u8]) -> Result<Self, Obstacle> {
        let request = Self {
            api,
            fields: fields_of(body)?,
        };
        request.obstacle().map_or(Ok(request), Err)
    }

    fn obstacle(&self) -> Option<Obstacle> {
        let is_set = |key: &&str| {
            let value = self.get(key);
            !is_empty(&value) && value != false
        };
        if let Some((obstacle, _)) = RULED_OUT.iter().find(|(_, keys)| keys.iter().any(is_set)) {
            return Some(*obstacle);
        }
        let is_free = |format: &Value| format.is_null() || format["type"] == "text";
        let is_optional = |key| {
            let choice = self.get(key);
            let mode = choice.as_str().or(choice["type"].as_str());
            choice.is_null() || matches!(mode, Some("auto" | "none"))
        };
        let is_one = |key| self.get(key).is_null() || self.get(key) == 1;
        // vLLM also takes `100.0` and `"100"`, which would not be lowered.
        let is_odd_number = |key: &&str| is_set(key) && !self.get(key).is_i64();
        Some(match () {
            () if !is_free(&self.get("response_format"))
                || !is_free(&self.get("text")["format"])
                || !is_free(&self.get("output_config")["format"])
                || !["tool_choice", "function_call"]
                    .into_iter()
                    .all(is_optional) =>
            {
                Obstacle::Grammar
            }
            () if !["n", "best_of", "n_cmpl"].into_iter().all(is_one) => Obstacle::Choices,
            // llama.cpp takes -1 for no seed.
            () if is_set(&"seed") && self.get("seed") != -1 => Obstacle::Seed,
            () if self.get("include_reasoning") == false => Obstacle::Reasoning,
            () if self.api == Api::Responses && ["store", "request_id"].iter().any(is_set) => {
                Obstacle::Stored
            }
            () if LIMITS.iter().any(|(key, _)| is_odd_number(key)) => Obstacle::Request,
            () => return None,
        })
    }

    fn get(&self, key: &str) -> Value {
        value_of(&self.fields, key)
    }

    /// The most tokens that the whole answer may have.
    pub fn limit(&self) -> Option<u64> {
        let upper = LIMITS.iter().filter(|(_, lowest)| *lowest > 0);
        let mut limits = upper.filter_map(|(key, _)| self.get(key).as_u64());
        // Engines prefer the newer name.
        (self.get("max_completion_tokens").as_u64()).or_else(|| limits.next())
    }

    /// Whether its last message is the assistant's.
    pub fn has_prefill(&self) -> bool {
        let messages = self.list("messages").unwrap_or_default();
        (messages.last()).is_some_and(|last| is_assistants(last) == Ok(true))
    }

    /// The strings that end the answer.
    pub fn stops(&self) -> Vec<String> {
        let lists = ["stop", "stop_sequences"].map(|key| match self.get(key) {
            Value::Array(stops) => stops,
            stop => vec![stop],
        });
        let stops = lists.iter().flatten().filter_map(Value::as_str);
        stops.map(str::to_owned).collect()
    }

    /// Whether an engine would give it the same answer again.
    pub fn is_greedy(&self) -> bool {
        self.get("temperature").as_f64() == Some(0.0)
    }

    /// Whether its stream is to end with token counts.
    pub fn wants_usage(&self) -> bool {
        matches!(self.api, Api::Messages | Api::Responses)
            || self.get("stream_options")["include_usage"] == true
    }

    /// Whether, after so many tokens, its first engine may still have a limit that is not known.
    pub fn may_end_by_default(&self, tokens: u64) -> bool {
        self.leaves_limit_to_engine() && tokens <= DEFAULT_COMPLETION_TOKENS
    }

    fn leaves_limit_to_engine(&self) -> bool {
        self.api == Api::Completions
            && !self.fields.contains_key("max_tokens")
            && self.limit().is_none()
    }

    /// The request for the rest of an answer that has used so many tokens. It asks for one token at
    /// least, and with `only_one` for no more.
    pub fn further(&self, said: &Said, used: u64, only_one: bool) -> Result<Vec<u8>, Obstacle> {
        let mut fields = self.fields.clone();
        for (key, lowest) in LIMITS {
            if let Some(tokens) = self.get(key).as_u64() {
                let left = if only_one { 0 } else { tokens };
                set(&mut fields, key, &left.saturating_sub(used).max(lowest));
            }
        }
        match self.api {
            _ if self.limit().is_some() => {}
            Api::Responses if only_one => set(&mut fields, "max_output_tokens", &1),
            _ if only_one => set(&mut fields, "max_tokens", &1),
            // The first engine had no default, and the next one might.
            _ if self.leaves_limit_to_engine() => set(&mut fields, "max_tokens", &Value::Null),
            _ => {}
        }
        match self.api {
            _ if *said == Said::default() => {}
            Api::Completions => self.extend_prompt(&mut fields, said)?,
            Api::Responses => self.extend_input(&mut fields, said)?,
            _ => self.extend_messages(&mut fields, said)?,
        }
        serde_json::to_vec(&fields).map_err(|_| Obstacle::Request)
    }

    fn extend_prompt(&self, fields: &mut Fields<'_>, said: &Said) -> Result<(), Obstacle> {
        let prompt = self.get("prompt");
        let text = match prompt.as_array().map(Vec::as_slice) {
            Some([Value::String(_) | Value::Array(_), _, ..]) => return Err(Obstacle::Choices),
            Some([only]) => only,
            _ => &prompt,
        };
        let text = text.as_str().ok_or(Obstacle::Request)?;
        set(fields, "prompt", &[text, &said.text].concat());
        Ok(())
    }

    fn extend_messages(&self, fields: &mut Fields<'_>, said: &Said) -> Result<(), Obstacle> {
        let mut messages = self.list("messages")?;
        let last = messages.last().ok_or(Obstacle::Request)?;
        let is_continued = self.api == Api::Messages || self.get("continue_final_message") == true;
        let mut message = json!({"role": "assistant", "content": ""});
        match (is_assistants(last)?, is_continued) {
            (true, true) if said.reasoning.is_empty() => {
                message = serde_json::from_str(last.get()).map_err(|_| Obstacle::Request)?;
                messages.pop();
            }
            // Without the flag, some engines go on with that message and others begin a new one.
            (true, _) => return Err(Obstacle::Request),
            (false, true) if self.api == Api::Chat => return Err(Obstacle::Request),
            _ if self.get("add_generation_prompt") == false => return Err(Obstacle::Request),
            _ => {}
        }
        let content = match &mut message["content"] {
            Value::Array(parts) => parts.last_mut().and_then(|part| part.get_mut("text")),
            content => Some(content),
        };
        let Some(Value::String(content)) = content else {
            return Err(Obstacle::Request);
        };
        content.push_str(&said.text);
        if !said.reasoning.is_empty() {
            message["reasoning"] = said.reasoning.as_str().into();
            message["reasoning_content"] = said.reasoning.as_str().into();
        }
        messages.push(raw(&message));
        set(fields, "messages", &messages);
        set(fields, "continue_final_message", &true);
        set(fields, "add_generation_prompt", &false);
        Ok(())
    }

    /// vLLM continues a last item that is in progress, and llama.cpp any last assistant's message.
    fn extend_input(&self, fields: &mut Fields<'_>, said: &Said) -> Result<(), Obstacle> {
        let mut items = match self.fields.get("input") {
            Some(text) if text.get().starts_with('"') => {
                // Not through a `Value`, which cannot hold half a surrogate pair.
                let item = [("content", text.clone()), ("role", raw(&"user"))];
                vec![raw(&BTreeMap::from(item))]
            }
            _ => self.list("input")?,
        };
        if is_assistants(items.last().ok_or(Obstacle::Request)?)? {
            return Err(Obstacle::Request);
        }
        items.push(raw(&json!({
            "type": "message",
            "id": "msg_resumed",
            "role": "assistant",
            "status": "in_progress",
            "content": [{"type": "output_text", "text": said.text, "annotations": []}],
        })));
        set(fields, "input", &items);
        // No client learns this leg's own ID.
        set(fields, "store", &false);
        Ok(())
    }

    fn list(&self, key: &str) -> Result<Vec<Cow<'_, RawValue>>, Obstacle> {
        let list = self.fields.get(key).ok_or(Obstacle::Request)?;
        let items: Vec<&RawValue> =
            serde_json::from_str(list.get()).map_err(|_| Obstacle::Request)?;
        Ok(items.into_iter().map(Cow::Borrowed).collect())
    }
}

fn fields_of(object: &[u8]) -> Result<Fields<'_>, Obstacle> {
    let fields: BTreeMap<String, &RawValue> =
        serde_json::from_slice(object).map_err(|_| Obstacle::Request)?;
    let borrowed = fields.into_iter().map(|(key, it)| (key, Cow::Borrowed(it)));
    Ok(borrowed.collect())
}

/// A value that cannot be read, such as one nested too deeply, is something other than null.
fn value_of(fields: &Fields<'_>, key: &str) -> Value {
    let parse = |text| serde_json::from_str(text).unwrap_or(Value::Bool(true));
    fields.get(key).map_or(Value::Null, |it| parse(it.get()))
}

fn is_assistants(message: &RawValue) -> Result<bool, Obstacle> {
    let fields = fields_of(message.get().as_bytes())?;
    Ok(value_of(&fields, "role") == "assistant" || value_of(&fields, "type") == "reasoning")
}

fn raw(value: &impl serde::Serialize) -> Cow<'static, RawValue> {
    Cow::Owned(to_raw_value(value).expect("it has only text keys"))
}

fn set(fields: &mut Fields<'_>, key: &str, value: &impl serde::Serialize) {
    fields.insert(key.to_owned(), raw(value));
}
