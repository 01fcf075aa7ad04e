//! Finds out what an engine can continue of each model. That depends on the model's chat template,
//! and an engine that cannot continue begins a new answer under status 200, so only a trial tells.
//!
//! A trial asks for a few tokens at temperature 0, cuts them at a space, and asks again as a head
//! would. It passes if the engine says the rest, with that space.

use std::time::Duration;

use otela_common::dialect::Api;
use otela_common::dialect::resume::{
    Abilities, Reading, Resumable, Said, TOKENIZE_PATH, count_tokens,
};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{debug, info};

use super::probe::{Probe, Trouble};
use crate::local::Local;
use crate::node::{Node, Status};

/// A trial may make the engine load the model. Adapters take their base's result.
const MAX_MODELS: usize = 32;
const TOKENS: u64 = 8;
const QUESTION: &str = "Count from 1 to 50, with commas.";
/// Starts of an answer, for models that would first reason, or would not.
const TEXT: &str = "1, 2, 3,";
const REASONING: &str = "The user wants me to count. I go 1, 2, 3,";
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The engine is busy or out of reach, so the trial is to be made again.
struct Later(String);

/// Tries each model of the engine at `index` once it is up, and a head resumes streams.
pub(super) async fn watch(node: Node, index: usize) {
    let (mut local, mut status) = (node.local.subscribe(), node.status.clone());
    let mut pause = FIRST_PAUSE;
    loop {
        let is_wanted = is_wanted(&local.borrow_and_update(), &status.borrow_and_update());
        let engine = local.borrow().engines[index].clone();
        let untried = engine.serving.as_ref().and_then(|serving| {
            let bases = serving.listing.models.iter().filter(|it| it.base.is_none());
            let mut names = bases.take(MAX_MODELS).map(|model| model.name.as_str());
            Some((
                serving,
                names.find(|it| !engine.continues.contains_key(*it))?,
            ))
        });
        let Some((serving, model)) = untried.filter(|_| is_wanted && engine.config.resumes) else {
            let changed = tokio::select! {
                changed = local.changed() => changed,
                changed = status.changed(), if !is_wanted => changed,
            };
            match changed {
                Ok(()) => continue,
                Err(_) => return,
            }
        };
        let mut trials = Trials {
            probe: Probe::new(&engine.config, serving.addrs.clone()),
            model,
            unversioned: serving.listing.dialect.map_or(&[], |it| it.unversioned),
        };
        let found = tokio::select! {
            found = trials.run() => found,
            // What comes back may have another template.
            _ = local.wait_for(|it| it.engines[index].serving.is_none()) => continue,
        };
        match found {
            Ok(abilities) => {
                pause = FIRST_PAUSE;
                publish(&node, index, model, abilities);
            }
            Err(Later(cause)) => {
                debug!("Cannot try yet what model {model:?} continues: {cause}");
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

/// Whether any node that this one knows resumes streams.
pub(super) fn is_wanted(local: &Local, status: &Status) -> bool {
    local.routing.resume || status.rows.iter().any(|row| row.node.record.resumes)
}

fn publish(node: &Node, index: usize, model: &str, abilities: Abilities) {
    match Vec::from_iter(abilities.names()).join(", ") {
        names if names.is_empty() => info!("Model {model:?} cannot continue a cut answer"),
        names => info!("Model {model:?} can continue a cut answer: {names}"),
    }
    node.local.send_modify(|local| {
        let engine = &mut local.engines[index];
        if let Some(serving) = &engine.serving {
            let is_listed =
                |name: &String| serving.listing.models.iter().any(|it| it.name == *name);
            engine.continues.insert(model.to_owned(), abilities);
            engine.continues.retain(|name, _| is_listed(name));
        }
    });
}

struct Trials<'a> {
    probe: Probe<'a>,
    model: &'a str,
    unversioned: &'static [&'static str],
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
        if found != Abilities::NONE && self.tokenizes(&said("", TEXT)).await? {
            found = found | Abilities::TOKENIZE;
        }
        Ok(found)
    }

    /// Whether it goes on in the field that `start` ends in.
    async fn continues(&mut self, api: Api, mut start: Said) -> Result<bool, Later> {
        let is_reasoning = start.text.is_empty() && !start.reasoning.is_empty();
        let words = |answer: Answer| match is_reasoning {
            true => answer.said.reasoning,
            false if answer.said.reasoning.is_empty() => answer.said.text,
            false => String::new(),
        };
        let whole = words(self.ask(api, &start).await?);
        let Some((before, rest)) = cut_at_space(&whole) else {
            return Ok(false);
        };
        match is_reasoning {
            true => start.reasoning += before,
            false => start.text += before,
        }
        Ok(words(self.ask(api, &start).await?).starts_with(rest))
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

    async fn tokenizes(&mut self, said: &Said) -> Result<bool, Later> {
        let (_, first) = self.request(Api::Chat);
        let body = Resumable::parse(Api::Chat, &first).map(|it| it.tokenizing(said));
        let short = TOKENIZE_PATH.strip_prefix("/v1");
        let path = (short.filter(|it| self.unversioned.contains(it))).unwrap_or(TOKENIZE_PATH);
        Ok(count_tokens(&self.post(path, body.unwrap_or_default()).await?).is_some())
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
        let reply = match reply {
            // vLLM refuses a request for a response by cutting its stream.
            Err(Trouble::Broken(_)) => return Ok(Vec::new()),
            reply => reply.map_err(|trouble| Later(trouble.to_string()))?,
        };
        match reply.status().as_u16() {
            200 => Ok(reply.into_body().into()),
            status @ (408 | 429 | 502..=504 | 529) => Err(Later(format!("status {status}"))),
            _ => Ok(Vec::new()),
        }
    }
}

/// Cuts before a space near the middle. A new answer, or the same again, never starts as the rest
/// does.
fn cut_at_space(whole: &str) -> Option<(&str, &str)> {
    let whole = whole.trim_end();
    let cuts = whole.match_indices(' ').map(|(at, _)| whole.split_at(at));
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
        assert_eq!(cut_at_space("1, 2, 3, 4 "), Some(("1, 2,", " 3, 4")));
        for useless in ["", "1,2,3", "  a ", " la la la"] {
            assert_eq!(cut_at_space(useless), None, "{useless}");
        }
    }
}
