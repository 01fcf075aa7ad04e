//! What the threads share: the snapshot, the limits, the owners of stored responses, and the drain.

mod cache;
mod context;
mod drain;
mod limits;
mod owners;

pub(crate) use cache::AtomicCache;
pub(crate) use context::{State, TABLE_CHECK_INTERVAL, TABLE_PATIENCE, Work};
pub(crate) use drain::Drain;
pub use limits::Limits;
pub(crate) use owners::{Owner, Owners};
