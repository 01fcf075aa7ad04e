//! The JSON of a request: the flags and `--extra-body` around a prompt and a token limit.

use serde_json::{Map, Value, json};

use super::api::Api;
use super::args::RunArgs;
use super::mark::put_mark;
use super::outcome::Asked;
use super::translate::insert_prompt;
use crate::error::{Error, Result};

/// Every API's names for the limit on a reply's tokens.
pub(super) const LIMITS: [&str; 3] = ["max_completion_tokens", "max_tokens", "max_output_tokens"];
/// For a request that has no limit and cannot do without.
const NEEDED_LIMIT: u32 = 256;

pub(super) struct Prepared {
    pub(super) body: String,
    pub(super) session: Option<String>,
    pub(super) asked: Asked,
}

pub(super) struct Template {
    extra: Map<String, Value>,
    streams: bool,
    ignores_eos: bool,
}

impl Template {
    pub(super) fn new(args: &RunArgs) -> Result<Self> {
        let extra = args.extra_body.clone().unwrap_or_default();
        if Api::all().any(|api| extra.contains_key(api.prompt_field())) {
            return Err(Error::new(
                "--extra-body cannot hold messages, prompt or input, since each request gets its own",
            ));
        }
        Ok(Self {
            extra,
            streams: !args.no_stream,
            ignores_eos: args.ignore_eos,
        })
    }

    /// `fields` are the request's own, and hold its prompt if there are no `messages`.
    pub(super) fn fill(
        &self,
        api: Api,
        mut fields: Map<String, Value>,
        messages: Vec<Value>,
        limit: Option<u32>,
        mark: Option<&str>,
    ) -> Prepared {
        let limits = api.limit_fields().iter().copied();
        let own_limit = limits.clone().rfind(|name| fields.contains_key(*name));
        for name in LIMITS.into_iter().chain(["stream", "stream_options"]) {
            fields.remove(name);
        }
        if !messages.is_empty() {
            insert_prompt(api, messages, &mut fields);
        }
        fields.extend(self.extra.clone());
        let lacks_mark = mark.is_some_and(|mark| !put_mark(mark, api, &mut fields));
        if api != Api::Embeddings {
            self.add_flags(api, &mut fields);
        }
        let needs_limit = self.ignores_eos || api == Api::Messages;
        let is_set = |name| fields.get(name).is_some_and(|it: &Value| !it.is_null());
        if !limits.clone().any(is_set)
            && let Some(limit) = limit.or(needs_limit.then_some(NEEDED_LIMIT))
            && let Some(name) =
                (own_limit.into_iter().chain(limits.clone())).find(|it| !fields.contains_key(*it))
        {
            fields.insert(name.to_owned(), limit.into());
        }
        fields.retain(|_, value| !value.is_null());

        let body = Value::Object(fields);
        let limit = limits.rev().find_map(|name| body[name].as_u64());
        let choices = body["n"].as_u64().unwrap_or(1);
        let prompts = body["prompt"].as_array().into_iter().flatten();
        let prompts = prompts.filter(|it| !it.is_number()).count().max(1) as u64;
        Prepared {
            asked: Asked {
                api,
                model: body["model"].as_str().unwrap_or_default().to_owned(),
                output_tokens: (limit.unwrap_or(0).saturating_mul(choices)).saturating_mul(prompts),
                prompt_words: None,
                stream: body["stream"] == true,
                lacks_mark,
            },
            session: None,
            body: body.to_string(),
        }
    }

    fn add_flags(&self, api: Api, fields: &mut Map<String, Value>) {
        let streams = *fields.entry("stream").or_insert(self.streams.into()) == true;
        // vLLM refuses stream options in a request for a plain reply. The other APIs always give usage.
        if streams && matches!(api, Api::Chat | Api::Completions) {
            let options = json!({"include_usage": true});
            fields.entry("stream_options").or_insert(options);
        }
        if self.ignores_eos {
            fields.entry("ignore_eos").or_insert(true.into());
        }
    }
}

