//! What gets installed: help, completions, packages, and the files in `deploy/`.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the mesh's tests use the rest")]
#[path = "../mesh/network.rs"]
mod network;
#[allow(dead_code, reason = "the mesh's tests use the rest")]
#[path = "../mesh/sites.rs"]
mod sites;

mod containers;
mod files;
mod help;
mod https;
mod kubernetes;
mod packages;
mod two_heads;
mod units;

const OTELA: &str = env!("CARGO_BIN_EXE_otela");
const FLEET: &str = env!("CARGO_BIN_EXE_otela-fleet");
