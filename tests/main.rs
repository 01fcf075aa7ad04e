//! The end-to-end tests, as one binary. A folder's name selects its tests:
//! `cargo test --workspace --test e2e routing::`.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod support;

mod api;
mod bench;
mod cli;
mod dashboard;
mod defaults;
mod engines;
mod fleet;
mod guides;
mod install;
mod layers;
mod manual;
mod mesh;
mod observe;
mod operating;
mod promises;
mod resume;
mod routing;
mod scheduling;
mod security;
mod teams;
mod telemetry;
