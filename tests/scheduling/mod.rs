//! Backpressure, the queue, ejection, policies and hedging, through real heads and workers.

mod affinity;
mod backpressure;
mod caches;
mod connect;
mod health;
mod hedging;
mod plans;
mod queue;
mod ranks;
mod responses;
pub(crate) mod undisturbed;

use crate::support::{CHAT, Node, Request, Worker};
use serde_json::{Value, json};

const BUSY: &str = "all workers are busy for service llm";

fn words(seed: u64, count: usize) -> String {
    const WORDS: [&str; 8] = [
        "river", "stone", "cloud", "paper", "green", "north", "music", "table",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    Vec::from_iter((0..count).map(|_| WORDS[random.usize(..8)])).join(" ")
}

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

/// Workers for the model `m` that take so many requests each, and whose engines hold their calls.
fn limited<const N: usize>(head: &Node, slots: u32) -> [Worker; N] {
    std::array::from_fn(|_| head.add_limited_worker(slots))
}

fn demand(head: &Node) -> Value {
    head.get("/v1/demand").expect(200).json()
}
