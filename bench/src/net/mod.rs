//! Several hosts on this machine: network namespaces, and a long, lossy path between two of them.

mod line;
mod namespace;
mod path;
mod tun;

pub(crate) use line::{Distance, Shape, bandwidth, round_trip, share};
pub use namespace::Namespace;
pub(crate) use path::{FAR, LOGIN_NODE, NEAR, Packets, Path, Port};
