//! API keys, made as an operator makes them.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Home, Node, Process, Request, Setup, otela_in, wait_until};

/// Makes a key in a config folder. `arguments` start with its name.
#[track_caller]
pub(crate) fn create_key_in(folder: &Path, arguments: &str) -> String {
    let line = format!("keys create --name {arguments}");
    key_in(&Process::run(&mut otela_in(folder, &line))).to_owned()
}

/// The key that a command has printed.
#[track_caller]
pub(crate) fn key_in(output: &str) -> &str {
    let key = output.lines().find(|line| line.starts_with("sk-otela-"));
    key.unwrap()
}

/// Makes a key in `node`'s config folder, and uses it once.
#[track_caller]
pub(crate) fn create_key(node: &Node, arguments: &str) -> String {
    let key = create_key_in(node.dir.path(), arguments);
    wait_until("the node has read the key", || {
        let status = |key| status(node, Request::get("/v1/models"), key);
        status("no-key") == 401 && status(&key) == 200
    });
    key
}

/// Removes the file of keys and the store from a config folder whose node has stopped.
pub(crate) fn lose_keys(folder: &Path) {
    for name in ["api-keys.json", "store.db", "store.db-wal", "store.db-shm"] {
        let _ = std::fs::remove_file(folder.join(name));
    }
}

/// A config folder with a file of keys, for several nodes to share.
pub(crate) struct Keys(pub(crate) TempDir);

impl Keys {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.0.path().join("api-keys.json")
    }

    /// Runs `otela keys`.
    pub(crate) fn run(&self, arguments: &str) -> String {
        self.0.run(&format!("keys {arguments}"))
    }

    /// `arguments` start with its name.
    pub(crate) fn create(&self, arguments: &str) -> String {
        create_key_in(self.0.path(), arguments)
    }

    pub(crate) fn guarding(&self, setup: Setup) -> Setup {
        setup.set("security.api_keys_file", self.file().display())
    }
}

/// The status that `node` gives `request` with this key.
pub(crate) fn status(node: &Node, request: Request, key: &str) -> u16 {
    node.send(&request.bearer(key)).status
}
