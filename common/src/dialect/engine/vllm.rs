//! vLLM. An adapter is chosen by its own name.

use serde_json::Value;

use super::generic::USUAL;
use super::{CacheControl, Dialect, Phrases, Sleep};

pub(super) static DIALECT: Dialect = Dialect {
    name: "vllm",
    // Only a server that can be put to sleep has this route. The answer waits for the engine's
    // current step.
    sleep: Some(Sleep {
        path: "/is_sleeping",
        is_silent: true,
        is_asleep: |_, body| serde_json::from_slice::<Value>(body).ok()?["is_sleeping"].as_bool(),
    }),
    figure_paths: &["/metrics"],
    unversioned: &["/classify", "/detokenize", "/tokenize"],
    cache: CacheControl::Salt,
    wrote: |entry| entry["owned_by"] == "vllm",
    errors: Phrases {
        // An engine that "has faulted" also advises trying again, but it is not full.
        overload: &["currently busy", "backlog limit", "currently scaling"],
        too_long: &[
            "maximum context length",
            "maximum model length",
            "exceeds max_model_len",
            "exceeds the max_model_len",
            // `max_tokens` alone is more than the context.
            "please request fewer output tokens",
        ],
        no_model: &[],
        crashed: &["enginecore encountered an issue"],
    },
    ..USUAL
};

/// The requests that run or wait in a vLLM, by its `/metrics`. `None` for any other page.
pub fn requests_in_metrics(page: &str) -> Option<u32> {
    let samples = page.lines().filter_map(|line| {
        let rest = line.strip_prefix("vllm:num_requests_")?;
        let rest = (rest.strip_prefix("running{")).or(rest.strip_prefix("waiting{"))?;
        rest.rsplit(' ').next()?.parse::<f64>().ok()
    });
    samples.reduce(|a, b| a + b).map(|sum| sum as u32)
}
