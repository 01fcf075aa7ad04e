//! Connections in: HTTP/1, HTTPS and links, and the caps on them. Every request passes `admit`.

mod accept;
mod admit;
mod caps;
mod connections;
mod context;
mod http1;
mod https;
mod link;
mod rejection;

pub(crate) use accept::accept_until;
pub(crate) use caps::Caps;
pub(crate) use connections::Connections;
pub(crate) use context::Ingress;
pub use https::TlsFiles;
pub(crate) use https::{Https, HttpsError};
pub(crate) use link::take_handover;
