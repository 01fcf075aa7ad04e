//! Cluster files, read into checked values, and what the operator's other files share with them.

mod cluster;
mod container;
mod directory;
mod node_settings;
mod preset;
mod relay;
mod replicas;
mod security;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use cluster::{Arch, Cluster, Proxy, Worker};
pub(crate) use container::{Container, NCCL_VARIANT, Runtime};
pub(crate) use directory::Directory;
pub(crate) use node_settings::NODE_SETTING_CHECK;
pub use node_settings::NodeSettingCheck;
pub(crate) use preset::Preset;
pub(crate) use relay::ManagedRelay;
pub(crate) use replicas::{Replicas, Scaling};

use std::path::Path;

use crate::digest;
use crate::error::{Error, Result};

/// A name that differs for two files, even when both are called `fleet.yaml`.
pub(crate) fn name_from_path(path: &Path) -> Result<String> {
    // Only the folder is resolved: a file that is a link keeps its name when the link is moved on.
    let path = std::path::absolute(path).map_err(Error::io(path))?;
    let folder = path.parent().unwrap_or(&path);
    let folder = folder.canonicalize().map_err(Error::io(folder))?;
    let path = folder.join(path.file_name().unwrap_or_default());
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stem = stem.chars().filter(char::is_ascii_alphanumeric).take(32);
    let hash = digest::short(path.as_os_str().as_encoded_bytes(), 8);
    Ok(stem.chain(['_']).chain(hash.chars()).collect())
}
