//! Connections in: HTTP/1, HTTP/2, HTTPS and links, and their caps. Every request passes `admit`.

mod accept;
mod admit;
mod caps;
mod connections;
mod context;
mod http1;
mod http2;
mod https;
mod link;
mod patience;
mod rejection;

pub(crate) use accept::accept_until;
pub(crate) use caps::Caps;
pub(crate) use connections::Connections;
pub(crate) use context::Ingress;
pub(crate) use https::Https;
pub use https::TlsFiles;
pub(crate) use link::take_handover;
