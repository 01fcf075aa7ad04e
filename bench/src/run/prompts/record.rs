//! Turns one record of a prompts file into requests. Each record tells its own format.

use std::path::Path;

use serde_json::{Map, Value};

use super::messages::{self, Question};
use super::{MAX_TURNS, Prompts};
use crate::error::{Context, Error, Result};
use crate::run::api::Api;
use crate::run::body::LIMITS;
use crate::run::conversation::{Conversation, Input, Turn, message, with_images};
use crate::run::image;
use crate::run::input::MAX_RECORD_BYTES;
use crate::run::shape::MAX_TOKENS;

type Object = Map<String, Value>;

/// The fields that go from a record into its requests. Data sets have many more, which strict servers refuse.
const SENT: &str = "stop stop_sequences logit_bias logprobs ignore_eos tools tool_choice parallel_tool_calls \
    response_format structured_outputs reasoning_effort chat_template_kwargs continue_final_message \
    add_generation_prompt cache_salt prompt_cache_key encoding_format";
/// The same for those that are numbers.
const NUMBERS: &str = "temperature top_p top_k min_p seed n frequency_penalty presence_penalty repetition_penalty \
    top_logprobs min_tokens dimensions";
/// Data sets use these names for other things, so they go only to the API that has them.
const SENT_TO: [(Api, &str); 3] = [
    (Api::Messages, "thinking"),
    (Api::Responses, "instructions"),
    (Api::Responses, "reasoning"),
];
/// The fields that hold a prompt: one request's messages, a whole conversation, or a bare text.
const MESSAGES: [&str; 1] = ["messages"];
const CONVERSATIONS: [&str; 3] = ["conversations", "conversation", "turns"];
const TEXTS: [&str; 3] = ["prompt", "text_input", "text"];
const PROMPTS: [&[&str]; 3] = [&MESSAGES, &CONVERSATIONS, &TEXTS];
const EXPECTED: &str =
    "expected messages, prompt, turns, conversations (ShareGPT), or url and body (a batch file)";

/// Takes from `record` the fields that it uses.
pub(super) fn read(record: &mut Object, file: &Prompts) -> Result<Conversation> {
    record.retain(|_, value| !value.is_null());
    let id = take(record, &["custom_id", "id", "question_id"]).map(|(_, id)| as_name(id));
    let session = record.remove("session_id").map(as_name);
    if session.iter().any(|it| it.contains(char::is_control)) {
        return Err(Error::new("session_id has a control character"));
    }
    let mut conversation = match record.contains_key("url") && !has_prompt(record) {
        true => Conversation::new([batch_line(record)?], 0),
        false => plain(record, file)?,
    };
    for turn in &mut conversation.turns {
        if turn.model.is_none() && !file.has_model {
            return Err(Error::new("it names no model, so give --model"));
        }
        turn.origin.id.clone_from(&id);
    }
    conversation.session = session.filter(|it| !it.is_empty());
    Ok(conversation)
}

fn has_prompt(record: &Object) -> bool {
    PROMPTS
        .concat()
        .iter()
        .any(|name| record.contains_key(*name))
}

/// Its body is a whole request for its own API.
fn batch_line(record: &mut Object) -> Result<Turn> {
    record.remove("method");
    let url = record.remove("url").unwrap_or_default();
    let api = url.as_str().and_then(|url| Api::at(url.trim()));
    let api = api.context(format_args!(
        "url is {:.60}; expected /v1/chat/completions, /v1/completions, /v1/messages, /v1/responses or /v1/embeddings",
        url.to_string()
    ))?;
    let Some(Value::Object(mut fields)) = record.remove("body") else {
        return Err(Error::new("body must be the request, as an object"));
    };
    fields.retain(|_, value| !value.is_null());
    unquote_numbers(&mut fields)?;
    let name = api.prompt_field();
    let prompt = fields.get(name);
    let prompt = prompt.context(format_args!("its body has no {name}"))?;
    if api == Api::Chat {
        messages::read(name, prompt.clone())?;
    }
    Ok(Turn {
        api,
        model: model(&mut fields)?,
        limit: limit(&fields)?,
        fields,
        ..Turn::default()
    })
}

