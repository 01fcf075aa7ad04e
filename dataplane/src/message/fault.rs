//! Why a request was not answered, whose fault that was, and whether to send it again.

use otela_common::Health;

/// The error of an exchange with a worker or an engine, or of a whole dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the client left")]
    Cancelled,
    #[error("the worker is busy")]
    Busy,
    #[error("the worker is shutting down")]
    Draining,
    #[error("the worker's engine refused the connection")]
    EngineDown,
    #[error("the worker has no such service now")]
    NoService,
    #[error("the connection broke, or the reply was malformed")]
    Broken,
    #[error("the reply stalled")]
    Stalled,
    #[error("no link to the worker could be opened")]
    Unreachable,
    /// Never sent: it is what the end of a link means to its streams.
    #[error("the link to the worker broke")]
    LinkLost,
    #[error("the worker has been given more to do since it was chosen")]
    Outdated,
    /// Sent only to a dispatcher that has said that it knows this reason.
    #[error("the worker's access policy refuses the caller")]
    Denied(Denial),
    /// Never sent: it is what a link's refusal means to its streams. The worker is there, and a
    /// head that still lists it hears from the mesh within seconds that it has dropped out.
    #[error(
        "the worker has lost its connection to this node in the mesh, and takes no link from it"
    )]
    LinkRefused,
    /// Never sent: this node had no descriptor for a link.
    #[error("this node has reached its limit of open files")]
    OutOfFiles,
    /// Never sent: the link ended because this node was paused.
    #[error("this node was paused, and lost its link to the worker")]
    Paused,

    // A head comes to the rest by itself, and they never cross a link.
    #[error("the worker's engine is full")]
    Overloaded,
    #[error("the worker's engine refuses the request even while it is idle")]
    Refused,
    #[error("the worker's engine lacks the model or the route")]
    Declined,
    #[error("the prompt is too long for the worker's engine")]
    TooLong,
    #[error("the worker's engine failed, or stopped in the middle of its answer")]
    Failed,
    #[error(
        "the worker's engine dropped the request without an error, as vLLM does with one that is invalid"
    )]
    Dropped,
    #[error("no worker may take the request")]
    NoWorker(NoWorker),
    #[error("admission control refused the request")]
    Shed,
    #[error("the request could not wait beyond routing.queue_limit")]
    QueueFull,
    #[error("the request could not wait beyond routing.queue_timeout")]
    QueueTimeout,
    #[error(
        "several engines or workers broke off while they had this request, so it may be what crashes them"
    )]
    CrashesEngines,
}

/// Why a worker's access policy refuses a caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("access denied: only requests from the node operator's own wallet are accepted")]
    NotOwn,
    #[error("access denied: wallet not in whitelist")]
    NotListed,
    #[error("access denied: wallet is blacklisted")]
    Blacklisted,
    #[error("access denied: the caller has no wallet")]
    NoWallet,
}

/// Why there is no worker, in the order of how far the best candidate got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NoWorker {
    NoService,
    NoMatch,
    NotAllowed,
    Untrusted,
    Tried,
    Connecting,
}

/// Whose fault it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The client's, or its request's.
    Client,
    /// This node's own.
    Head,
    /// The worker's, its engine's or that of the path to it.
    Worker,
    /// The engine's, unless the request does the same to other engines.
    Engine,
    /// Workers are full or away, as they are entitled to be.
    Nobody,
}

/// Whether the request may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// No engine has begun it. Another worker may have it now, and the same one later.
    Later,
    /// No engine has begun it, and only another worker will do.
    Elsewhere,
    /// An engine may have begun it, so it takes a request that can run twice, and one of its
    /// retries.
    IfRepeatable,
    Never,
}

/// The reasons in a link's reset frame. Any other fault is sent as [`BROKEN`].
const CODES: [(u8, Fault); 12] = [
    (0, Fault::Cancelled),
    (1, Fault::Busy),
    (2, Fault::Draining),
    (3, Fault::EngineDown),
    (4, Fault::NoService),
    (6, Fault::Stalled),
    (7, Fault::Unreachable),
    (9, Fault::Outdated),
    (10, Fault::Denied(Denial::NotOwn)),
    (11, Fault::Denied(Denial::NotListed)),
    (12, Fault::Denied(Denial::Blacklisted)),
    (13, Fault::Denied(Denial::NoWallet)),
];
const BROKEN: u8 = 5;

impl Fault {
    /// Its number as the reason in a link's reset frame.
    pub(crate) fn code(self) -> u8 {
        let listed = CODES.iter().find(|(_, fault)| *fault == self);
        listed.map_or(BROKEN, |(code, _)| *code)
    }

    /// A reason from a later version promises nothing about how far the request got.
    pub(crate) fn from_code(code: u8) -> Self {
        let listed = CODES.iter().find(|(other, _)| *other == code);
        listed.map_or(Self::Broken, |(_, fault)| *fault)
    }

    pub(crate) fn blame(self) -> Blame {
        self.meaning().0
    }

    pub(crate) fn retry(self) -> Retry {
        self.meaning().1
    }

    fn meaning(self) -> (Blame, Retry) {
        match self {
            Self::Cancelled => (Blame::Client, Retry::IfRepeatable),
            Self::Denied(_) | Self::Refused | Self::Declined | Self::TooLong => {
                (Blame::Client, Retry::Elsewhere)
            }
            Self::CrashesEngines => (Blame::Client, Retry::Never),
            Self::OutOfFiles => (Blame::Head, Retry::Elsewhere),
            Self::Paused => (Blame::Head, Retry::IfRepeatable),
            Self::EngineDown | Self::Unreachable => (Blame::Worker, Retry::Elsewhere),
            Self::LinkLost => (Blame::Worker, Retry::IfRepeatable),
            Self::Broken | Self::Stalled | Self::Failed | Self::Dropped => {
                (Blame::Engine, Retry::IfRepeatable)
            }
            Self::Draining | Self::NoService | Self::LinkRefused => {
                (Blame::Nobody, Retry::Elsewhere)
            }
            Self::Busy
            | Self::Overloaded
            | Self::Outdated
            | Self::NoWorker(_)
            | Self::Shed
            | Self::QueueFull
            | Self::QueueTimeout => (Blame::Nobody, Retry::Later),
        }
    }

    /// Enters it in the record of the worker whose attempt it ended. Returns whether that ejects
    /// it. What may be the request's doing is left for its dispatch to settle.
    pub(crate) fn penalize(self, health: &Health, now: impl FnOnce() -> u64) -> bool {
        match self.meaning() {
            (Blame::Worker, _) => {
                let now = now();
                health.avoid(now);
                health.failed(now)
            }
            // An engine that has answered at all is there, and will serve the next request.
            _ if matches!(self, Self::Failed | Self::Dropped) => false,
            (Blame::Nobody, Retry::Elsewhere) | (Blame::Engine, _) => {
                health.avoid(now());
                false
            }
            _ => false,
        }
    }
}
