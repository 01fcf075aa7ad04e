//! The mesh on real networks: firewalls, NAT, relays, partitions, and heads that come and go.
//!
//! Tests that build networks need root, iproute2 and nftables. Their traffic stays inside
//! network namespaces of their own, which have no route to this machine.

mod clocks;
mod heads;
pub(crate) mod hidden;
mod joining;
mod links;
mod liveness;
mod relay_drain;
mod relays;
mod stall;
mod topologies;
