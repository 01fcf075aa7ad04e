//! Hosts, paths and signs of life: what the mesh shares with the modules that read its status.

mod hosts;
mod path;
mod pulse;

pub(crate) use hosts::{Host, Permits, is_ordinary};
pub(crate) use path::{Listening, Path};
pub(crate) use pulse::Pulse;
