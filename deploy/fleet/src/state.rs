//! The little that is remembered on the operator's machine between runs.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    value: T,
}

/// One JSON file under `$XDG_STATE_HOME/otela-fleet`.
pub(crate) struct StateFile {
    folder: PathBuf,
    path: PathBuf,
}

impl StateFile {
    pub(crate) fn named(name: &str) -> Self {
        let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let usual = || {
            std::env::home_dir()
                .unwrap_or_default()
                .join(".local/state")
        };
        let base = given
            .filter(|path| path.is_absolute())
            .unwrap_or_else(usual);
        let folder = base.join("otela-fleet");
        let path = folder.join(format!("{name}.json"));
        Self { folder, path }
    }

    pub(crate) fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::io(&self.path))?,
        };
        let path = self.path.display();
        let damaged = |cause| Error::Usage(format!("{path} is damaged ({cause}); remove it"));
        // The version comes first, since a later one may hold anything.
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version != VERSION {
            return Err(Error::Usage(format!(
                "{path} has format version {version}, and this release reads version {VERSION}; \
                 upgrade otela-fleet"
            )));
        }
        let Stored { value, .. } = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(Some(value))
    }

    /// Changes the stored value, losing no change by another thread or process.
    pub(crate) fn update<T: Serialize + DeserializeOwned + Default>(
        &self,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let (lock, path) = self.open_beside("lock")?;
        lock.lock().map_err(Error::io(path))?;
        let mut value = self.load()?.unwrap_or_default();
        change(&mut value);
        self.save(&value)
    }

    fn save(&self, value: &impl Serialize) -> Result<()> {
        let version = VERSION;
        let write = || {
            std::fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&Stored { version, value })?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().map_err(Error::io(&self.path))
    }

    /// A claim that lasts as long as the returned file, or `None` if another process has it.
    pub(crate) fn try_claim(&self) -> Result<Option<File>> {
        let (file, path) = self.open_beside("claim")?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::Io { path, cause }),
        }
    }

    fn open_beside(&self, extension: &str) -> Result<(File, PathBuf)> {
        let path = self.path.with_extension(extension);
        let file = std::fs::create_dir_all(&self.folder).and_then(|()| File::create(&path));
        Ok((file.map_err(Error::io(&path))?, path))
    }
}
