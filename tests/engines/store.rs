//! A mock of vLLM's store of responses, which answers with recordings.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::replay::Recording;
use crate::support::{Call, Engine, Node, Request, Response};

const QUEUED: &str = "background";
/// The events of a background stream up to its first token.
const OPENING_EVENTS: usize = 5;

#[derive(Default)]
struct Contents {
    /// The recording that a `GET` of each ID gets.
    responses: BTreeMap<String, &'static str>,
    streams: BTreeMap<String, Call>,
    /// Those that it calls queued, and will never run.
    dropped: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Store(Arc<Mutex<Contents>>);

impl Store {
    pub(crate) fn behind(engine: &Engine) -> Self {
        let store = Self::default();
        let theirs = store.clone();
        engine.script(move |call| theirs.answer(call));
        store
    }

    /// The IDs of the background responses that have not ended.
    pub(crate) fn queued(&self) -> Vec<String> {
        let mut responses = self.0.lock().unwrap().responses.clone();
        responses.retain(|_, state| *state == QUEUED);
        responses.into_keys().collect()
    }

    /// Ends a background response, with 33 tokens of input and 8 of output.
    pub(crate) fn finish(&self, id: &str) {
        let mut contents = self.0.lock().unwrap();
        contents.responses.insert(id.to_owned(), "background-done");
        if let Some(call) = contents.streams.remove(id) {
            recorded("background-stream", id).finish(call, OPENING_EVENTS);
        }
    }

    fn answer(&self, call: Call) {
        let path = call.second_word().to_owned();
        if path == "/v1/responses" {
            return self.make(call);
        }
        let Some(rest) = path.strip_prefix("/v1/responses/") else {
            return match &*path {
                "/metrics" => call.reply(200, &self.metrics()),
                _ => Recording::of_vllm("good-chat").send(call),
            };
        };
        let (id, action) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut contents = self.0.lock().unwrap();
        match (contents.responses.get_mut(id), action) {
            (None, _) => Recording::of_vllm("stored-unknown").send(call),
            (Some(_), "") if call.line.starts_with("DELETE ") => {
                contents.responses.remove(id);
                call.reply(200, r#"{"deleted":true}"#);
            }
            (Some(_), "?stream=true") => Recording::of_vllm("stored-stream").send(call),
            (Some(state), _) => {
                if action == "/cancel" && *state == QUEUED {
                    *state = "background-cancel";
                }
                recorded(state, id).send(call);
            }
        }
    }

    fn make(&self, call: Call) {
        let (body, mut contents) = (call.json(), self.0.lock().unwrap());
        let generated = format!("resp_{:016x}", fastrand::u64(..));
        let id = body["request_id"].as_str().unwrap_or(&generated);
        let state = match body["background"] {
            Value::Null => "named",
            _ => QUEUED,
        };
        contents.dropped += usize::from(body["text"]["format"]["schema"]["type"] == "foo");
        // A stream is stored at its end, unless it runs in the background.
        let is_stored_now = body["stream"] != true || state == QUEUED;
        if body.get("store").is_none_or(|it| it == true) && is_stored_now {
            contents.responses.insert(id.to_owned(), state);
        }
        if body["stream"] == true {
            recorded("background-stream", id).begin(&call, OPENING_EVENTS);
            contents.streams.insert(id.to_owned(), call);
        } else {
            recorded(state, id).send(call);
        }
    }

    fn metrics(&self) -> String {
        let running = self.queued().len() - self.0.lock().unwrap().dropped;
        format!(
            "vllm:num_requests_running{{engine=\"0\",model_name=\"m\"}} {running}.0\n\
             vllm:num_requests_waiting{{engine=\"0\",model_name=\"m\"}} 0.0\n"
        )
    }
}

fn recorded(name: &str, id: &str) -> Recording {
    Recording::of_vllm(name).with_id(id)
}

/// A request for a response of the model `m`, with these further fields.
pub(crate) fn create(mut fields: Value) -> Request {
    (fields["model"], fields["input"]) = (json!("m"), json!("Say hello."));
    Request::post("/v1/responses", fields.to_string())
}

pub(crate) fn read(id: &str) -> Request {
    Request::get(&format!("/v1/responses/{id}"))
}

pub(crate) fn cancel(id: &str) -> Request {
    Request::new("POST", &format!("/v1/responses/{id}/cancel"))
}

#[track_caller]
pub(crate) fn id_of(response: Response) -> String {
    let body = response.expect(200).json();
    body["id"].as_str().unwrap().to_owned()
}

/// The tokens of input and of output that `head` has counted.
pub(crate) fn tokens(head: &Node) -> [f64; 2] {
    ["prompt", "completion"]
        .map(|kind| head.metric("otela_routing_tokens_total", &[("kind", kind)]))
}
