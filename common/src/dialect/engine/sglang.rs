//! SGLang.

use serde_json::Value;

use super::generic::USUAL;
use super::{CacheControl, Dialect, Model, Phrases, Sleep};

pub(super) static DIALECT: Dialect = Dialect {
    name: "sglang",
    // It is 503 while generation is paused, and during a shutdown. Older releases lack the route.
    sleep: Some(Sleep {
        path: "/ready",
        is_silent: false,
        is_asleep: |status, _| matches!(status, 200 | 503).then_some(status == 503),
    }),
    cache: CacheControl::SaltOrKey,
    // The second needs `--enable-metrics`, and is up to 30 s old when a rank is idle.
    figure_paths: &["/v1/loads?include=core", "/metrics"],
    wrote: |entry| entry["owned_by"] == "sglang",
    read,
    errors: Phrases {
        overload: &[
            "queue is full",
            "waiting timeout reached",
            "by a higher priority request",
        ],
        too_long: &[
            "maximum context length",
            "longer than the model's context length",
            "exceeds the maximum allowed length",
        ],
        no_model: &[
            "has never been loaded",
            "lora adapters are not loaded",
            "but lora is not enabled",
        ],
        crashed: &[],
    },
    ..USUAL
};

/// An adapter is listed by its own name, but only `BASE:NAME` chooses it. The base model would
/// answer a request for the bare name.
fn read(entry: &Value, _: &Value) -> Vec<Model> {
    let listed = Model::of(entry);
    let Some(base) = &listed.base else {
        return vec![listed];
    };
    let full = Model {
        name: format!("{base}:{}", listed.name),
        ..listed.clone()
    };
    let sent_as = Some(full.name.clone());
    vec![Model { sent_as, ..listed }, full]
}
