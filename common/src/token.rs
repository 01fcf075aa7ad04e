//! A question about a client's token, for the service at `security.auth_url`.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// The control plane sets `verdict` if it gets one, and then drops this.
pub struct TokenCheck {
    /// As the client sent it.
    pub token: String,
    /// The answer.
    pub verdict: Arc<OnceLock<Verdict>>,
    /// Its closing wakes the thread that asked.
    pub done: UnixStream,
}

/// What the service said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The token is not valid.
    Refused,
    /// It is.
    Accepted {
        /// Names the token, and is no secret.
        id: String,
        /// Its holder's wallet.
        wallet: Option<String>,
        /// When to ask again.
        until: Instant,
    },
}

impl fmt::Debug for TokenCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenCheck").finish_non_exhaustive()
    }
}
