//! Looking at a mesh: metrics, the shipped dashboard and alerts, system figures, probes and OpenAPI.
//!
//! The ignored tests need `.ci/install/observe`, or root. Those with root keep their traffic inside network
//! namespaces of their own, which have no route to this machine.

pub(crate) mod aggregation;
mod metrics;
mod monitoring;
pub(crate) mod openapi;
mod probes;
mod promises;
mod schema;
mod system;
