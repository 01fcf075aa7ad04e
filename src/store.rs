//! Where the settings put the store, and whether a node opens it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use otela_controlplane::store::Location;
use rustix::fs::{Access, access, statfs};
use tracing::warn;

use crate::files::expand_tilde;
use crate::home::Home;
use crate::settings::{Loaded, Settings};

/// What `statfs` says of NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS and SMB2.
const NETWORK_FILE_SYSTEMS: [u32; 7] = [
    0x6969,
    0x0BD0_0BD0,
    0x4750_4653,
    0x1983_0326,
    0x00C3_6400,
    0xFF53_4D42,
    0xFE53_4D42,
];

/// Nodes on several machines may share such a folder, and SQLite's log cannot be shared so.
fn is_on_a_network(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|it| NETWORK_FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

pub(crate) fn location(settings: &Settings, home: &Home) -> Location {
    let named = settings.store_dir.as_ref().map(expand_tilde);
    Location {
        url: settings.store_url.as_ref().map(|url| url.0.clone()),
        folder: named.or_else(|| home.folder().ok()),
    }
}

/// `None` for a node that joins another's mesh, and for a head that has nowhere to keep a store.
/// It writes nothing.
pub(crate) fn location_for_node(loaded: &Loaded, home: &Home) -> Result<Option<Location>> {
    let settings = &loaded.settings;
    let mut location = location(settings, home);
    if !loaded.leads_a_mesh() {
        if location.url.is_some() {
            warn!("store.url has no effect on a worker or a relay");
        }
        return Ok(None);
    }
    let folder = location
        .folder
        .as_ref()
        .and_then(|it| std::path::absolute(it).ok());
    let existing = folder
        .as_ref()
        .and_then(|it| it.ancestors().find(|it| it.exists()));
    let is_remote = settings.store_dir.is_none() && existing.is_some_and(is_on_a_network);
    if !is_remote && existing.is_some_and(|it| it.is_dir() && access(it, Access::WRITE_OK).is_ok())
    {
        return Ok(Some(location));
    }
    let name = folder
        .as_ref()
        .map_or("the config folder".into(), |it| it.to_string_lossy());
    let (name, remedy) = match is_remote {
        true => (
            format!("{name} safely, since that is on a network file system"),
            "name a folder on a local disk as store.dir, or this one if no other machine's node uses it",
        ),
        false => (
            name.into_owned(),
            "name a folder that it can write as store.dir",
        ),
    };
    // Without the store that is there, keys that it has revoked would work again.
    let is_meant = settings.store_dir.is_some()
        || (location.url.is_none() && (location.exists() || location.has_copy()));
    ensure!(!is_meant, "the store needs to write in {name}; {remedy}");
    if location.url.is_none() {
        warn!(
            "This head cannot write in {name}, so it has no store, and no teams or usage; set store.url, or {remedy}"
        );
        return Ok(None);
    }
    warn!(
        "This head cannot write in {name}, so it keeps no copy of the store for an outage; {remedy}"
    );
    location.folder = None;
    Ok(Some(location))
}

pub(crate) fn make_folder(location: &Location) -> Result<()> {
    let Some(folder) = &location.folder else {
        return Ok(());
    };
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot create {}", folder.display()))
}
