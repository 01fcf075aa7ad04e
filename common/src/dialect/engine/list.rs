//! An engine's reply to `GET /v1/models`, and the models that are read from it.

use foldhash::{HashMap, HashSet};
use serde_json::{Deserializer, Map, Value};

use crate::MAX_GROUP_BYTES;

/// The entries of a model list that have an `id`.
#[derive(Debug, Default)]
pub struct ModelList {
    pub(super) entries: Vec<Value>,
}

/// A name that an engine answers to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    /// What a request gives as its `model`.
    pub name: String,
    /// How many tokens a prompt and its answer may have together; zero if that is not known.
    pub context: u32,
    /// The model that it adapts, if it is an adapter.
    pub base: Option<String>,
    /// What the engine must be sent in place of `name`.
    pub sent_as: Option<String>,
    /// The model's own name, if this is another.
    pub alias_of: Option<String>,
    /// A request would make the engine load it, perhaps in place of another.
    pub is_unloaded: bool,
    /// Changes when the model is replaced under its name; zero if the engine does not tell.
    pub revision: u64,
}

impl ModelList {
    /// Reads a whole reply.
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        let mut reply: Map<String, Value> = serde_json::from_slice(body)?;
        let data = reply.remove("data").unwrap_or_default();
        let entries: Option<Vec<Value>> = serde_json::from_value(data)?;
        Ok(Self::of(entries.into_iter().flatten()))
    }

    /// Reads the whole entries at the start of a reply that was too long to take.
    pub fn parse_start(body: &[u8]) -> Self {
        let key = memchr::memmem::find(body, br#""data""#).unwrap_or(body.len());
        let bracket = memchr::memchr(b'[', &body[key..]);
        let mut rest = bracket.map_or(&[][..], |at| &body[key + at + 1..]);
        Self::of(std::iter::from_fn(|| {
            let mut values = Deserializer::from_slice(rest).into_iter();
            let entry = values.next()?.ok()?;
            let after = rest[values.byte_offset()..].trim_ascii_start();
            rest = after.strip_prefix(b",").unwrap_or_default();
            Some(entry)
        }))
    }

    fn of(entries: impl Iterator<Item = Value>) -> Self {
        let entries = entries.filter(|entry| entry["id"].is_string()).collect();
        Self { entries }
    }
}

impl Model {
    pub(super) fn new(name: &str, context: &Value) -> Self {
        let context = context.as_u64().and_then(|tokens| tokens.try_into().ok());
        Self {
            name: name.to_owned(),
            context: context.unwrap_or(0),
            ..Self::default()
        }
    }

    /// The same model under the name `other`.
    pub(super) fn named(&self, other: &str) -> Self {
        Self {
            name: other.to_owned(),
            alias_of: (other != self.name).then(|| self.name.clone()),
            ..self.clone()
        }
    }

    /// An entry as vLLM writes it, which most servers follow.
    pub(super) fn of(entry: &Value) -> Self {
        Self {
            base: entry["parent"].as_str().map(str::to_owned),
            ..Self::new(id(entry), &entry["max_model_len"])
        }
    }
}

pub(super) fn id(entry: &Value) -> &str {
    entry["id"].as_str().unwrap_or_default()
}

/// Drops what cannot be offered, and gives each adapter its base's context.
pub(super) fn tidy(models: impl Iterator<Item = Model>) -> Vec<Model> {
    let mut seen = HashSet::default();
    // `model=*` would be a wildcard, and claim requests for every other model.
    let is_group = |name: &str| name != "*" && "model=".len() + name.len() <= MAX_GROUP_BYTES;
    let mut models =
        Vec::from_iter(models.filter(|it| is_group(&it.name) && seen.insert(it.name.clone())));
    let bases = models.iter().filter(|model| model.base.is_none());
    let contexts = HashMap::from_iter(bases.map(|base| (base.name.clone(), base.context)));
    // An adapter may name its base otherwise than the engine does, which then has only that one.
    let shortest = contexts.values().copied().min().unwrap_or(0);
    for model in &mut models {
        if let (Some(base), 0) = (&model.base, model.context) {
            model.context = contexts.get(base).copied().unwrap_or(shortest);
        }
    }
    models.sort_by(|a, b| (a.base.is_none(), &a.name).cmp(&(b.base.is_none(), &b.name)));
    models
}
