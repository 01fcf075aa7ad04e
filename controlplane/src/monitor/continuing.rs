//! Finds out what an engine can continue of each model. That depends on the model's chat template,
//! and an engine that cannot continue begins a new answer under status 200, so only a trial tells.
//!
//! A trial asks for a few tokens at temperature 0, cuts them at a space, and asks again as a head
//! would. It passes if the engine says the rest, with that space.

use std::collections::BTreeMap;
use std::time::Duration;

use otela_common::dialect::resume::{Abilities, Reading, Resumable, Said, TOKENIZE_PATH, Tally};
use otela_common::dialect::{Api, Model};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info};

use super::probe::{Probe, Trouble};
use crate::local::Local;
use crate::node::{Node, Status};

/// Adapters take their base's result, and aliases their model's.
const MAX_MODELS: usize = 32;
const TOKENS: u64 = 8;
const QUESTION: &str = "Count from 1 to 50, with commas.";
/// Starts of an answer, for models that would first reason, or would not.
const TEXT: &str = "1, 2, 3,";
const REASONING: &str = "The user wants me to count. I go 1, 2, 3,";
const SPACE: &[char] = &[' '];
const PUNCTUATION: &[char] = &[',', '.', '-', '\n'];
/// The pause after each is four times as long, from a second to 17 minutes.
const MAX_POSTPONEMENTS: u32 = 6;

/// The engine is busy or out of reach, so the trial is to be made again.
struct Later(String);

/// Tries each model of the engine at `index` once it is up, and a head resumes streams.
pub(super) async fn watch(node: Node, index: usize) {
    let (mut local, mut status) = (node.local.subscribe(), node.status.clone());
    // How often a model's trials have been put off, and until when.
    let mut postponed = BTreeMap::<String, (u32, Instant)>::new();
    loop {
        let is_wanted = is_wanted(&local.borrow_and_update(), &status.borrow_and_update());
        let engine = local.borrow().engines[index].clone();
        let serving = (engine.serving.as_ref()).filter(|_| is_wanted && engine.config.resumes);
        let mut untried = serving.map_or_else(Vec::new, |it| to_try(&it.listing.models));
        untried.retain(|it| !engine.continues.contains_key(*it));
        postponed.retain(|name, _| untried.contains(&name.as_str()));
        let due = |model: &str| postponed.get(model).map(|(_, at)| *at);
        let next = untried.into_iter().min_by_key(|it| due(it));
        let wait = next.and_then(due).filter(|at| *at > Instant::now());
        let (Some(serving), Some(model), None) = (serving, next, wait) else {
            let changed = tokio::select! {
                changed = local.changed() => changed,
                changed = status.changed(), if !is_wanted => changed,
                () = sleep_until(wait.unwrap_or_else(Instant::now)), if wait.is_some() => Ok(()),
            };
            match changed {
                Ok(()) => continue,
                Err(_) => return,
            }
        };
        let count = postponed.get(model).map_or(0, |(count, _)| *count);
        let mut trials = Trials {
            probe: Probe::new(&engine.config, serving.addrs.clone()),
            model,
            unversioned: serving.listing.dialect.map_or(&[], |it| it.unversioned),
            is_last: count == MAX_POSTPONEMENTS,
            has_answered: false,
        };
        // What comes back may have another template.
        let is_replaced = |local: &Local| {
            let now = local.engines[index].serving.as_ref();
            now.and_then(|it| it.revision(model)) != serving.revision(model)
        };
        let found = tokio::select! {
            found = trials.run() => found,
            _ = local.wait_for(is_replaced) => continue,
        };
        match found {
            Ok(abilities) => {
                say(model, abilities);
                node.local.send_modify(|local| {
                    if !is_replaced(local) {
                        (local.engines[index].continues).insert(model.to_owned(), abilities);
                    }
                });
            }
            Err(Later(cause)) => {
                debug!("Cannot try yet what model {model:?} continues: {cause}");
                let due = Instant::now() + Duration::from_secs(4_u64.pow(count));
                postponed.insert(model.to_owned(), (count + 1, due));
            }
        }
    }
}

/// A trial must not make the engine unload a model that is in use.
fn to_try(models: &[Model]) -> Vec<&str> {
    let own = || (models.iter()).filter(|it| it.base.is_none() && it.alias_of.is_none());
    let is_alone = own().nth(1).is_none();
    let ready = own().filter(|it| is_alone || !it.is_unloaded);
    ready.take(MAX_MODELS).map(|it| it.name.as_str()).collect()
}

