//! A head's side of a request: which workers get it, and when.
//!
//! `machine` decides, without I/O, and `driver` runs it. `select` and `policy` choose a worker, and
//! `queue` holds the requests that find none free.

mod allowance;
mod attempt;
mod blame;
mod choose;
mod constraints;
mod context;
mod driver;
mod errors;
mod explain;
pub(crate) mod follow;
mod hold;
mod in_flight;
mod locate;
pub(crate) mod machine;
mod metrics;
mod named;
mod peer;
mod plan;
pub(crate) mod policy;
pub(crate) mod prefix;
pub(crate) mod queue;
mod replay;
mod resume;
mod select;
mod setbacks;
#[cfg(test)]
mod simulation;
mod stored;
mod target;
#[cfg(test)]
mod tests;
mod unmatched;

pub(crate) use blame::FailingClients;
pub(crate) use constraints::check_trust;
pub(crate) use context::{Current, Dispatcher, Follower};
pub use explain::explain;
pub(crate) use in_flight::InFlight;
pub(crate) use metrics::{EarlierLeg, RequestMetrics};
pub(crate) use named::peer_in_path;
pub(crate) use peer::forward;
pub(crate) use plan::dispatch_by_rules;
pub use replay::{Arrived, News, Routed, VirtualHead, VirtualWorker};
pub(crate) use resume::dispatch;
pub(crate) use stored::Background;
pub(crate) use target::Target;
