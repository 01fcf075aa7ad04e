//! The record of a finished request.

use std::time::{Duration, Instant};

use otela_common::Usage;
use otela_common::dialect::resume::Obstacle;

/// nginx's number for a client that left, which dashboards know.
pub(crate) const CLIENT_LEFT: u16 = 499;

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
    /// From finding its group to its end.
    pub(crate) took: Duration,
    pub(crate) queued: Option<Duration>,
    /// Of a stream.
    pub(crate) first_token: Option<Duration>,
    /// Of a stream, if `routing.resume` is on.
    pub(crate) resumed: Option<Resumed>,
}

/// What resuming has done for a stream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resumed {
    /// Its moves to another worker, and how long they took together.
    pub(crate) moves: u32,
    pub(crate) pause: Duration,
    /// What has ruled out any further move.
    pub(crate) obstacle: Option<Obstacle>,
}

impl Completed<'_> {
    /// Why it was not resumed, if it is a stream that was cut although resuming is on.
    pub(crate) fn not_resumed(&self) -> Option<Obstacle> {
        let resumed = self.dispatch?.resumed?;
        (self.status >= 400 && self.status != CLIENT_LEFT)
            .then(|| resumed.obstacle.unwrap_or(Obstacle::NoWorker))
    }
}
