//! Requests through real heads and workers on loopback, seen only from outside.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

#[path = "../support/mod.rs"]
mod support;

mod bodies;
mod candidates;
mod descriptors;
mod headers;
mod http;
mod limits;
mod observing;
mod policies;
mod real;
mod retries;
mod routes;
mod services;
mod shutdown;
mod standards;
mod streams;
