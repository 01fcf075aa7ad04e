//! Plain data that passes through the node, and its readers. Nothing here does I/O.

mod completed;
pub(crate) mod events;

pub(crate) use completed::{Completed, Dispatched};
