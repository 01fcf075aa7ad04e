//! Files that a person has named, and how many a process may have open.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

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

/// How many descriptors the process may have open.
pub fn file_limit() -> usize {
    let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    soft.try_into().unwrap_or(usize::MAX)
}

/// Raises that limit, for children too. Each stream holds a socket, and the usual limit is 1,024.
pub fn raise_file_limit() -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // Containers may allow a billion, and some programs close every descriptor up to the limit.
    let wanted = hard.min(1 << 20);
    if soft < wanted {
        setrlimit(Resource::RLIMIT_NOFILE, wanted, hard)?;
    }
    Ok(())
}
