//! The JSON of a request: the flags and `--extra-body` around a prompt and a token limit.

use serde_json::{Map, Value, json};

use super::args::RunArgs;
use crate::error::{Error, Result};

/// Some servers know only one of the two, and OpenAI's refuses both together.
const LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

pub(super) struct Prepared {
    pub(super) body: String,
    pub(super) max_tokens: u32,
}

pub(super) struct Template {
    fields: Map<String, Value>,
    /// Where a request's own limit goes, unless `--extra-body` sets one or removes both.
    limit_field: Option<&'static str>,
}

impl Template {
    pub(super) fn new(args: &RunArgs) -> Result<Self> {
        let mut fields = args.extra_body.clone().unwrap_or_default();
        if fields.contains_key("messages") || fields.contains_key("prompt") {
            return Err(Error::new(
                "--extra-body cannot hold messages or prompt, since each request gets its own",
            ));
        }
        fields.entry("model").or_insert(json!(args.model));
        // vLLM refuses stream options in a request for a plain reply.
        if *fields.entry("stream").or_insert(json!(!args.no_stream)) == true {
            let options = json!({"include_usage": true});
            fields.entry("stream_options").or_insert(options);
        }
        if args.ignore_eos {
            fields.entry("ignore_eos").or_insert(json!(true));
        }
        let unmentioned = LIMITS.into_iter().rfind(|name| !fields.contains_key(*name));
        fields.retain(|_, value| !value.is_null());
        let has_limit = LIMITS.iter().any(|name| fields.contains_key(*name));
        Ok(Self {
            fields,
            limit_field: unmentioned.filter(|_| !has_limit),
        })
    }

    pub(super) fn fill(&self, prompt: String, output_tokens: u32, chat: bool) -> Prepared {
        let mut fields = self.fields.clone();
        if let Some(name) = self.limit_field {
            fields.insert(name.to_owned(), output_tokens.into());
        }
        if chat {
            let messages = json!([{"role": "user", "content": prompt}]);
            fields.insert("messages".to_owned(), messages);
        } else {
            fields.insert("prompt".to_owned(), prompt.into());
        }
        let limit = |name: &&str| u32::try_from(fields.get(*name)?.as_u64()?).ok();
        Prepared {
            max_tokens: LIMITS.iter().find_map(limit).unwrap_or(0),
            body: Value::Object(fields).to_string(),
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
    use super::super::args::parse;
    use super::*;

    fn template(extra: &str) -> Result<Template> {
        Template::new(&parse(&format!("--url u --model m --extra-body {extra}")))
    }

    /// The body of a request for five tokens, and the number that it really asks for.
    fn request(extra: &str) -> (Value, u32) {
        let prepared = template(extra).unwrap().fill("hi".into(), 5, false);
        (
            serde_json::from_str(&prepared.body).unwrap(),
            prepared.max_tokens,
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
            assert_eq!(json!(LIMITS.map(|name| &body[name])), limits, "{extra}");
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
}
