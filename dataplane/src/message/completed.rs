//! The record of a finished request.

use std::time::{Duration, Instant};

use otela_common::Usage;

/// How a request ended. It is made once, and the metrics and the access log are both fed from it,
/// so that they cannot disagree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Completed<'a> {
    /// What the reply meant, which is not always what its header said: a cut one counts as 502, and
    /// one whose client left as 499.
    pub(crate) status: u16,
    pub(crate) ended: Instant,
    /// The peer ID of the worker that answered, or else of the last that was tried.
    pub(crate) worker: Option<&'a str>,
    pub(crate) usage: Option<Usage>,
    /// `None` unless this node found an identity group for it.
    pub(crate) dispatch: Option<Dispatched<'a>>,
}

/// What a head knows of a request that it has dispatched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatched<'a> {
    /// Kept only if there is an access log.
    pub(crate) group: Option<&'a str>,
    pub(crate) attempts: u32,
    pub(crate) queued: Option<Duration>,
    /// Of a stream.
    pub(crate) first_token: Option<Duration>,
}
