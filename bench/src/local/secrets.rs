//! The secrets of the nodes that this process starts. They are new for each run, and never stored.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub(crate) static MESH_SECRET: LazyLock<String> = LazyLock::new(random);
pub(super) static ADMIN_TOKEN: LazyLock<String> = LazyLock::new(random);

fn random() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("Linux gives random bytes");
    URL_SAFE_NO_PAD.encode(bytes)
}
