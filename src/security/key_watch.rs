//! How a running node follows the file of API keys. A head passes it on to its store.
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
use otela_controlplane::store::{FileKeys, Location, Store};
use tokio::runtime::Handle;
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
    /// On a head, once it is open.
    pub(super) store: Option<Store>,
    seen: Stamp,
    held: Option<Version>,
    is_marked: bool,
}

impl KeyWatch {
    /// The usual file may come later, but one that the settings name must exist. If there is to be
    /// a store, the keys are returned for it, and are not put in force.
    pub(super) fn open(
        settings: &Settings,
        home: &Home,
        tenants: &Tenants,
        store: Option<&Location>,
    ) -> Result<Option<(Self, FileKeys)>> {
        let Ok(path) = key_file::path(settings, home) else {
            return Ok(None);
        };
        let is_named = settings.api_keys_file.is_some();
        let watch = Self {
            seen: stamp(&path),
            held: Version::hold(&path),
            tenants: tenants.clone(),
            store: None,
            // The settings are mark enough.
            is_marked: is_named || mark_of(&path).exists(),
            path,
        };
        let (name, mut file) = (watch.path.display(), None);
        match is_named || watch.path.symlink_metadata().is_ok() {
            true if store.is_some() => file = Some(watch.read()?),
            true => watch.reload(watch.read()?)?,
            false => {
                files::refuse_misnamed(&watch.path)?;
                if watch.is_marked && !store.is_some_and(Location::exists) {
                    warn!(
                        "There were keys, but {name} is lost and there is no store, so only the admin \
                         is served. Restore them, or make new keys; to go without keys, remove {}",
                        mark_of(&watch.path).display()
                    );
                }
            }
        }
        if watch.is_marked || file.is_some() {
            tenants.enforce();
        }
        let keys = KeyFile::for_store(file, &watch.path)?;
        Ok(Some((watch, keys)))
    }

    fn read(&self) -> Result<KeyFile> {
        KeyFile::read(&self.path)?.with_context(|| key_file::missing(&self.path))
    }

    /// With a store, it must run on one of tokio's blocking threads.
    fn reload(&self, file: KeyFile) -> Result<()> {
        match &self.store {
            Some(store) => {
                let keys = KeyFile::for_store(Some(file), &self.path)?;
                Handle::current().block_on(store.import(keys))?;
            }
            None => self.tenants.replace_keys(file.live_keys()?),
        }
        let (count, name) = (self.tenants.key_count(), self.path.display());
        info!("API keys in use: {count}, after reading {name}");
        Ok(())
    }

    /// A file that is copied over, or written to a full disk, is empty for a while.
    fn reload_changed(&self) -> Result<()> {
        let file = self.read();
        // Clients of an open node may already send these keys, so they cannot wait for the store.
        if let Ok(Ok(keys)) = file.as_ref().map(KeyFile::live_keys)
            && !self.tenants.is_in_force()
        {
            self.tenants.put_keys(keys);
        }
        // Whoever made the file meant to close the node, even if it cannot be read.
        self.tenants.enforce();
        let file = file?;
        ensure!(!file.is_blank, "{} is empty", self.path.display());
        self.reload(file)
    }

    /// Takes up a change of the file, if there is one.
    pub(crate) fn look(&mut self) {
        let now = stamp(&self.path);
        let has_changed = std::mem::replace(&mut self.seen, now) != now;
        if (now.is_some() || self.store.as_ref().is_some_and(Store::has_keys))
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
