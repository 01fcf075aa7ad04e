//! How a node's small files are read, made and replaced.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, bail};
pub(crate) use otela_common::expand_tilde;

/// The bytes of a small file, or `None` if it does not exist.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    read_up_to(1, path)
}

pub(crate) fn read_up_to(mebibytes: u64, path: &Path) -> Result<Option<Vec<u8>>> {
    match otela_common::read_up_to(mebibytes, path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => bail!("cannot read {}: {error}", path.display()),
        Ok(bytes) => Ok(Some(bytes)),
    }
}

/// For a file that may be absent, and is: an editor's name for it would otherwise be passed over.
pub(crate) fn refuse_misnamed(path: &Path) -> Result<()> {
    let mut alike = vec![path.with_added_extension("txt")];
    if path.extension().is_some_and(|it| it == "yaml") {
        alike.push(path.with_extension("yml"));
    }
    match alike.iter().find(|other| other.exists()) {
        Some(other) => {
            let (other, path) = (other.display(), path.display());
            bail!("{other} is not read; rename it to {path}, or move it away")
        }
        None => Ok(()),
    }
}

pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let decoded = read(path)?.map(|bytes| otela_common::decode_text(&bytes));
    decoded.transpose().context(path.display().to_string())
}

/// Makes a file that only its owner can read, whole or not at all, and its folders likewise.
/// `false` means that one was there already, which is left alone: nodes may share a home folder.
pub(crate) fn create_private(path: &Path, bytes: &[u8]) -> Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let create = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path).map_err(|error| error.error)
    };
    match create() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => Ok(false),
        Err(error) => bail!(
            "cannot create {}: {error}; name a folder that you can write (for a node, with \
             --config-dir)",
            path.display()
        ),
    }
}

/// Replaces a file whole or not at all, and keeps its owner and mode.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|it| !it.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    if let (Ok(old), made) = (path.metadata(), new.as_file().metadata()?) {
        if (old.uid(), old.gid()) != (made.uid(), made.gid()) {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        new.as_file()
            .set_permissions(Permissions::from_mode(old.mode()))?;
    }
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    // A revocation must outlast a power cut.
    File::open(folder)?.sync_all()
}

pub(crate) fn warn_if_exposed(path: &Path) {
    let mode = path.metadata().map_or(0, |file| file.permissions().mode());
    if mode & 0o004 != 0 {
        let path = path.display();
        tracing::warn!("Every user of this machine can read {path}; run chmod 600 on it");
    }
}
