//! Real control planes on loopback, whose data plane is the test.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod api;
mod client;
mod engine;
mod harness;
mod mesh;
