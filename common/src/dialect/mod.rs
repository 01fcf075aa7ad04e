//! What is known of each engine and each API. Nothing here does I/O.

mod api;
mod context;
mod engine;
mod failure;
mod json;
mod meaning;
pub mod resume;
mod sdk;
mod usage;

pub use api::Api;
pub use context::context_for;
pub(crate) use engine::DEFAULT_TAG;
pub use engine::{
    CacheControl, Dialect, ENGINES, Figures, Model, ModelList, Sleep, differ_by_default_tag,
    has_unused_slots, requests_in_metrics,
};
pub use failure::{Cause, Failure};
pub use meaning::Meaning;
pub use sdk::{ErrorReply, ListedModel, Page, Sdk, anthropic, error_event, openai};
pub use usage::UsageReader;
