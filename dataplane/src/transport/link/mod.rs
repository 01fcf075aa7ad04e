//! Links: many requests between one dispatcher thread and one worker, over one TLS connection.
//!
//! `frame`, `session` and `liveness` are the protocol, without I/O. `driver` runs a session over a
//! socket, `pool`, `dial` and `dial_back` open links, and `vet` stands between a worker's replies
//! and the client.

mod dial;
mod dial_back;
mod driver;
mod following;
mod frame;
#[cfg(test)]
pub(crate) mod fuzz;
mod liveness;
mod patch;
mod pool;
#[cfg(test)]
mod promises;

mod session;
mod stream;
mod subscription;
#[cfg(test)]
mod tests;
mod tls;
mod vet;

pub use dial::LinkTransport;
pub(crate) use dial::{DIAL_TIMEOUT, Dialer, MAX_ADDRESSES};
pub(crate) use dial_back::{DialBackTurn, is_dial_back, pass_to_asker, take_dialled_back};
pub(crate) use driver::{LinkEvent, refuse, run};
pub(crate) use frame::{RefusalReason, SendOptions, Wish};
pub(crate) use pool::Links;
pub(crate) use session::{Omen, Opened, Role, Session};
pub(crate) use stream::Stream;
pub(crate) use tls::{Tls, Wire, handshake};
