//! How a running node follows the file of API keys.
//!
//! The node holds a shared lock on the version of the file that it has read, or on the folder while
//! there is none. A command that has replaced the file waits for that lock, so a new key works, and
//! a revoked one fails, as soon as the command returns.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use otela_common::tenants::Tenants;
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use super::key_file::{self, KeyFile};
use crate::files;
use crate::home::Home;
use crate::settings::Settings;

const RELOAD_CHECK: Duration = Duration::from_millis(250);
/// How long a command waits for the nodes, one of which may be stopped.
const PATIENCE: Duration = Duration::from_secs(2);

/// Changes when a file does, however it is written.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The file as it is now, or its folder if it does not exist.
pub(super) struct Version(File);

impl Version {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let folder = || File::open(std::path::absolute(path).ok()?.parent()?).ok();
        File::open(path).ok().or_else(folder).map(Self)
    }

    fn hold(path: &Path) -> Option<Self> {
        Self::of(path).filter(|version| version.0.try_lock_shared().is_ok())
    }

    /// Returns once no node uses this version.
    pub(super) fn wait_until_unused(self) {
        let give_up = Instant::now() + PATIENCE;
        while matches!(self.0.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < give_up
        {
            std::thread::sleep(RELOAD_CHECK / 25);
        }
    }
}

/// An empty file which says that there have been keys, so that losing theirs opens nothing.
fn mark_of(path: &Path) -> PathBuf {
    path.with_added_extension("used")
}

pub(crate) struct KeyWatch {
    pub(crate) path: PathBuf,
    tenants: Tenants,
    seen: Stamp,
    held: Option<Version>,
    is_marked: bool,
}

impl KeyWatch {
    /// The usual file may come later, but one that the settings name must exist.
    pub(super) fn open(
        settings: &Settings,
        home: &Home,
        tenants: &Tenants,
    ) -> Result<Option<Self>> {
        let named = settings.api_keys_file.as_ref().map(files::expand_tilde);
        let Some(path) = named.clone().or_else(|| home.api_keys_file().ok()) else {
            return Ok(None);
        };
        let watch = Self {
            seen: stamp(&path),
            held: Version::hold(&path),
            tenants: tenants.clone(),
            // The settings are mark enough.
            is_marked: named.is_some() || mark_of(&path).exists(),
            path,
        };
        match named.is_some() || watch.path.symlink_metadata().is_ok() {
            true => watch.reload()?,
            false if watch.is_marked => {
                files::refuse_misnamed(&watch.path)?;
                tenants.enforce();
                warn!(
                    "{} is lost, so only the admin is served. Restore it, or make new keys; to go \
                     without keys, remove {}",
                    watch.path.display(),
                    mark_of(&watch.path).display()
                );
            }
            false => files::refuse_misnamed(&watch.path)?,
        }
        Ok(Some(watch))
    }

    fn reload(&self) -> Result<()> {
        let name = self.path.display();
        let file = KeyFile::read(&self.path)?.with_context(|| key_file::missing(&self.path));
        let keys = file?.live_keys()?;
        let count = keys.len();
        self.tenants.replace_keys(keys);
        info!("API keys in use: {count}, from {name}");
        Ok(())
    }

    /// A file that is copied over, or written to a full disk, is empty for a while.
    fn reload_changed(&self) -> Result<()> {
        // Whoever made the file meant to close the node, even if it cannot be read.
        self.tenants.enforce();
        let name = self.path.display();
        ensure!(!matches!(self.seen, Some((_, 0, ..))), "{name} is empty");
        self.reload()
    }

    /// Takes up a change of the file, if there is one.
    pub(crate) fn look(&mut self) {
        let now = stamp(&self.path);
        let has_changed = std::mem::replace(&mut self.seen, now) != now;
        if now.is_some()
            && !std::mem::replace(&mut self.is_marked, true)
            && let Err(cause) = files::create_private(&mark_of(&self.path), b"")
        {
            // Nor can the file of keys be removed from a folder that is read-only.
            tracing::debug!("{cause:#}");
        }
        if has_changed || self.held.is_none() {
            let next = Version::hold(&self.path);
            if has_changed && let Err(cause) = self.reload_changed() {
                error!("Keeping the API keys as they were: {cause:#}");
            }
            self.held = next;
        }
    }

    /// A slow file system holds up a blocking thread, and no more.
    pub(crate) async fn follow(mut self, mut hangups: Signal) {
        loop {
            let looking = tokio::task::spawn_blocking(move || {
                self.look();
                self
            });
            let Ok(watch) = looking.await else { return };
            self = watch;
            // A file that is there is read at a SIGHUP, even if it looks unchanged.
            if let Ok(Some(())) = tokio::time::timeout(RELOAD_CHECK, hangups.recv()).await {
                self.seen = None;
            }
        }
    }
}
