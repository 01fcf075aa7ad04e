//! A worker's end of links: whether one is taken, and the requests that arrive on it.

mod accept;
mod requests;

pub(crate) use accept::take_handover;
pub(super) use accept::{spawn_accepted, spawn_dialled_back};
