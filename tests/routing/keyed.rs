//! A head with one API key, whose ID is fixed.

use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Node, Setup};

pub(crate) const KEY: &str = "sk-otela-test";
const KEY_SHA256: &str = "a697f9b90d9b51312ca2a313f6ae84a321c9aca494176be05f9bdd254e83d41d";
pub(crate) const WALLET: &str = "AKnL4NNf3DGWZJS6cPknBuEGnVsV4A4m5tgebLHaRSZ9";

/// The head, and its file of keys.
pub(crate) fn start(setup: Setup) -> (Node, NamedTempFile) {
    let key = json!({
        "id": "k1", "name": "app", "sha256": KEY_SHA256, "created": "2026-01-01T00:00:00Z", "wallet": WALLET,
    });
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"version": 1, "keys": [key]}).to_string()).unwrap();
    let setup = setup.set("security.api_keys_file", file.path().display());
    (setup.start(), file)
}
