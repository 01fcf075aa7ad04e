//! The APIs that a run can speak.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Api {
    #[default]
    Chat,
    Completions,
    Messages,
    Responses,
    Embeddings,
}

impl Api {
    /// Chat comes before the route that its own ends in.
    pub(super) fn all() -> impl Iterator<Item = Self> + Clone {
        Self::value_variants().iter().copied()
    }

    /// What follows the base URL.
    pub(super) fn route(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Completions => "/completions",
            Self::Messages => "/messages",
            Self::Responses => "/responses",
            Self::Embeddings => "/embeddings",
        }
    }

    /// The API whose route `path` ends in.
    pub(super) fn at(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        Self::all().find(|it| path.ends_with(it.route()))
    }

    /// The field that holds the prompt.
    pub(super) fn prompt_field(self) -> &'static str {
        match self {
            Self::Chat | Self::Messages => "messages",
            Self::Completions => "prompt",
            Self::Responses | Self::Embeddings => "input",
        }
    }

    /// The names of the limit on a reply's tokens, with the usual one first. Some servers know only
    /// one of two, and OpenAI's refuses both together.
    pub(super) fn limit_fields(self) -> &'static [&'static str] {
        match self {
            Self::Chat | Self::Completions => &["max_tokens", "max_completion_tokens"],
            Self::Messages => &["max_tokens"],
            Self::Responses => &["max_output_tokens"],
            Self::Embeddings => &[],
        }
    }

    pub(super) fn takes_images(self) -> bool {
        !matches!(self, Self::Completions | Self::Embeddings)
    }
}
