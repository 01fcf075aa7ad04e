//! Why the store did not do what was asked.

/// Nothing has changed, unless the database was lost in the middle of a commit. No text holds the URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The database cannot be reached, or has failed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// A later release has migrated it.
    #[error(
        "the store's schema is version {found}, and this release reads up to {known}; upgrade otela"
    )]
    Newer {
        /// The database's version.
        found: i64,
        /// This release's.
        known: i64,
    },
    /// A field, and what to write there.
    #[error("invalid {0}; {1}")]
    Invalid(&'static str, String),
    /// There is nothing of this kind by that name or ID.
    #[error("there is no such {0}")]
    Unknown(&'static str),
    /// What stands in the way, and what to do about it.
    #[error("{0}; {1}")]
    Conflict(String, String),
}

pub(super) type Result<T> = std::result::Result<T, StoreError>;

impl StoreError {
    pub(super) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub(super) fn conflict(error: impl ToString, remedy: impl ToString) -> Self {
        Self::Conflict(error.to_string(), remedy.to_string())
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(cause: sqlx::Error) -> Self {
        Self::unavailable(cause)
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(cause: serde_json::Error) -> Self {
        Self::Unavailable(format!("one of its records cannot be read: {cause}"))
    }
}
