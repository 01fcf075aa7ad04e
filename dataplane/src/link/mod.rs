//! Links: many requests between one dispatcher thread and one worker, over one TLS connection.
//!
//! `frame`, `session` and `liveness` are the protocol, without I/O. `driver` runs a session over a
//! socket, `pool` and `dial` open links, `accept` takes them, and `requests` serves them. `vet`
//! stands between a worker's replies and the client.

mod accept;
mod dial;
mod driver;
mod frame;
#[cfg(test)]
pub(crate) mod fuzz;
mod liveness;
mod pool;
#[cfg(test)]
mod promises;
mod requests;
mod session;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod vet;

pub(crate) use accept::{is_dial_back, spawn_accepted, spawn_dialled_back, take_handover};
pub(crate) use frame::Terms;
pub(crate) use pool::{Links, to_peer};
pub(crate) use session::Session;
pub(crate) use stream::Stream;
pub(crate) use tls::Tls;
