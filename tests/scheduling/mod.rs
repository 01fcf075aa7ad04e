//! Backpressure, the queue, ejection, policies and hedging, through real heads and workers.

mod affinity;
mod backpressure;
mod connect;
mod health;
mod hedging;
mod plans;
mod queue;
mod responses;

use crate::support::{Call, Node, Request, Setup, Worker, wait_until};
use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";
const BUSY: &str = "all workers are busy for service llm";

/// A streamed chat with the model `m`.
fn streamed(turns: &[&str]) -> Request {
    let messages = Value::from_iter(
        turns
            .iter()
            .map(|text| json!({"role": "user", "content": text})),
    );
    Request::post(
        CHAT,
        json!({"model": "m", "stream": true, "messages": messages}).to_string(),
    )
}

fn token(call: &Call) {
    call.event(r#"{"choices":[{"delta":{"content":"token"}}]}"#);
}

fn stream_one_token(call: Call) {
    call.begin_stream();
    token(&call);
    call.end_stream();
}

/// How vLLM and SGLang refuse a streamed request after they have sent its 200.
fn stream_an_error(call: Call, code: u16, message: &str) {
    call.begin_stream();
    call.event(&json!({"error": {"message": message, "code": code}}).to_string());
    call.event("[DONE]");
    call.end_stream();
}

/// Workers for the model `m` that take so many requests each, and whose engines hold their calls.
fn limited<const N: usize>(head: &Node, slots: u32) -> [Worker; N] {
    std::array::from_fn(|_| {
        let worker =
            head.add_worker_with("m", |setup| setup.flag("service.max_concurrency", slots));
        worker.engine.hold_calls();
        worker
    })
}

fn another_head(first: &Node, setup: Setup, workers: &[Worker]) -> Node {
    let head = setup.joining(first).start();
    workers
        .iter()
        .for_each(|worker| head.wait_for_worker(worker));
    head
}

fn events(head: &Node, event: &str) -> usize {
    head.metric("otela_routing_events_total", &[("event", event)]) as usize
}

fn demand(head: &Node) -> Value {
    head.get("/v1/demand").expect(200).json()
}

#[track_caller]
fn wait_for_queued(head: &Node, count: usize) {
    wait_until(&format!("{count} requests are queued"), || {
        demand(head)["models"][0]["queued"] == count
    });
}
