//! Why an exchange with a worker or an engine failed.

/// The numbers are the reasons in a link's reset frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the client left")]
    Cancelled = 0,
    #[error("the worker is busy")]
    Busy = 1,
    #[error("the worker is shutting down")]
    Draining = 2,
    #[error("the worker's engine refused the connection")]
    EngineDown = 3,
    #[error("the worker has no such service now")]
    NoService = 4,
    #[error("the connection broke, or the reply was malformed")]
    Broken = 5,
    #[error("the reply stalled")]
    Stalled = 6,
    #[error("no link to the worker could be opened")]
    Unreachable = 7,
    /// Never sent: it is what the end of a link means to its streams.
    #[error("the link to the worker broke")]
    LinkLost = 8,
    #[error("the worker has been given more to do since it was chosen")]
    Outdated = 9,
    /// Never sent: the worker has answered 403.
    #[error("the worker's access policy refuses the caller")]
    Denied = 10,
    /// Never sent: this node had no descriptor for a link. No worker is to blame.
    #[error("this node has reached its limit of open files")]
    OutOfFiles = 254,
    /// Never sent: the link ended because this node was paused. No worker is to blame.
    #[error("this node was paused, and lost its link to the worker")]
    Paused = 255,
}

impl Fault {
    /// A reason from a later version promises nothing about how far the request got.
    pub(crate) fn from_code(code: u8) -> Self {
        match code {
            0 => Self::Cancelled,
            1 => Self::Busy,
            2 => Self::Draining,
            3 => Self::EngineDown,
            4 => Self::NoService,
            6 => Self::Stalled,
            7 => Self::Unreachable,
            9 => Self::Outdated,
            _ => Self::Broken,
        }
    }

    /// Whether it is certain that no engine has seen the request.
    pub(crate) fn is_unsent(self) -> bool {
        !matches!(
            self,
            Self::Cancelled | Self::Broken | Self::Stalled | Self::LinkLost | Self::Paused
        )
    }
}
