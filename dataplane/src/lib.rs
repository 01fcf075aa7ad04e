//! The data plane of otela: HTTP, routing and links, on one thread per core.
//!
//! A request enters in `client`, is given a worker by `route` and `policy`, crosses a `link`, and
//! reaches its engine through `engine`. `relay` passes the reply back. Cores share nothing but the
//! snapshot and a few atomic counters.

mod access_log;
mod allowance;
mod body;
mod buf;
mod caps;
mod client;
mod config;
mod dispatch;
mod engine;
mod fault;
mod file;
#[cfg(test)]
mod fuzz;
mod guard;
mod http;
mod https;
mod link;
mod listen;
mod memo;
mod message;
mod plane;
mod policy;
mod prefix;
mod queue;
mod relay;
mod replay;
mod responses;
mod route;
mod rt;
mod scan;
mod shard;
mod telemetry;
#[cfg(test)]
mod testing;
mod upkeep;
mod worker;

pub use config::{Config, Driver, Limits, LinkTransport};
pub use guard::{AccessPolicy, ApiKey, Guarding, KEY_PREFIX, Keyring, RateLimit};
pub use https::TlsFiles;
pub use plane::{DataPlane, StartError};
pub use policy::{load_plugin, policy_names};
#[doc(hidden)]
pub use replay::{Arrived, Routed, VirtualHead, VirtualWorker};
pub use route::{EngineRoutes, explain};
pub use telemetry::{Ebpf, Monitor, MonitorError};
