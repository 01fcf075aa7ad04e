//! llama.cpp's server, with one model or as a router for several. It wakes by itself from
//! `--sleep-idle-seconds`, so that is no reason to withdraw it.

use serde_json::Value;

use super::generic::USUAL;
use super::list::id;
use super::{CacheControl, Dialect, Model, Phrases};

pub(super) static DIALECT: Dialect = Dialect {
    name: "llama.cpp",
    details_path: Some("/props"),
    // Only with `--metrics`.
    figure_paths: &["/metrics"],
    unversioned: &["/detokenize", "/tokenize"],
    cache: CacheControl::Switch,
    wrote: |entry| entry["owned_by"] == "llamacpp",
    read,
    errors: Phrases {
        overload: &["no slot available"],
        too_long: &[
            "exceed_context_size_error",
            "exceeds the available context size",
            "larger than the max context size",
            // An input to embed must fit one batch. This comes with a 500.
            "increase the physical batch size",
        ],
        // A router says these with a 400.
        no_model: &[
            r#"' not found","type":"invalid_request_error""#,
            "model is not loaded",
        ],
        crashed: &[],
    },
    ..USUAL
};

/// Both `n_ctx` are one slot's; older builds have only that of `/props`. A router tells a model's
/// only while it is loaded.
fn read(entry: &Value, props: &Value) -> Vec<Model> {
    let status = entry["status"]["value"].as_str();
    if props["models_autoload"] == false && matches!(status, Some("unloaded" | "loading")) {
        return Vec::new();
    }
    let context = match &entry["meta"]["n_ctx"] {
        Value::Null => &props["default_generation_settings"]["n_ctx"],
        listed => listed,
    };
    let aliases = entry["aliases"].as_array().into_iter().flatten();
    let names = aliases.filter_map(Value::as_str).chain([id(entry)]);
    let model = Model {
        is_unloaded: status == Some("unloaded"),
        ..Model::new(id(entry), context)
    };
    names.map(|name| model.named(name)).collect()
}

/// Whether the body of `/slots` shows that no request has run since the server started.
pub fn has_unused_slots(body: &[u8]) -> bool {
    let slots: Vec<Value> = serde_json::from_slice(body).unwrap_or_default();
    !slots.is_empty() && slots.iter().all(|slot| !slot["id_task"].is_u64())
}
