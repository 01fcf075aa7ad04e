//! Looking at a mesh: metrics, the shipped dashboard and alerts, system figures, probes and OpenAPI.
//!
//! The ignored tests need `.ci/install/observe`, or root. Those with root keep their traffic inside network
//! namespaces of their own, which have no route to this machine.

mod aggregation;
mod metrics;
mod monitoring;
mod openapi;
mod probes;
mod promises;
mod system;

use std::path::PathBuf;

use crate::support::Request;

const TOKEN: &str = "the-admin-token-of-this-test";

fn as_admin(request: Request) -> Request {
    request.header("Authorization", &format!("Bearer {TOKEN}"))
}

/// A program that `.ci/install/observe` put in place.
fn tool(name: &str) -> PathBuf {
    let home = || std::env::home_dir().unwrap().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let path = cache.join("otela-ci").join(name);
    assert!(
        path.exists(),
        "{path:?} is missing: run .ci/install/observe"
    );
    path
}
