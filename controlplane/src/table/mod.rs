//! The node table: a map from peer ID to the highest version of that peer's signed record.
//!
//! Everything here is pure. [`Replica`] takes messages and the time, and yields messages.

mod annex;
mod budget;
#[cfg(test)]
pub(crate) mod fuzz;
mod lease;
mod own;
mod profile;
mod record;
mod replica;
mod rows;
mod session;
mod standing;
mod store;
mod transfer;
mod wire;

#[cfg(test)]
mod tests;

pub(crate) use annex::{MAX_ANNEX_BYTES, MAX_ANNEX_GROUPS};
pub(crate) use lease::LEASE;
pub(crate) use profile::Profile;
pub(crate) use record::{Record, RecordTooLarge, ServiceRecord};
pub(crate) use replica::{Fault, Replica};
pub(crate) use rows::{Known, Listing};
pub(crate) use session::SessionId;
pub(crate) use standing::Standings;
pub(crate) use wire::{Frame, MAX_FRAME_BYTES, Message};
