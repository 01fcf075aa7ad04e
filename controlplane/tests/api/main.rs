//! The operator's API of real control planes, called as the data plane calls it.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod authority;
mod client;
#[allow(dead_code, reason = "the mesh tests use the rest")]
#[path = "../mesh/engine.rs"]
mod engine;
#[allow(dead_code, reason = "the mesh tests use the rest")]
#[path = "../mesh/harness.rs"]
mod harness;
mod observing;
mod own;
mod registering;
mod routing;