/// The flags that change what an engine does with a request, so that runs which differ in them say so.
pub(super) fn describe_flags(args: &RunArgs) -> String {
    let mut text = String::new();
    if args.ignore_eos {
        text += ", --ignore-eos";
    }
    if args.no_stream {
        text += ", --no-stream";
    }
    if let Some(fields) = args.extra_body.clone().filter(|fields| !fields.is_empty()) {
        let mut fields = Value::Object(fields);
        fields.sort_all_objects();
        text += &format!(", --extra-body {fields}");
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::super::args::parse;
    use super::*;

    fn template(extra: &str) -> Result<Template> {
        Template::new(&parse(&format!("--url u --model m --extra-body {extra}")))
    }

    fn fill(api: Api, extra: &str, fields: Value, messages: Value) -> Prepared {
        let (fields, messages) = (from_value(fields).unwrap(), from_value(messages).unwrap());
        let template = template(extra).unwrap();
        template.fill(api, fields, messages, Some(5), None)
    }

    /// The body of a request for five tokens, and the number that it really asks for.
    fn request(extra: &str) -> (Value, u64) {
        let prepared = fill(
            Api::Completions,
            extra,
            json!({"model": "m"}),
            json!([{"content": "hi"}]),
        );
        (
            serde_json::from_str(&prepared.body).unwrap(),
            prepared.asked.output_tokens,
        )
    }

    #[test]
    fn extra_fields_are_merged_and_null_removes_one() {
        assert_eq!(
            request(r#"{"max_tokens":null,"stream_options":null,"top_p":1}"#).0,
            json!({"model": "m", "prompt": "hi", "stream": true, "max_completion_tokens": 5, "top_p": 1})
        );
    }

    #[test]
    fn a_request_has_one_limit_and_is_judged_by_it() {
        for (extra, limits, asked_for) in [
            ("{}", json!([null, 5]), 5),
            (r#"{"max_tokens":2}"#, json!([null, 2]), 2),
            (r#"{"max_completion_tokens":2}"#, json!([2, null]), 2),
            (
                r#"{"max_completion_tokens":null,"max_tokens":null}"#,
                json!([null, null]),
                0,
            ),
        ] {
            let (body, max_tokens) = request(extra);
            assert_eq!(
                json!([body["max_completion_tokens"], body["max_tokens"]]),
                limits,
                "{extra}"
            );
            assert_eq!(max_tokens, asked_for, "{extra}");
        }
    }

    #[test]
    fn stream_options_go_only_with_a_stream() {
        assert_eq!(request("{}").0["stream_options"]["include_usage"], true);
        assert_eq!(request(r#"{"stream":false}"#).0.get("stream_options"), None);
    }

    #[test]
    fn a_prompt_that_would_be_overwritten_is_refused() {
        let error = template(r#"{"messages":[]}"#).err().unwrap();
        assert!(error.to_string().contains("cannot hold messages"));
    }

    #[test]
    fn each_api_gets_text_and_images_in_its_own_form() {
        let url = "data:image/png;base64,AA==";
        let image = json!({"type": "image_url", "image_url": {"url": url}});
        let text = json!({"type": "text", "text": "What?"});
        let chat = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": [image, text]}]);
        let source = json!({"type": "base64", "media_type": "image/png", "data": "AA=="});
        for (api, wanted) in [
            (
                Api::Messages,
                json!({"stream": true, "max_tokens": 5, "system": "Be brief.", "messages":
                    [{"role": "user", "content": [{"type": "image", "source": source}, text]}]}),
            ),
            (
                Api::Responses,
                json!({"stream": true, "max_output_tokens": 5, "input": [
                    {"type": "message", "role": "system", "content": "Be brief."},
                    {"type": "message", "role": "user", "content": [
                        {"type": "input_image", "image_url": url, "detail": "auto"},
                        {"type": "input_text", "text": "What?"}]}]}),
            ),
            (Api::Embeddings, json!({"input": "Be brief.\n\nWhat?"})),
        ] {
            let body = fill(api, "{}", json!({}), chat.clone()).body;
            assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), wanted);
        }
    }

    #[test]
    fn a_record_keeps_its_name_for_the_limit_and_choices_multiply_it() {
        let own = json!({"max_completion_tokens": 9, "n": 3, "stream": false, "prompt": "hi"});
        let prepared = fill(
            Api::Completions,
            r#"{"stream_options":null}"#,
            own,
            json!([]),
        );
        assert_eq!(
            prepared.body,
            r#"{"max_completion_tokens":5,"n":3,"prompt":"hi","stream":true}"#
        );
        assert_eq!(prepared.asked.output_tokens, 15);
    }
}
