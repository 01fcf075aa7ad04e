//! Ollama.

use serde_json::Value;

use super::generic::USUAL;
use super::list::id;
use super::{Dialect, Model, Phrases};

/// The tag that Ollama adds to a name that has none.
pub(crate) const DEFAULT_TAG: &str = ":latest";

pub(super) static DIALECT: Dialect = Dialect {
    name: "ollama",
    health_path: "/",
    details_path: Some("/api/ps"),
    checks_origin: true,
    wrote,
    read,
    errors: Phrases {
        overload: &["server busy", "no slots available"],
        too_long: &["exceeds the context length", "maximum context length"],
        no_model: &[],
        crashed: &[
            "runner has unexpectedly stopped",
            "error was encountered while running the model",
        ],
    },
    ..USUAL
};

/// Whether one name is the other with that tag.
pub fn differ_by_default_tag(one: &str, other: &str) -> bool {
    one.strip_suffix(DEFAULT_TAG) == Some(other) || other.strip_suffix(DEFAULT_TAG) == Some(one)
}

/// A name is `[[HOST/]NAMESPACE/]MODEL:TAG`, and its owner is the namespace.
fn wrote(entry: &Value) -> bool {
    let mut parts = id(entry).rsplit('/');
    parts.next().is_some_and(|model| model.contains(':'))
        && entry["owned_by"] == parts.next().unwrap_or("library")
}

/// The context that a model runs with is chosen when it is loaded, and is told only while it is.
fn read(entry: &Value, running: &Value) -> Vec<Model> {
    let name = id(entry);
    let mut loaded = running["models"].as_array().into_iter().flatten();
    let loaded = loaded.find(|model| model["name"] == name);
    let context = loaded.map_or(&Value::Null, |model| &model["context_length"]);
    let names = name.strip_suffix(DEFAULT_TAG).into_iter().chain([name]);
    let model = Model {
        is_unloaded: loaded.is_none(),
        revision: entry["created"].as_u64().unwrap_or(0),
        ..Model::new(name, context)
    };
    names.map(|name| model.named(name)).collect()
}
