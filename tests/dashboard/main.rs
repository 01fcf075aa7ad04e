//! What people see of a mesh: the dashboard in a real browser, `otela status`, and the route behind both.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod browser;
mod crowd;
mod overview;
mod page;
mod proxy;
mod status;
#[path = "../support/mod.rs"]
mod support;
