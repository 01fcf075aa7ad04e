//! Plain data that passes through the node, and its readers. Nothing here does I/O.

pub(crate) mod events;
