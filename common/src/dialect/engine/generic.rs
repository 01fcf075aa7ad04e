//! Any other server, and the gateways in front of engines.

use super::{CacheControl, Dialect, Model, Phrases};

pub(super) static DIALECT: Dialect = USUAL;

/// What an engine does unless its own file says otherwise.
pub(super) const USUAL: Dialect = Dialect {
    name: "generic",
    health_path: "/health",
    sleep: None,
    details_path: None,
    figure_paths: &[],
    checks_origin: false,
    unversioned: &[],
    cache: CacheControl::None,
    wrote: |_| true,
    read: |entry, _| vec![Model::of(entry)],
    errors: Phrases {
        // Not the bare word, which PyTorch uses of its operators.
        overload: &[
            "overloaded_error",
            "\"overloaded\"",
            "is overloaded",
            "currently overloaded",
            "at capacity",
            "too many requests",
        ],
        too_long: &["context_length_exceeded", "prompt is too long"],
        no_model: &["model_not_found"],
        crashed: &[],
    },
};
