//! Real processes on this machine, as `overhead`, `mesh`, `wan` and `chaos` start, watch and ask them.

mod client;
mod cores;
mod node;
mod process;
mod secrets;

pub(crate) use client::{Client, retry, until};
pub(crate) use cores::{Cores, pin, set_of};
pub(crate) use node::{
    FREE_PORTS, WITHOUT_KEYS, head_addrs, node_command, peer_id, serving, version,
};
pub(crate) use process::{Process, START_TIME};
pub(crate) use secrets::MESH_SECRET;
