//! What the end-to-end tests share: real `otela` processes, a mock engine and a raw HTTP client.
//!
//! A helper that cannot do its job panics, and each process prints its log when a test fails.

mod access_log;
mod authority;
pub(crate) mod browser;
pub(crate) mod checks;
mod client;
mod engine;
mod home;
mod http2;
mod keys;
mod llama;
mod load;
pub(crate) mod network;
mod node;
mod ollama;
pub(crate) mod outside;
mod postgres;
mod process;
mod proxies;
pub(crate) mod rogue;
mod sim;
pub(crate) mod sites;
mod wire;
mod worker;

use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) use authority::Authority;
pub(crate) use client::{Connection, Request, Response, connect_from, has_input};
pub(crate) use engine::{Call, Engine, SWITCHING};
pub(crate) use home::Home;
pub(crate) use http2::{Http2, reset_reason, stay_on_http1, uses_http2};
pub(crate) use keys::{Keys, create_key, create_key_in, key_in, lose_keys, status};
pub(crate) use llama::{add_llama_worker, installed, llama_server, python};
pub(crate) use load::Load;
pub(crate) use node::{ADMIN_TOKEN, MESH_SECRET, Node, Setup, in_turn, otela, otela_in};
pub(crate) use ollama::Ollama;
pub(crate) use postgres::{DATABASE_PASSWORD, Postgres, sql};
pub(crate) use process::{Process, proc_field, process_state, write_script};
pub(crate) use proxies::{Proxy, haproxy, nginx, nginx_before};
pub(crate) use sim::Sim;
pub(crate) use wire::{Message, patient};
pub(crate) use worker::{Stream, Worker, calls, next_call, script_all};

/// How long anything may take before it counts as never happening. Long, for busy machines.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const NO_MATCH: &str = "No provider found for the requested service.";

/// One field of each object in a list.
#[track_caller]
pub(crate) fn column(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap();
    rows.iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Polls until `probe` gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, what, probe)
}

#[track_caller]
fn poll<T>(time: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + time;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_until_within(PATIENCE, what, condition);
}

#[track_caller]
pub(crate) fn wait_until_within(time: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(time, what, || condition().then_some(()));
}

/// A loopback port that was free a moment ago, for programs that cannot pick their own.
///
/// It lies below the kernel's ephemeral range, so no `--port 0` or outgoing connection takes it.
pub(crate) fn free_port() -> u16 {
    wait_for("a free port", || {
        let port = fastrand::u16(10_000..30_000);
        TcpListener::bind(("127.0.0.1", port)).ok().map(|_| port)
    })
}

/// `len` bytes that do not compress, the same on every call.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    // A prime period, so that a lost or repeated buffer of any usual size shows.
    let mut block = vec![0; 65_521];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(block.len()));
    bytes.truncate(len);
    bytes
}
