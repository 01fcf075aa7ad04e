//! The libp2p mesh: whom this node connects to, by which path, and what the data plane is told.
//!
//! One task, the [`Driver`], owns the swarm and these parts, each of which has its own state.
//!
//! | Part | Job |
//! |---|---|
//! | `dialling` | Connects to the peers that this node should have. |
//! | `connections` | Holds the open connections, and the link and query streams on them. |
//! | `sessions` | Keeps the table in step, over one session on each connection. |
//! | `liveness` | Notices peers that never speak, and this node's own stalls. |
//! | `reservations` | Keeps this node reachable through relays. |
//! | `drain` | Follows the circuits that this node relays, and moves out of those that end. |
//! | `publisher` | Tells the data plane and the API. |

mod backlog;
mod base_record;
mod behaviour;
mod clock;
mod connections;
mod dialer;
mod dialling;
mod drain;
mod driver;
mod explain;
mod gate;
mod limits;
mod link;
mod listen;
mod liveness;
mod muxer;
mod names;
mod nested;
mod observe;
mod pace;
mod pruning;
mod publisher;
mod quic;
mod read_to_end;
mod readiness;
mod reservations;
mod resolve;
mod session;
mod sessions;
mod streams;
mod survey;
mod targets;
#[cfg(test)]
mod tests;
mod transport;
mod view;

pub(crate) use driver::Driver;
pub use listen::StartError;
