//! What the tests of failing engines share.

use serde_json::json;

use crate::support::{Call, Node, Request, Response, Worker};

pub(crate) const ROLE: &str =
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
pub(crate) const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"token\"}}]}\n\n";
pub(crate) const DONE: &str = "data: [DONE]\n\n";

/// A request for the model `m`. `api` is `chat`, or the last segment of its path.
pub(crate) fn ask(api: &str, stream: bool) -> Request {
    ask_with(api, stream, "Hi")
}

pub(crate) fn ask_with(api: &str, stream: bool, prompt: &str) -> Request {
    let path = if api == "chat" {
        "chat/completions"
    } else {
        api
    };
    let body = json!({"model": "m", "stream": stream, "prompt": prompt});
    Request::post(&format!("/v1/{path}"), body.to_string())
}

/// An event of the Responses or the Messages API, with these members beside its type.
pub(crate) fn named(name: &str, members: &str) -> String {
    format!("event: {name}\ndata: {{\"type\":\"{name}\"{members}}}\n\n")
}

/// Answers with a stream that has each of `pieces` in a chunk of its own.
pub(crate) fn stream(call: Call, pieces: &[impl AsRef<[u8]>]) {
    call.begin_stream();
    pieces
        .iter()
        .for_each(|piece| _ = call.chunk(piece.as_ref()));
    call.end_stream();
}

/// Sends `request` to workers that hold their calls. `first` answers the first attempt, and the
/// attempt that follows on another worker is given to `second`.
#[track_caller]
pub(crate) fn moved(
    (head, workers): (&Node, &[Worker]),
    request: &Request,
    first: impl FnOnce(Call),
    second: impl FnOnce(Call),
) -> Response {
    let mut client = head.begin(request);
    let (failing, call) = crate::support::next_call(workers);
    first(call);
    let (serving, call) = crate::support::next_call(workers);
    assert_ne!(serving, failing);
    second(call);
    let response = client.response();
    assert_eq!(response.worker(), workers[serving].id);
    response
}
