//! What can go wrong. Each message is complete enough to show as it is.

use std::path::PathBuf;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A file that the user wrote is wrong. Nothing has been touched.
    #[error(transparent)]
    Invalid(#[from] otela_common::yaml::Problem),
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        path: PathBuf,
        cause: std::io::Error,
    },
    /// The connection is gone, and a command that was under way may or may not have run.
    #[error("ssh {host}: {cause}")]
    Disconnected { host: String, cause: String },
    /// A command on the cluster, or a request to a head, ran and failed.
    #[error("{0}")]
    Failed(String),
    /// What the user asked for makes no sense. Nothing has been touched.
    #[error("{0}")]
    Usage(String),
    /// A part of the work failed, and the output already says which.
    #[error("see above")]
    Reported,
}

/// Ends a command that has shown each of its failures.
pub(crate) fn conclude(all_went_well: bool) -> Result<()> {
    all_went_well.then_some(()).ok_or(Error::Reported)
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        let path = path.into();
        |cause| Self::Io { path, cause }
    }
}
