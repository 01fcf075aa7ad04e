//! The control plane of otela: the libp2p mesh, the node table, service health and the API.
//!
//! [`start`] runs it on the caller's tokio runtime. It tells the data plane what it learns through
//! a [`ControlSide`](otela_common::ControlSide), and binds no HTTP port of its own.

pub mod api;
mod bootstrap;
mod config;
mod engine;
pub mod fetch;
mod flow;
#[cfg(test)]
mod fuzz;
mod ingest;
mod local;
mod machine;
mod mesh;
mod metrics;
mod monitor;
mod net;
mod node;
mod plane;
mod probe;
mod query;
mod security;
pub mod store;
mod sync;
mod table;
mod tokens;

pub use bootstrap::SAME_KEY;
pub use config::{
    BootstrapError, BootstrapSource, Config, MetricsConfig, Mode, Reachability, Role, ServiceConfig,
};
pub use ingest::Ingest;
pub use mesh::StartError;
pub use plane::{ControlPlane, start};
pub use security::{BuildAttestation, Security, public_key};