fn plain(record: &mut Object, file: &Prompts) -> Result<Conversation> {
    let api = file.api;
    unquote_numbers(record)?;
    let mut names = SENT
        .split(' ')
        .chain(NUMBERS.split(' '))
        .chain(LIMITS)
        .collect::<Vec<_>>();
    names.extend(SENT_TO.iter().filter(|it| it.0 == api).map(|it| it.1));
    let (model, limit) = (model(record)?, limit(record)?);
    record.remove("output_length");
    record.remove("output_tokens");
    let fields = Object::from_iter(names.iter().filter_map(|it| record.remove_entry(*it)));
    let turn = || Turn {
        api,
        model: model.clone(),
        limit,
        fields: fields.clone(),
        ..Turn::default()
    };
    if api.prompt_field() == "input"
        && !has_prompt(record)
        && let Some((name, input)) = record.remove_entry("input")
    {
        let mut turn = turn();
        turn.fields.insert(name, input);
        return Ok(Conversation::new([turn], 0));
    }

    let (name, prompt) = take(record, &PROMPTS.concat()).context(EXPECTED)?;
    let is_bare = prompt.is_string() && TEXTS.contains(&name);
    let mut messages = match prompt.as_str().filter(|_| is_bare) {
        Some("") => return Err(Error::new(format!("{name} is empty"))),
        Some(_) => vec![message("user", prompt)],
        None if TEXTS.contains(&name) && !prompt[0].is_object() => {
            return Err(Error::new(format!("{name} must be a text")));
        }
        None => messages::read(name, prompt)?,
    };
    if name == "turns" {
        // The user's alone, with no answers between them.
        let answered = |it| [it, message("assistant", Value::Null)];
        messages = messages.into_iter().flat_map(answered).collect();
    }
    if let Some(system) = record.remove("system").filter(|it| it != "") {
        messages.insert(0, message("system", system));
    }
    let bytes = add_images(record, &mut messages, file)?;
    let questions = if CONVERSATIONS.contains(&name) || file.splits_messages {
        Question::each(messages)
    } else if messages.is_empty() {
        return Err(Error::new(format!("{name} is empty")));
    } else {
        let keeps_answer = fields.contains_key("continue_final_message");
        vec![Question::whole(messages, keeps_answer)]
    };
    // Each turn has its own copy of the fields.
    let field_bytes = serde_json::to_vec(&fields).map_or(0, |it| it.len());
    let most = (MAX_RECORD_BYTES / field_bytes.max(1)).clamp(1, MAX_TURNS as usize);
    if questions.len() > most {
        let count = questions.len();
        return Err(Error::new(format!(
            "it has {count} turns, and may have {most}"
        )));
    }
    let turns = questions.into_iter().enumerate().map(|(index, it)| Turn {
        input: Input::Messages(it.messages),
        // A bare prompt follows the record before it, if both are of one session.
        continues: (index > 0 || is_bare) && api != Api::Embeddings,
        limit: limit.or(it.answer_tokens),
        ..turn()
    });
    Ok(Conversation::new(Vec::from_iter(turns), bytes))
}

/// Adds the images that `record` names to the user's first message, and returns their size.
fn add_images(record: &mut Object, messages: &mut [Value], file: &Prompts) -> Result<usize> {
    const MAX_IMAGES: usize = 64;
    let names = match take(record, &["images", "image"]) {
        Some((_, Value::Array(names))) => names,
        one => Vec::from_iter(one.map(|(_, name)| name)),
    };
    if names.len() > MAX_IMAGES {
        return Err(Error::new(format!("it names over {MAX_IMAGES} images")));
    }
    let read = |name: &Value| {
        let name = name.as_str().context("an image must be a path or a URL")?;
        image::named(name, file.path.parent().unwrap_or(Path::new("")))
    };
    let images: Vec<Value> = names.iter().map(read).collect::<Result<_>>()?;
    let urls = images.iter().map(|it| it["image_url"]["url"].as_str());
    let bytes = urls.flatten().map(str::len).sum();
    let first = messages.iter_mut().find(|it| it["role"] == "user");
    if let Some(first) = first.filter(|_| !images.is_empty()) {
        // LLaVA's files mark where an image goes, and engines add that mark themselves.
        let content = match first["content"].take() {
            Value::String(text) => text.replace("<image>", "").trim().into(),
            parts => parts,
        };
        first["content"] = with_images(content, images);
    }
    let mut parts = messages.iter().filter_map(|it| it["content"].as_array());
    if !file.api.takes_images() && parts.any(|all| all.iter().any(|it| it["type"] != "text")) {
        return Err(Error::new("it has an image, and this API takes only text"));
    }
    Ok(bytes)
}

fn take(record: &mut Object, names: &[&'static str]) -> Option<(&'static str, Value)> {
    (names.iter()).find_map(|name| Some((*name, record.remove(*name)?)))
}

fn as_name(value: Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    }
}

fn model(fields: &mut Object) -> Result<Option<String>> {
    match fields.remove("model") {
        None => Ok(None),
        Some(Value::String(name)) => Ok(Some(name.trim().to_owned()).filter(|it| !it.is_empty())),
        Some(_) => Err(Error::new("model must be a text")),
    }
}

/// A file that came from a table may have `"0.5"`, which some engines refuse and others ignore.
fn unquote_numbers(fields: &mut Object) -> Result<()> {
    for name in NUMBERS.split(' ') {
        if let Some(Value::String(text)) = fields.get(name) {
            let number = text.trim().parse().ok().map(Value::Number);
            fields[name] = number.context(format_args!(
                "{name} is {:.60}; expected a number",
                fields[name].to_string()
            ))?;
        }
    }
    Ok(())
}

/// Spreadsheets and data frames write 12 as `12.0` or `"12"`.
fn limit(fields: &Object) -> Result<Option<u32>> {
    let mut names = LIMITS.into_iter().chain(["output_length", "output_tokens"]);
    let Some((name, value)) = names.find_map(|name| fields.get_key_value(name)) else {
        return Ok(None);
    };
    let is_plain = |text: &&str| !text.contains('.') || text.ends_with(".0");
    let in_text = || value.as_str().filter(is_plain)?.trim().parse().ok();
    let is_count = |it: &f64| it.fract() == 0.0 && (1.0..=MAX_TOKENS.into()).contains(it);
    let count = value.as_f64().or_else(in_text).filter(is_count);
    let count = count.context(format_args!(
        "{name} is {:.60}; expected a whole number from 1 to ten million",
        value.to_string()
    ))?;
    Ok(Some(count as u32))
}
