//! Per-peer telemetry, from eBPF and from `TCP_INFO`.
//!
//! Tests that load programs need root, cgroup2, iproute2, nftables and setpriv. Each attaches them
//! to a cgroup of its own, and keeps its traffic on loopback or in its own network namespaces.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

#[path = "../mesh/network.rs"]
#[allow(dead_code, reason = "the mesh's tests use the rest")]
mod network;
#[path = "../mesh/sites.rs"]
#[allow(dead_code, reason = "the mesh's tests use the rest")]
mod sites;
#[path = "../support/mod.rs"]
mod support;

mod attaching;
mod cgroup;
mod figures;
mod loss;
mod paths;
