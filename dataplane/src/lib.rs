//! The data plane of otela: HTTP, routing and links, on one thread per core.
//!
//! It is built in layers, and each imports only those after it: `node`, `ingress`, `serve`,
//! `dispatch`, `worker`, `auth`, `transport`, `state`, `message` and `rt`. `docs/architecture.md`
//! follows a request through them. Cores share nothing but the snapshot and a few atomic counters.

mod auth;
mod dispatch;
#[cfg(test)]
mod fuzz;
mod ingress;
mod message;
mod node;
mod rt;
mod serve;
mod state;
#[cfg(test)]
mod testing;
mod transport;
mod worker;

pub use auth::{AccessPolicy, AuthConfig, EngineRoutes};
pub use dispatch::explain;
pub use dispatch::policy::{load_plugin, policy_names};
#[doc(hidden)]
pub use dispatch::{Arrived, News, Routed, VirtualHead, VirtualWorker};
pub use ingress::TlsFiles;
pub use message::marks::PrefixKey;
pub use node::{Config, DataPlane, StartError};
pub use rt::Driver;
pub use state::Limits;
pub use transport::link::LinkTransport;
pub use transport::telemetry::{Ebpf, Monitor, MonitorError};
