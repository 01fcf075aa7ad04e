//! Per-peer telemetry, from eBPF and from `TCP_INFO`.
//!
//! Tests that load programs need root, cgroup2, iproute2, nftables and setpriv. Each attaches them
//! to a cgroup of its own, and keeps its traffic on loopback or in its own network namespaces.

mod attaching;
mod cgroup;
mod figures;
mod loss;
mod paths;
mod units;
