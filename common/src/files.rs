//! Files that a person has named.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A shell leaves the `~` in `--config=~/cfg.yaml` alone.
pub fn expand_tilde(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The whole file, which may turn out to be a device that never ends.
pub fn read_up_to(mebibytes: u64, path: &Path) -> io::Result<Vec<u8>> {
    let (most, mut bytes) = (mebibytes << 20, Vec::new());
    if File::open(path)?.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let message = format!("it is over {mebibytes} MiB; is it the right file?");
        return Err(io::Error::other(message));
    }
    Ok(bytes)
}
