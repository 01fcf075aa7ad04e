//! The engine's timing, on tokio's paused clock, and the shapes of its replies.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use axum::response::Response;
use clap::Parser;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::ServiceExt;

use super::{SimEngineArgs, api};

const CHAT: &str = "/v1/chat/completions";

fn engine(flags: &str) -> Router {
    api::router(SimEngineArgs::parse_from(
        ["sim-engine"].into_iter().chain(flags.split_whitespace()),
    ))
}

fn chat(words: usize, max_tokens: usize, stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": "word ".repeat(words)}]);
    let options = stream.then(|| json!({"include_usage": true}));
    json!({"messages": messages, "max_tokens": max_tokens, "stream": stream, "stream_options": options})
}

async fn post(engine: &Router, path: &str, body: Value) -> Response {
    engine
        .clone()
        .oneshot(Request::post(path).body(body.to_string()).unwrap())
        .await
        .unwrap()
}

async fn text(response: Response) -> String {
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    String::from_utf8(body.into()).unwrap()
}

async fn answer(engine: &Router, path: &str, body: Value) -> Value {
    serde_json::from_str(&text(post(engine, path, body).await).await).unwrap()
}

async fn metrics(engine: &Router) -> String {
    text(
        engine
            .clone()
            .oneshot(Request::get("/metrics").body(Body::empty()).unwrap())
            .await
            .unwrap(),
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn a_cached_prefix_is_not_prefilled_again() {
    let engine = engine("--prefill-rate 100 --decode-rate 10");
    for (cached, millis) in [(0, 2000 + 400), (192, 80 + 400)] {
        let start = Instant::now();
        let reply = answer(&engine, CHAT, chat(200, 5, false)).await;
        assert_eq!(start.elapsed(), Duration::from_millis(millis));
        assert_eq!(
            reply["usage"]["prompt_tokens_details"]["cached_tokens"],
            cached
        );
        assert_eq!(
            reply["choices"][0]["message"]["content"],
            "This answer is simulated: no"
        );
    }
    let metrics = metrics(&engine).await;
    for (name, tokens) in [("queries", 400), ("hits", 192)] {
        let line = format!("vllm:prefix_cache_{name}_total{{model_name=\"sim\"}} {tokens}\n");
        assert!(metrics.contains(&line), "{metrics}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_the_slots_wait() {
    let engine = engine("--slots 2 --prefill-rate 0 --decode-rate 1");
    let start = Instant::now();
    futures_util::future::join_all((0..3).map(|_| post(&engine, CHAT, chat(1, 4, false)))).await;
    assert_eq!(start.elapsed(), Duration::from_secs(6));
}

#[tokio::test(start_paused = true)]
async fn headers_leave_before_prefill_or_with_the_first_token() {
    for (mode, seconds) in [("early", 0), ("first-token", 2)] {
        let engine = engine(&format!("--prefill-rate 5 --headers {mode}"));
        let start = Instant::now();
        let response = post(&engine, CHAT, chat(10, 3, true)).await;
        assert_eq!(start.elapsed(), Duration::from_secs(seconds));
        response
            .into_body()
            .into_data_stream()
            .next()
            .await
            .unwrap()
            .unwrap();
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_stream_frees_its_slot() {
    let engine = engine("");
    let mut events = post(&engine, CHAT, chat(1, 1000, true))
        .await
        .into_body()
        .into_data_stream();
    events.next().await.unwrap().unwrap();
    let running = |count| format!("vllm:num_requests_running{{model_name=\"sim\"}} {count}\n");
    assert!(metrics(&engine).await.contains(&running(1)));
    drop(events);
    assert!(metrics(&engine).await.contains(&running(0)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_has_a_role_tokens_a_finish_usage_and_an_end() {
    let body = text(post(&engine(""), CHAT, chat(7, 2, true)).await).await;
    let events = body
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .split_terminator("\n\n");
    let events: Vec<Value> = events
        .map(|event| serde_json::from_str(&event[6..]).unwrap())
        .collect();
    let contents: Vec<_> = events
        .iter()
        .map(|event| event["choices"][0]["delta"]["content"].as_str())
        .collect();
    assert_eq!(
        contents,
        [Some(""), Some("This"), Some(" answer"), None, None]
    );
    assert_eq!(events[3]["choices"][0]["finish_reason"], "length");
    assert_eq!(events[3].get("usage"), Some(&Value::Null));
    assert_eq!(events[3]["choices"][0].get("logprobs"), Some(&Value::Null));
    assert_eq!(events[4]["usage"]["total_tokens"], 9);
}

#[tokio::test(start_paused = true)]
async fn plain_completions_and_embeddings_are_served() {
    let engine = engine("");
    let reply = answer(&engine, "/v1/completions", json!({"prompt": [1, 2, 3]})).await;
    assert_eq!(reply["choices"][0]["finish_reason"], "stop");
    assert_eq!(reply["usage"]["prompt_tokens"], 3);

    let reply = answer(
        &engine,
        "/v1/embeddings",
        json!({"input": ["a", "b", "a"], "dimensions": 8}),
    )
    .await;
    let vector = |index: usize| reply["data"][index]["embedding"].as_array().unwrap();
    assert_eq!(vector(0).len(), 8);
    assert_eq!(vector(0), vector(2));
    assert_ne!(vector(0), vector(1));
}

#[tokio::test(start_paused = true)]
async fn bad_requests_are_refused_with_a_reason() {
    for (flags, body, status, reason) in [
        (
            "",
            json!({"model": "other"}),
            StatusCode::NOT_FOUND,
            "serves sim",
        ),
        (
            "",
            json!({"messages": []}),
            StatusCode::BAD_REQUEST,
            "`messages`",
        ),
        (
            "",
            chat(1, 0, false),
            StatusCode::BAD_REQUEST,
            "`max_tokens`",
        ),
        (
            "",
            json!({"messages": [{}], "stream_options": {"include_usage": true}}),
            StatusCode::BAD_REQUEST,
            "`stream_options`",
        ),
        (
            "",
            json!({"messages": [{}], "n": 2}),
            StatusCode::BAD_REQUEST,
            "`n`",
        ),
        (
            "--context-tokens 10",
            chat(8, 3, true),
            StatusCode::BAD_REQUEST,
            "needs 11 tokens",
        ),
        (
            "--api-key k",
            chat(1, 1, false),
            StatusCode::UNAUTHORIZED,
            "API key",
        ),
    ] {
        let response = post(&engine(flags), CHAT, body).await;
        assert_eq!(response.status(), status);
        let error = &serde_json::from_str::<Value>(&text(response).await).unwrap()["error"];
        assert!(
            error["message"].as_str().unwrap().contains(reason),
            "{error}"
        );
        assert_eq!(error.get("param"), Some(&Value::Null));
    }
}
