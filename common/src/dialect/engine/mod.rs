//! The engines. To add one, write its file and name it in [`ENGINES`].

mod figures;
mod generic;
mod list;
mod llama_cpp;
mod ollama;
mod sglang;
#[cfg(test)]
mod tests;
mod tgi;
mod vllm;

pub use figures::Figures;
pub use list::{Model, ModelList};
pub use llama_cpp::has_unused_slots;
pub(crate) use ollama::DEFAULT_TAG;
pub use ollama::differ_by_default_tag;
use serde_json::Value;
pub use vllm::requests_in_metrics;

/// Every engine that is known. The generic one is the last.
pub static ENGINES: [&Dialect; 6] = [
    &vllm::DIALECT,
    &sglang::DIALECT,
    &llama_cpp::DIALECT,
    &ollama::DIALECT,
    &tgi::DIALECT,
    &generic::DIALECT,
];

/// What is known of one engine.
#[derive(Debug)]
pub struct Dialect {
    /// As `service.engine` takes it, and the table shows it.
    pub name: &'static str,
    /// Answers 2xx while the engine is healthy.
    pub health_path: &'static str,
    /// How it tells that it holds requests back although it is healthy.
    pub sleep: Option<Sleep>,
    /// A page of JSON with what `/v1/models` leaves out.
    pub details_path: Option<&'static str>,
    /// The pages that may have its [`Figures`], the best first.
    pub figure_paths: &'static [&'static str],
    /// It refuses requests from web pages that are not on its own machine.
    pub checks_origin: bool,
    /// The routes that it has only without `/v1`, and other engines have with it.
    pub unversioned: &'static [&'static str],
    /// How it can keep teams' cached prompts apart.
    pub cache: CacheControl,
    /// Whether this engine wrote an entry of `/v1/models`.
    wrote: fn(entry: &Value) -> bool,
    /// The names that an entry stands for. `details` is null if that page could not be read.
    read: fn(entry: &Value, details: &Value) -> Vec<Model>,
    pub(super) errors: Phrases,
}

/// What a request can tell an engine about its cache of prompts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheControl {
    /// Nothing.
    #[default]
    None,
    /// Only requests with the same `cache_salt` share.
    Salt,
    /// The same, but its own routes call that `extra_key`.
    SaltOrKey,
    /// With `cache_prompt: false`, a request reads nothing from it. Choosing a slot does not help,
    /// since the engine loads any slot's saved prompt into another.
    Switch,
}

/// The route that tells whether an engine sleeps.
#[derive(Debug)]
pub struct Sleep {
    /// It is asked with a GET.
    pub path: &'static str,
    /// An engine that gives content is awake, and need not be asked.
    pub is_silent: bool,
    /// Reads the reply. `None` means that the engine does not tell.
    pub is_asleep: fn(status: u16, body: &[u8]) -> Option<bool>,
}

/// Parts of an engine's error messages, in lower case. An error is compared with those of every
/// engine, since a gateway or a worker of an older release does not say which engine spoke.
#[derive(Debug)]
pub(super) struct Phrases {
    /// With a 503, a 500 or no status: it is full, and has not begun the request.
    pub(super) overload: &'static [&'static str],
    /// With any status: the prompt does not fit its context.
    pub(super) too_long: &'static [&'static str],
    /// With any status: it lacks the model or the adapter. A 404 needs no phrase.
    pub(super) no_model: &'static [&'static str],
    /// With a 5xx or no status: it has crashed, perhaps of this request.
    pub(super) crashed: &'static [&'static str],
}

impl Dialect {
    /// What is assumed of a server that is not recognised.
    pub fn generic() -> &'static Self {
        &generic::DIALECT
    }

    /// The engine of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        ENGINES.into_iter().find(|engine| engine.name == name)
    }

    /// The engine that wrote a list. The list alone decides, so that no server is sent requests
    /// for routes that it may not have.
    pub fn of(list: &ModelList) -> &'static Self {
        let wrote_all = |engine: &&Self| list.entries.iter().all(engine.wrote);
        let found = ENGINES.into_iter().find(wrote_all);
        (found.filter(|_| !list.entries.is_empty())).unwrap_or(Self::generic())
    }

    /// Every name that the engine answers to, once each: adapters first, and otherwise by name.
    /// `details` is the body of [`Self::details_path`], or empty.
    pub fn models(&self, list: &ModelList, details: &[u8]) -> Vec<Model> {
        let details = serde_json::from_slice(details).unwrap_or_default();
        let entries = list.entries.iter();
        list::tidy(entries.flat_map(|entry| (self.read)(entry, &details)))
    }
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