/// Whether any node that this one knows resumes streams.
pub(super) fn is_wanted(local: &Local, status: &Status) -> bool {
    local.routing.resume || status.rows.iter().any(|row| row.node.record.resumes)
}

fn say(model: &str, abilities: Abilities) {
    match Vec::from_iter(abilities.names()).join(", ") {
        names if names.is_empty() => info!("Model {model:?} cannot continue a cut answer"),
        names => info!("Model {model:?} can continue a cut answer: {names}"),
    }
}

struct Trials<'a> {
    probe: Probe<'a>,
    model: &'a str,
    unversioned: &'static [&'static str],
    /// They are not put off again, so a route that is still busy counts as refusing.
    is_last: bool,
    /// The engine has answered one with 200.
    has_answered: bool,
}

/// What an engine has streamed.
#[derive(Default)]
struct Answer {
    said: Said,
    prompt_tokens: u64,
}

impl Trials<'_> {
    async fn run(&mut self) -> Result<Abilities, Later> {
        let said = |reasoning: &str, text: &str| Said {
            reasoning: reasoning.to_owned(),
            text: text.to_owned(),
        };
        let mut found = Abilities::NONE;
        for api in [Api::Chat, Api::Completions, Api::Messages, Api::Responses] {
            if self.continues(api, said("", "")).await?
                || self.continues(api, said("", TEXT)).await?
            {
                found = found | Abilities::text_in(api);
            }
        }
        if self.continues(Api::Chat, said(REASONING, "")).await? {
            found = found | Abilities::REASONING;
        }
        if found.covers(Abilities::text_in(Api::Chat)) {
            let without = self.ask(Api::Chat, &said("", TEXT)).await?.prompt_tokens;
            let with = self.ask(Api::Chat, &said(REASONING, TEXT)).await?;
            let keeps_reasoning = with.prompt_tokens >= without + TOKENS;
            if keeps_reasoning && self.continues(Api::Chat, said(REASONING, TEXT)).await? {
                found = found | Abilities::AFTER_REASONING;
            }
        }
        if found != Abilities::NONE && self.tokenizes().await? {
            found = found | Abilities::TOKENIZE;
        }
        Ok(found)
    }

    /// Whether it goes on in the field that `start` ends in.
    async fn continues(&mut self, api: Api, start: Said) -> Result<bool, Later> {
        let is_reasoning = start.text.is_empty() && !start.reasoning.is_empty();
        let words = |answer: Answer| match is_reasoning {
            true => answer.said.reasoning,
            false if answer.said.reasoning.is_empty() => answer.said.text,
            false => String::new(),
        };
        let whole = words(self.ask(api, &start).await?);
        // Some models begin each new answer with a space, and count on in it.
        let is_doubtful = whole.starts_with(' ') && api != Api::Completions;
        for marks in [SPACE, PUNCTUATION]
            .into_iter()
            .take(1 + usize::from(is_doubtful))
        {
            let Some((before, rest)) = cut_at(marks, &whole) else {
                return Ok(false);
            };
            let mut start = start.clone();
            match is_reasoning {
                true => start.reasoning += before,
                false => start.text += before,
            }
            if !words(self.ask(api, &start).await?).starts_with(rest) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The answer is empty if the engine refuses.
    async fn ask(&mut self, api: Api, start: &Said) -> Result<Answer, Later> {
        let (path, first) = self.request(api);
        let further = Resumable::parse(api, &first).and_then(|it| it.further(start, 0, false));
        let reply = self.post(path, further.unwrap_or_default()).await?;
        let mut answer = Answer::default();
        for line in reply.split(|byte| *byte == b'\n') {
            let data = line.strip_prefix(b"data:").unwrap_or_default();
            let event: Value = serde_json::from_slice(data).unwrap_or_default();
            let reading = Reading::of(api, &event);
            answer.said.reasoning += reading.reasoning;
            answer.said.text += reading.text;
            let tokens = event["usage"]["prompt_tokens"].as_u64();
            answer.prompt_tokens = tokens.unwrap_or(answer.prompt_tokens).min(u32::MAX.into());
        }
        Ok(answer)
    }

    async fn tokenizes(&mut self) -> Result<bool, Later> {
        let tally = Tally {
            text: TEXT.to_owned(),
            ..Tally::default()
        };
        let short = TOKENIZE_PATH.strip_prefix("/v1");
        let path = (short.filter(|it| self.unversioned.contains(it))).unwrap_or(TOKENIZE_PATH);
        let reply = self
            .post(path, tally.tokenizing(&self.model.into()))
            .await?;
        Ok(tally.count_in(&reply).is_some())
    }

    fn request(&self, api: Api) -> (&'static str, Vec<u8>) {
        let messages = json!([{"role": "user", "content": QUESTION}]);
        let (path, mut body) = match api {
            Api::Completions => (
                "/v1/completions",
                json!({"prompt": format!("{QUESTION}\n"), "max_tokens": TOKENS}),
            ),
            Api::Messages => (
                "/v1/messages",
                json!({"messages": messages, "max_tokens": TOKENS}),
            ),
            Api::Responses => (
                "/v1/responses",
                json!({"input": QUESTION, "max_output_tokens": TOKENS, "store": false}),
            ),
            _ => (
                "/v1/chat/completions",
                json!({"messages": messages, "max_tokens": TOKENS,
                    "stream_options": {"include_usage": true}}),
            ),
        };
        (body["model"], body["stream"]) = (self.model.into(), true.into());
        body["temperature"] = 0.into();
        (path, body.to_string().into_bytes())
    }

    /// The body of a reply that is no error.
    async fn post(&mut self, path: &str, body: Vec<u8>) -> Result<Vec<u8>, Later> {
        let mut reply = self.probe.post(path, body.clone()).await;
        if let Err(Trouble::Broken(_)) = reply {
            reply = self.probe.post(path, body).await;
        }
        // vLLM refuses a request for a response by cutting its stream, and llama.cpp refuses much
        // with a 500. From an engine that has answered nothing, either may mean a failure to load.
        let (cause, is_refusal) = match reply {
            Ok(reply) => match reply.status().as_u16() {
                200 => {
                    self.has_answered = true;
                    return Ok(reply.into_body().into());
                }
                status @ (408 | 429 | 502..=504 | 529) => (format!("status {status}"), false),
                status => (
                    format!("status {status}"),
                    status != 500 || self.has_answered,
                ),
            },
            Err(Trouble::Broken(cause)) => (cause.to_string(), self.has_answered),
            Err(trouble) => (trouble.to_string(), false),
        };
        match is_refusal || self.is_last {
            true => Ok(Vec::new()),
            false => Err(Later(cause)),
        }
    }
}

/// Cuts before one of `marks` near the middle. The same answer again never starts as the rest does.
fn cut_at<'a>(marks: &[char], whole: &'a str) -> Option<(&'a str, &'a str)> {
    let whole = whole.trim_end();
    let cuts = whole.match_indices(marks).map(|(at, _)| whole.split_at(at));
    let is_telling = |(before, rest): &(&str, &str)| {
        before.ends_with(|last: char| !last.is_whitespace()) && !whole.starts_with(rest)
    };
    (cuts.filter(is_telling)).min_by_key(|(before, rest)| before.len().abs_diff(rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_leaves_a_rest_that_only_a_continuation_starts_with() {
        assert_eq!(cut_at(SPACE, "1, 2, 3, 4 "), Some(("1, 2,", " 3, 4")));
        for useless in ["", "1,2,3", "  a ", " la la la"] {
            assert_eq!(cut_at(SPACE, useless), None, "{useless}");
        }
        assert_eq!(
            cut_at(PUNCTUATION, " 4, 5, 6, 7"),
            Some((" 4, 5", ", 6, 7"))
        );
    }

    #[test]
    fn one_name_of_each_model_is_tried_unless_that_would_unload_another() {
        let model = |name: &str, alias_of: Option<&str>, is_unloaded| Model {
            name: name.into(),
            alias_of: alias_of.map(str::to_owned),
            is_unloaded,
            ..Model::default()
        };
        let models = [
            model("a", Some("a:latest"), true),
            model("a:latest", None, true),
            model("b", None, false),
        ];
        assert_eq!(to_try(&models[..2]), ["a:latest"]);
        assert_eq!(to_try(&models), ["b"]);
    }
}
