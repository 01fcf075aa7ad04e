//! API keys, made as an operator makes them.

use std::path::Path;

use super::{Node, Process, Request, otela_in, wait_until};

/// Makes a key in a config folder. `arguments` start with its name.
#[track_caller]
pub(crate) fn create_key_in(folder: &Path, arguments: &str) -> String {
    let output = Process::run(&mut otela_in(
        folder,
        &format!("keys create --name {arguments}"),
    ));
    let key = output.lines().find(|line| line.starts_with("sk-otela-"));
    key.unwrap().to_owned()
}

/// Makes a key in `node`'s config folder, and uses it once.
#[track_caller]
pub(crate) fn create_key(node: &Node, arguments: &str) -> String {
    let key = create_key_in(node.dir.path(), arguments);
    wait_until("the node has read the key", || {
        let status = |key| node.send(&Request::get("/v1/models").bearer(key)).status;
        status("no-key") == 401 && status(&key) == 200
    });
    key
}
