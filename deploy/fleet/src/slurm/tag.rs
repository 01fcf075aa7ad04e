//! What we store in a job's comment: `otela-fleet/VERSION,KEY=VALUE,...`.

use std::fmt;

use crate::digest;

pub(super) const TAG_PREFIX: &str = "otela-fleet/";
const TAG_VERSION: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    Tagged(Tag),
    /// No comment of ours: OpenTela submitted it.
    OpenTela,
    /// A comment in a format that this release does not know.
    LaterRelease,
}

/// Whose a job is, and what it was made from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tag {
    /// `None` for a job of `start`.
    pub(crate) fleet: Option<String>,
    /// Two cluster files can describe one SLURM installation.
    pub(crate) cluster: String,
    pub(crate) content: String,
    pub(crate) binary: String,
    /// Ties the job of an entry that scales to that entry's successor, which has another name.
    pub(crate) model: Option<String>,
    /// Its GPUs, if it asks for them in all: `squeue` shows only those asked for by the node.
    pub(crate) gpus: Option<u32>,
}

/// Stands for a model in a job's comment, where its name might not be safe.
pub(crate) fn model_tag(model: &str) -> String {
    digest::short(model.as_bytes(), 8)
}

impl Origin {
    pub(super) fn of(comment: &str) -> Self {
        match comment.strip_prefix(TAG_PREFIX) {
            Some(tag) => Tag::parse(tag).map_or(Self::LaterRelease, Self::Tagged),
            None => Self::OpenTela,
        }
    }
}

pub(super) fn tag_value(comment: &str, key: &str) -> Option<String> {
    let mut pairs = comment.split(',').filter_map(|pair| pair.split_once('='));
    pairs.find_map(|(name, value)| (name == key).then(|| value.to_owned()))
}

impl Tag {
    fn parse(text: &str) -> Option<Self> {
        let (TAG_VERSION, pairs) = text.split_once(',')? else {
            return None;
        };
        Some(Self {
            fleet: tag_value(pairs, "fleet"),
            cluster: tag_value(pairs, "cluster")?,
            content: tag_value(pairs, "content")?,
            binary: tag_value(pairs, "binary")?,
            model: tag_value(pairs, "model"),
            gpus: tag_value(pairs, "gpus").and_then(|it| it.parse().ok()),
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{TAG_PREFIX}{TAG_VERSION}")?;
        if let Some(fleet) = &self.fleet {
            write!(formatter, ",fleet={fleet}")?;
        }
        if let Some(model) = &self.model {
            write!(formatter, ",model={model}")?;
        }
        if let Some(gpus) = self.gpus {
            write!(formatter, ",gpus={gpus}")?;
        }
        write!(
            formatter,
            ",cluster={},content={},binary={}",
            self.cluster, self.content, self.binary
        )
    }
}
