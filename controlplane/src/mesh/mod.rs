//! The libp2p mesh: whom this node connects to, by which path, and what the data plane is told.
//!
//! One task, the [`Driver`], owns the swarm and all state. Each connection carries one session,
//! for heartbeats and the table, and any number of link and query streams.

mod backlog;
mod behaviour;
mod clock;
mod connections;
mod dialer;
mod drain;
mod driver;
mod events;
mod explain;
mod gate;
mod limits;
mod link;
mod listen;
mod muxer;
mod names;
mod nested;
mod observe;
mod prune;
mod queries;
mod quic;
mod read_to_end;
mod readiness;
mod refresh;
mod reservations;
mod resolve;
mod session;
mod streams;
mod survey;
mod targets;
#[cfg(test)]
mod tests;
mod transport;
mod view;

pub(crate) use driver::Driver;
pub use listen::StartError;
